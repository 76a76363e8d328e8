import pytest

from framepipe import Pipeline
from framepipe.convert import spread
from tests.loader import numbered


@pytest.mark.parametrize("piece", [1, 10_000, 10**9])
@pytest.mark.parametrize("keys", [{}, {"shuffle": True, "cache": "host"}, {"threads": 1}])
def test_a_batch_is_whole_however_its_filling_is_shared(tmp_path, monkeypatch, piece, keys):
    monkeypatch.setattr(spread, "_LARGEST_PIECE", piece)
    monkeypatch.setattr(spread, "_BYTES_A_THREAD", 5000)
    files = numbered.write(tmp_path, 70) | {"depth": {"path": "depth", "invalid": 0}}
    pipe = Pipeline(**files, device="cpu", batch_size=23, **{"threads": 4, **keys})
    assert sorted(numbered.delivered(pipe)) == sorted(numbered.delivered(pipe)) == list(range(70))
    for batch in pipe:
        assert batch.valid.equal(batch.depth > 0)
