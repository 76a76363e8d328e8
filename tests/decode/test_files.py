import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from framepipe.decode import uring
from framepipe.decode.files import ALIGNMENT, parts_within, read_files


@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize("limit", [1, 50_000, 10**9])
def test_files_come_whole_and_in_order(tmp_path, monkeypatch, batched, limit):
    monkeypatch.setattr(uring, "_SUPPORTED", uring._SUPPORTED and batched)
    rng = np.random.default_rng(0)
    contents = [b"", *(rng.bytes(rng.integers(9000)) for _ in range(40))]
    paths = [tmp_path / f"größe [{number}] 100%.png" for number in range(len(contents))]
    for path, data in zip(paths, contents, strict=True):
        path.write_bytes(data)
    paths[20].unlink()
    contents[20] = b""
    parts = list(read_files([*map(str, paths)], torch.device("cpu"), limit))
    assert [bytes(each) for part in parts for each in part.contents()] == contents
    (error,) = (error for part in parts for error in part.errors.values())
    assert str(paths[20]) in str(error)
    assert all(not (part.offsets % ALIGNMENT).any() for part in parts)


@pytest.mark.parametrize("count", [4, 43, 128, 700, 2000])
def test_any_number_of_files_go_through_the_ring(tmp_path, count):
    (path := tmp_path / "file").write_bytes(b"12345")
    if (uring.sizes(uring.Names.of([str(path)] * 8)) < 0).all():
        pytest.skip("io_uring is not allowed here")
    names, target = uring.Names.of([str(path)] * count), np.zeros((count, 5), np.uint8)
    sizes = uring.sizes(names)
    assert sizes.tolist() == uring.read(names, target.ctypes.data + 5 * np.arange(count), sizes).tolist()
    assert target.tobytes() == b"12345" * count


@given(st.lists(st.integers(0, 50)), st.integers(-5, 100))
def test_parts_cover_everything_within_the_limit(costs, limit):
    parts = [costs[part] for part in parts_within(np.array(costs, np.int64), limit)]
    assert [cost for part in parts for cost in part] == costs
    assert all(len(part) == 1 or sum(part) <= limit for part in parts)
