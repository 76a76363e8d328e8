import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from framepipe import Batch, ConfigError
from framepipe.process import Stereo, stereo
from sample_media import render
from tests.run.scene import scene


def eyes(views):
    return views.cpu().chunk(2, dim=-1)


def stripe(device, width=64):
    """A white bar in columns 24 to 39 that stands before a dark ramp."""
    img = torch.arange(width, dtype=torch.uint8).repeat(1, 3, 4, 1)
    img[..., 24:40] = 255
    return img.to(device), (img[:, :1] == 255).float().to(device)


def test_each_eye_sees_what_a_camera_moved_there_would(device):
    baseline, frame = 0.2, 10
    batch = scene(device=str(device)).fetch([frame])
    views = eyes(Stereo(baseline=baseline)(batch)["stereo"])
    for view, side in zip(views, (-1, 1), strict=True):
        camera = render.pose(frame)
        camera[:3, 3] += camera[:3, 0] * side * baseline / 2
        truth = render.picture(camera).astype(int)
        error = np.abs(view[0].permute(1, 2, 0).numpy() - truth).max(-1)
        unmoved = np.abs(batch.img[0].permute(1, 2, 0).cpu().numpy() - truth).max(-1)
        assert (error > 30).mean() < 0.04 < 0.15 < (unmoved > 30).mean()
        assert np.median(error) <= 1


def test_the_shift_is_focal_length_times_baseline_over_depth(device):
    batch = scene(device=str(device)).fetch([0])
    # Each pixel's colour says which column it came from.
    batch.img = torch.arange(320, device=device).sub(32).clamp(0, 255).byte().expand(1, 3, 240, 320)
    for view, side in zip(eyes(Stereo(baseline=0.2)(batch)["stereo"]), (-1, 1), strict=True):
        camera = render.pose(0)
        camera[:3, 3] += camera[:3, 0] * side * 0.1
        depth = render.true_depth(camera)[:, 60:260]
        came_from = view[0, 0, :, 60:260].numpy().astype(int) + 32
        shift = (came_from - np.arange(60, 260))[depth > 0]
        assert (np.abs(shift - side * render.K[0, 0] * 0.1 / depth[depth > 0]) <= 0.6).mean() > 0.95


def test_the_near_hides_the_far_and_holes_take_the_background(device):
    img, near = stripe(device)
    left, right = (view[0, 0, 0] for view in eyes(stereo(img, near * 12)))
    assert torch.nonzero(left == 255).flatten().tolist() == list(range(30, 46))
    assert torch.nonzero(right == 255).flatten().tolist() == list(range(18, 34))
    assert left[23:29].tolist() == [22] * 6
    assert right[35:41].tolist() == [41] * 6


def test_invalid_depth_moves_with_the_background(device):
    img, near = stripe(device)
    valid = torch.ones_like(near, dtype=torch.bool)
    valid[..., 40:50] = False
    disparity = near * 8 - 4
    assert torch.equal(stereo(img, disparity.where(valid, 99), valid), stereo(img, disparity))
    assert torch.equal(stereo(img, disparity.where(valid, torch.nan)), stereo(img, disparity))


def test_relative_depth_is_near_where_it_is_large(device):
    img, near = stripe(device)
    options = {"strength": 12 / 64, "relative": True, "near": 200, "far": 0, "screen": 0}
    assert torch.equal(Stereo(**options)(Batch(img, near * 200))["stereo"], stereo(img, near * 12))
    options = {"strength": 12 / 64, "near": 1, "far": 4, "screen": 4}
    assert torch.equal(Stereo(**options)(Batch(img, 4 - near * 3))["stereo"], stereo(img, near * 12))


def test_layouts(device):
    img, near = stripe(device)
    left, right = eyes(stereo(img, near * 12))
    assert torch.equal(stereo(img, near * 12, layout="top_bottom").cpu(), torch.cat([left, right], dim=-2))
    anaglyph = stereo(img, near * 12, layout="anaglyph").cpu()
    assert torch.equal(anaglyph, torch.cat([left[:, :1], right[:, 1:]], dim=1))
    assert torch.equal(stereo(img, near * 12, layout="cross_eyed").cpu(), torch.cat([right, left], dim=-1))


@pytest.mark.parametrize("full", ["side_by_side", "top_bottom"])
def test_a_half_layout_is_the_full_one_at_the_size_of_the_picture(device, full):
    batch = scene(device=str(device)).fetch([3])
    whole, half = (Stereo(layout=name)(batch)["stereo"].cpu() for name in (full, f"half_{full}"))
    assert (torch.nn.functional.interpolate(whole.float(), (240, 320), mode="area") - half).abs().max() <= 0.5


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_sixteen_bits_keep_each_of_ten_bits_levels(device, dtype):
    levels = torch.arange(1024, device=device).expand(1, 3, 2, 1024)
    views = stereo((levels / 1023).to(dtype), torch.full((1, 1, 1, 1), 8.0, device=device), bits=16)
    assert views.dtype == torch.uint16
    left, right = ((view.int() / 65535 * 1023).round() for view in eyes(views))
    assert torch.equal(left[..., 4:], levels[..., :-4].cpu())
    assert torch.equal(right[..., :-4], levels[..., 4:].cpu())


def test_depth_that_does_not_fit_the_images_is_refused():
    img, near = stripe("cpu")
    with pytest.raises(ConfigError, match=r"depth of \[2, 1, 4, 64\] for images of \[1, 3, 4, 64\]"):
        stereo(img, near.expand(2, 1, 4, 64))
    with pytest.raises(ConfigError, match="layout of stereo is 'sbs'"):
        stereo(img, near, layout="sbs")


def test_float_pictures_larger_depth_and_windows(device):
    img, near = stripe(device)
    expected = stereo(img, near * 12)
    assert torch.equal(stereo(img / 255, near.repeat_interleave(3, -1) * 12), expected)
    assert torch.equal(
        stereo(img.expand(2, 3, 3, 4, 64), near.expand(2, 3, 1, 4, 64) * 12)[1, 2], expected[0]
    )


def test_every_device_gives_the_same_bytes(device):
    batch = scene().fetch([0, 11, 23])
    processor = Stereo(near=1, far=7)
    assert torch.equal(processor(batch.to(device))["stereo"].cpu(), processor(batch)["stereo"])


@given(st.integers(1, 5), st.integers(1, 12), st.data())
def test_any_disparity_gives_only_colours_of_the_same_row(height, width, data):
    img = (torch.arange(height) * 40 + 7).byte()[:, None].expand(1, 3, height, width)
    values = data.draw(st.lists(st.floats(width=32), min_size=height * width, max_size=height * width))
    views = stereo(img, torch.tensor(values).view(1, 1, height, width))
    assert torch.equal(views, torch.cat([img, img], dim=-1))


def test_flat_depth_leaves_the_picture_alone(sample_media):
    img = torch.from_numpy(cv2.imread(str(sample_media / "rgb/000000.png"))).permute(2, 0, 1)[None]
    views = Stereo()(Batch(img, torch.full((1, 1, 240, 320), 2.0)))["stereo"]
    assert torch.equal(views, torch.cat([img, img], dim=-1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": 0.06, "relative": True}, "needs metric depth"),
        ({"near": 0}, "near of stereo is 0"),
        ({"strength": -1}, "strength of stereo is -1"),
        ({"baseline": 0.06}, "camera.intrinsics"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(ConfigError, match=message):
        Stereo(**options)(Batch(*stripe("cpu")))


def test_a_strength_given_in_percent_is_warned_of():
    with pytest.warns(UserWarning, match="For 3%, give 0.03"):
        Stereo(strength=3)
