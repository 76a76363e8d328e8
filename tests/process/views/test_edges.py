"""Outlines stay whole when depth is smaller or softer than the image."""

import av
import cv2
import numpy as np
import pytest
import torch
from skimage.data import stereo_motorcycle
from skimage.metrics import structural_similarity

from framepipe.process import stereo


def disc(centre):
    y, x = np.mgrid[:360, :642]
    return (np.hypot(x - centre, y - 180.3) < 100).astype(np.float32)


def third(depth):
    return cv2.resize(depth, None, fx=1 / 3, fy=1 / 3, interpolation=cv2.INTER_AREA)


def views_of(img, disparity, device):
    img, disparity = (torch.from_numpy(each.copy()).to(device) for each in (img, disparity))
    return stereo(img.permute(2, 0, 1)[None], disparity[None, None])[0].permute(1, 2, 0).cpu().numpy()


SPOILT = {
    "exact": lambda depth: depth,
    "every third pixel": lambda depth: depth[1::3, 1::3],
    "a third": third,
    "a third, enlarged again": lambda depth: cv2.resize(third(depth), depth.shape[::-1]),
    "blurred": lambda depth: cv2.GaussianBlur(depth, (0, 0), 1.5),
    "blurred, a third": lambda depth: third(cv2.GaussianBlur(depth, (0, 0), 3)),
}


@pytest.mark.parametrize("spoil", SPOILT.values(), ids=SPOILT)
def test_a_black_disc_on_white_moves_whole(device, spoil):
    img = np.dstack([255 - 255 * disc(320)] * 3).astype(np.uint8)
    truth = 255 - 255 * np.hstack([disc(320 + 24), disc(320 - 24)])
    views = views_of(img, spoil(disc(320)) * 48, device)
    assert (np.abs(views[..., 0] - truth) > 64).sum() == 0


def test_half_size_depth_gives_the_motorcycles_other_view():
    left, right, disparity = stereo_motorcycle()
    # The other camera stands a whole baseline away, and each eye half of one.
    view = np.hsplit(views_of(left, disparity[::2, ::2] * 2, "cpu"), 2)[1]
    assert structural_similarity(view, right, channel_axis=2) >= 0.87


def test_a_models_small_depth_leaves_fewer_steps_in_a_real_frame_than_its_blocks_do(data):
    def first(name):
        with av.open(str(data / f"video_rgb_plus_depth/example1_{name}.mp4")) as video:
            return next(video.decode(video=0)).to_ndarray(format="rgb24")

    def steps(picture):
        """Pixels that stand out from the rows above and below them."""
        rows = picture.astype(int).sum(-1)
        return (np.abs(rows[:-2] - 2 * rows[1:-1] + rows[2:]) > 200).mean()

    img, disparity = first("input_video"), third(first("depth")[..., 0] * np.float32(40 / 255) - 20)
    blocks = cv2.resize(disparity, img.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    assert steps(views_of(img, disparity, "cpu")) < 0.85 * steps(views_of(img, blocks, "cpu"))
