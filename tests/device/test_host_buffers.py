import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch

from framepipe import Pipeline
from framepipe.device.host_buffers import HostBuffers

MB = 1 << 20


@pytest.fixture
def buffers():
    (buffers := HostBuffers()).loop_started()
    tracemalloc.start()
    yield buffers
    tracemalloc.stop()


def allocated_mb():
    return tracemalloc.get_traced_memory()[0] / MB


@pytest.mark.parametrize(
    "view",
    [lambda a: a[1:, ::2], lambda a: a.view(np.uint8).T, lambda a: a.data, lambda a: torch.from_numpy(a)[0]],
)
def test_memory_is_used_again_only_when_its_last_view_is_gone(buffers, view):
    array = buffers.empty((2, MB), np.int16)
    address, kept = array.ctypes.data, view(array)
    del array
    other = buffers.empty((2, MB), np.int16)
    assert other.ctypes.data != address
    del kept
    assert buffers.empty((4 * MB - 100,)).ctypes.data == address


def test_any_sizes_keep_their_contents_in_little_more_than_is_used(buffers):
    rng, living, most = np.random.default_rng(0), [], 0
    before = allocated_mb()
    for number in range(200):
        while living and rng.random() < 0.48:
            array, value = living.pop(rng.integers(len(living)))
            assert (array[::4096] == value).all()
        array = None
        array = buffers.empty((int(rng.integers(MB, (2 + number // 20) * MB)),))
        array[::4096] = number
        living.append((array, number))
        most = max(most, sum(each.nbytes for each, _ in living) / MB)
        assert allocated_mb() - before < 1.25**2 * most + 1


@pytest.mark.parametrize("other_loops", [0, 1])
def test_nothing_of_a_loop_is_kept_after_it(buffers, other_loops):
    for _ in range(other_loops):
        buffers.loop_started()
    held = buffers.empty((10 * MB,))
    buffers.empty((20 * MB,))
    assert allocated_mb() > 30
    buffers.loop_ended()
    assert 10 < allocated_mb() < 12
    del held
    assert allocated_mb() < 1


def test_what_a_loop_needed_only_for_a_while_is_freed(buffers):
    gathered = [buffers.empty((MB,)) for _ in range(50)]
    del gathered
    for _ in range(1100):
        buffers.empty((MB,))
    assert allocated_mb() < 3


def test_an_exit_handler_finds_its_array_unchanged():
    program = """
import atexit
atexit.register(lambda: print(buffers.empty(kept.shape).ctypes.data == kept.ctypes.data))
from framepipe.device.host_buffers import HOST_BUFFERS as buffers
buffers.loop_started()
kept = buffers.empty((1 << 20,))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"


def test_batches_that_are_kept_stay_as_they_were(tmp_path):
    np.save(
        tmp_path / "frames.npy", np.arange(12, dtype=np.uint8).repeat(600 * 600 * 3).reshape(12, 600, 600, 3)
    )
    pipe = Pipeline(img=tmp_path / "frames.npy", device="cpu", memory_limit="5MB")
    kept = [batch.img[0, :, 1:] for batch in pipe if batch.index[0] % 3 == 0]
    assert [each.unique().tolist() for each in kept] == [[0], [3], [6], [9]]
