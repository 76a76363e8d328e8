import shutil

import pytest

from framepipe import Pipeline
from framepipe.loader.cache import Cache
from tests.loader import numbered
from tests.loader.numbered import delivered

PAIR_BYTES = 24 * 32 * 5  # 8-bit colour, and depth as 16-bit codes


@pytest.mark.parametrize("cache", ["host", "device"])
def test_a_second_epoch_reads_no_file(tmp_path, route, cache):
    pipe = Pipeline(
        **numbered.write(tmp_path, 20),
        **route,
        cache=cache,
        cache_limit=20 * PAIR_BYTES,
        shuffle=True,
        batch_size=6,
    )
    for batch in pipe:
        batch.img.zero_(), batch.depth.zero_()  # the caller owns a batch
    shutil.rmtree(tmp_path)
    assert sorted(delivered(pipe)) == list(range(20))
    assert pipe.stats()["frames"]["depth"]["cache"] == 20


@pytest.mark.parametrize("cache", ["host", "device"])
def test_what_does_not_fit_still_streams(fifty, route, cache):
    pipe = Pipeline(**fifty, **route, cache=cache, cache_limit=10 * PAIR_BYTES, batch_size=4)
    assert delivered(pipe) == delivered(pipe) == list(range(50))
    frames = pipe.stats()["frames"]
    kept = 24 * 32 * (3 * frames["img"].get("cache", 0) + 2 * frames["depth"].get("cache", 0))
    assert 9 * PAIR_BYTES < kept <= 10 * PAIR_BYTES


def test_a_frame_that_two_loops_offer_at_once_is_kept_once(fifty, monkeypatch):
    pipe = Pipeline(root=fifty["root"], img="rgb", device="cpu", cache="host", threads=1)
    kept, copy, first = pipe._resources.cache.frames["img"], Cache._copy, []

    def overtaken(cache, block, rows):
        monkeypatch.undo()
        pipe.fetch([4, 3])
        first.extend(kept.blocks[3:5])
        return copy(cache, block, rows)

    monkeypatch.setattr(Cache, "_copy", overtaken)
    pipe.fetch([3, 4, 5])
    assert list(kept.blocks[3:5]) == first and [at for at, block in enumerate(kept.blocks) if block] == [
        3,
        4,
        5,
    ]
