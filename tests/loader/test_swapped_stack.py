import os
import pickle
import shutil

import numpy as np
import pytest

from framepipe import DecodeError, Pipeline


@pytest.fixture(params=[("a.npy", 16), ("a.npy", 256), ("a.npz", 256)], ids=str)
def save(request, tmp_path):
    name, side = request.param

    def call(level):
        """Only the last frame takes the level, and in a `.npz` only one of its pixels."""
        frames = np.ones((6, side, side), np.uint8)
        frames[np.s_[4, 0, 0] if name.endswith("z") else -1] = level
        (np.savez if name.endswith("z") else np.save)(tmp_path / name, frames)
        return tmp_path / name

    return call


def test_a_stack_swapped_for_one_of_the_same_size_is_an_error(save, device):
    path = save(1)
    with Pipeline(img=path, device=device) as pipe:
        assert pipe.fetch([0]).img.max() == 1
        times = path.stat()
        os.replace(shutil.copy(save(9), path.with_name("other")), path)
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns + 100))
        with pytest.raises(DecodeError, match=rf"{path.name} has changed"):
            pipe.fetch([1])


def test_a_touch_a_link_or_a_copy_does_no_harm(save):
    path = save(1)
    pickled = pickle.dumps(Pipeline(img=path, device="cpu"))
    changes = (
        lambda: os.utime(path, (9, 9)),
        lambda: os.link(path, path.with_name("link")),
        lambda: os.replace(shutil.copy(path, path.with_name("copy")), path),
    )
    for change in changes:
        change()
        with pickle.loads(pickled) as pipe:
            assert [batch.img.max() for batch in pipe] == [1] * 6


def test_a_stack_that_has_grown_gives_the_frames_that_were_listed(tmp_path):
    frames = np.arange(20, dtype=np.uint8).repeat(64).reshape(20, 8, 8)
    np.save(tmp_path / "a.npy", frames[:6])
    with Pipeline(img=tmp_path / "a.npy", device="cpu") as pipe:
        np.save(tmp_path / "a.npy", frames)
        assert [batch.img.max() for batch in pipe] == list(range(6))
