"""Several frames of one sequence as a sample, through the whole loader."""

from pathlib import Path

import numpy as np
import pytest

from framepipe import ConfigError, Pipeline
from tests.loader import numbered

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture
def scenes(tmp_path):
    for name, count in {"long": 12, "short": 2, "usual": 6}.items():
        numbered.write(tmp_path / name, count)
    return {"root": tmp_path / "*", "img": "rgb", "depth": "depth"}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mix", [None, [{"weight": 1}, {"weight": 2, "step": 2}]], ids=["one set", "mixed"])
def test_views_are_the_frames_that_they_name(scenes, mix, device, caplog):
    views = {"count": [1, 4], "frames_per_batch": 8}
    pipe = Pipeline(**scenes, mix=mix, views=views, shuffle=True, device=device, memory_limit="100KB")
    assert "short" in caplog.text and "left out" in caplog.text
    counts = set()
    for _ in range(2):
        length, batches = len(pipe), list(pipe)
        assert len(batches) == length
        for batch in batches:
            numbered.assert_right(batch, [[int(Path(file).stem) for file in files] for files in batch.file])
            assert batch.img.shape[:2] == batch.timestamp.shape == batch.padded.shape
            assert all(len({Path(file).parent for file in files}) == 1 for files in batch.file)
            counts.add(batch.img.shape[1])
    assert len(counts) > 2


def test_all_views_get_one_crop_and_their_own_poses(sample_media):
    shot = {"root": sample_media, "img": "rgb.mp4", "camera": {"intrinsics": "K.txt", "poses": "poses.txt"}}
    (whole,) = Pipeline(**shot, batch_size=24, device="cpu")
    crop = [{"random_crop": [16, 16]}]
    for batch in Pipeline(**shot, views=3, transforms=crop, batch_size=8, shuffle=True, device="cpu"):
        for at, files in enumerate(batch.file):
            frames = [whole.file.index(file) for file in files]
            left, top = (whole.intrinsics[0] - batch.intrinsics[at, 0])[:2, 2].round().int().tolist()
            assert batch.img[at].equal(whole.img[frames, :, top : top + 16, left : left + 16])
            assert batch.pose[at].equal(whole.pose[frames])


def test_ranks_stay_in_step_past_a_damaged_view(scenes, tmp_path):
    (tmp_path / "long" / "rgb" / "3.png").write_bytes(b"no picture")
    keys = {"views": {"count": [2, 4], "frames_per_batch": 4}, "on_error": "skip", "device": "cpu"}
    pipes = [Pipeline(**scenes, **keys, shard={"rank": rank, "world_size": 2}) for rank in range(2)]
    first, second = ([np.shape(batch.file) for batch in pipe] for pipe in pipes)
    assert first == second and any(pipe.stats()["skipped"] for pipe in pipes)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"views": 13}, "longest sequence has 12"),
        ({"views": {"count": [4, 2]}}, "lower count first"),
        ({"views": {"count": 4, "within": 2}}, "within of at least 3"),
        ({"views": {"count": 4, "frames_per_batch": 3}}, "at least 4"),
        ({"views": {"count": 2, "frames_per_batch": 4}, "batch_size": 2}, "decides that"),
        ({"views": 2, "window": 2}, "one time axis"),
        ({"epoch_samples": 4, "sampler": [0]}, "sampler and epoch_samples"),
    ],
)
def test_mistakes_are_named(scenes, keys, message):
    with pytest.raises(ConfigError, match=message):
        Pipeline(**scenes, **keys)
