from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from framepipe import Pipeline
from framepipe.process import colorize
from tests.write.films import STEREO, film, frame_times


@pytest.fixture
def preview(framepipe, shot):
    return lambda *words, img="rgb": framepipe(
        "preview", "--root", shot, "--img", img, "--depth", "depth", *words
    )


def read(path):
    picture = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    return picture[..., ::-1] if picture.ndim == 3 else picture


def pair(shot, frame, near, far):
    """Colour beside coloured depth, made without the pipeline."""
    depth = torch.from_numpy(read(shot / f"depth/{frame:06d}.png").astype(np.float32))[None]
    coloured = colorize(depth, depth > 0, near=near, far=far).permute(1, 2, 0).numpy()
    return np.hstack([read(shot / f"rgb/{frame:06d}.png"), coloured])


def holds(sheet, tile):
    misfit = cv2.matchTemplate(np.ascontiguousarray(sheet), np.ascontiguousarray(tile), cv2.TM_SQDIFF)
    top, left = np.unravel_index(misfit.argmin(), misfit.shape)
    return np.array_equal(sheet[top : top + tile.shape[0], left : left + tile.shape[1]], tile)


def test_a_sheet_shows_evenly_spaced_samples_over_one_range(preview, shot, device):
    result = preview("-o", "a {b}/sheet.png", "--samples", 3, "--set", f"device={device}", "--json").json
    assert result["samples"] == 3
    assert 1500 < result["near"] < 1800 and 6500 < result["far"] < 7100
    sheet = read("a {b}/sheet.png")
    assert all(holds(sheet, pair(shot, frame, result["near"], result["far"])) for frame in (0, 12, 23))


def test_a_video_has_every_frame_in_order_at_the_sources_rate(preview, shot, device):
    keys = ["--set", f"device={device}", "--set", "shuffle=true", "--set", "window=4"]
    assert preview("-o", "a.mp4", "--near", 1000, "--far", 7000, *keys, img="rgb.mp4").status == 0
    (batch,) = Pipeline(img="a.mp4", batch_size=100, device="cpu")
    assert batch.timestamp.tolist() == pytest.approx(np.arange(24) / 12, abs=1e-3)
    expected = np.stack([pair(shot, frame, 1000, 7000)[::4, ::4] for frame in range(24)]).astype(np.int16)
    for number, frame in enumerate(batch.img.permute(0, 2, 3, 1).numpy()):
        errors = np.abs(expected - frame[::4, ::4]).mean(axis=(1, 2, 3))
        assert errors.argmin() == number and errors.min() < 6


def test_transforms_show_but_normalising_does_not(preview, shot):
    keys = ["--set", "transforms=[flip: horizontal, normalize: imagenet]", "--set", "img.dtype=float16"]
    assert preview("-o", "a.png", "--samples", 1, *keys).status == 0
    assert holds(read("a.png"), read(shot / "rgb/000000.png")[:, ::-1])


def test_relative_depth_turns_the_range_round(preview):
    result = preview("-o", "a.jpg", "--relative", "--samples", 1, "--json").json
    assert result["near"] > result["far"]


@pytest.mark.parametrize("name", ["a.png", "a.mkv"])
def test_mixed_sizes_and_no_depth(framepipe, shot, name):
    cv2.imwrite(str(shot / "rgb/000023.png"), np.zeros((7, 301, 3), np.uint8))
    result = framepipe("preview", "--img", shot / "rgb", "-o", name, "--samples", 2, "--json")
    assert result.json == {"path": name, "samples": 2, "near": None, "far": None}
    assert Path(name).stat().st_size


def test_nothing_is_replaced_unasked_and_an_input_never(preview, shot):
    Path("a.png").write_text("mine")
    refused = preview("-o", "a.png")
    assert (refused.status, Path("a.png").read_text()) == (1, "mine")
    assert "--overwrite" in refused.err
    assert preview("-o", "a.png", "--samples", 1, "--overwrite").status == 0
    assert read("a.png").shape[1] > 640
    source = shot / "depth/000001.png"
    before = source.read_bytes()
    assert "is an input" in preview("-o", source, "--overwrite").err
    assert source.read_bytes() == before


def test_an_unknown_suffix_is_a_wrong_call(preview):
    result = preview("-o", "a.gif")
    assert result.status == 2
    assert ".png" in result.err and ".mp4" in result.err


def test_a_far_sky_does_not_flatten_the_range(framepipe, data):
    result = framepipe(
        "preview", "--preset", "tartanair", "--root", data / "tartanair_v2", "-o", "a.jpg", "--json"
    )
    assert result.json["far"] < 200


def test_a_video_of_several_clips_does_not_ask_for_a_path_that_it_cannot_take(framepipe):
    for name in "ab":
        Path(name).mkdir()
        film(Path(name, "v.mp4"), 0.2, sounds=[STEREO])
    result = framepipe("preview", "--img", "v.mp4", "--set", "root=[a, b]", "-o", "both.mp4")
    assert result.status == 0 and "{sequence}" not in result.err
    assert len(frame_times("both.mp4")) == 10
