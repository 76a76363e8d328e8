from dataclasses import replace

import pytest
import torch
from torch.nn.functional import interpolate, pad

from framepipe import ConfigError
from tests.transforms.test_chain import CPU, labelled, transform

RESIZES = {
    "crop": lambda frames: frames[..., 2:, 3:],
    "copied crop": lambda frames: frames[..., 2:, 3:].clone(),
    "every other": lambda frames: frames[..., ::2, ::2],
    "resize": lambda frames: interpolate(frames.flatten(0, -4), (24, 32)).unflatten(0, frames.shape[:-3]),
    "pad": lambda frames: pad(frames, (1, 1, 1, 1)),
    "turn": lambda frames: frames.transpose(-2, -1),
}


def in_place(batch, fields):
    for key, value in fields.items():
        batch[key] = value


@pytest.mark.parametrize("resize", RESIZES)
@pytest.mark.parametrize("lead", [(2,), (2, 3)])
@pytest.mark.parametrize("give", [lambda _, new: new, lambda batch, new: replace(batch, **new), in_place])
def test_a_change_of_size_must_bring_validity_and_the_camera_along(resize, lead, give, device):
    def changing(*keys, **more):
        return lambda batch: give(batch, {key: RESIZES[resize](batch[key]) for key in keys} | more)

    with pytest.raises(ConfigError, match=r"changed depth from 16x12 .* left valid as it was.\n.*None"):
        transform([changing("depth"), {"resize": [4, 4]}], labelled(device, lead))
    with pytest.raises(ConfigError, match=r"changed img .* left intrinsics"):
        transform([changing("img")], labelled(device, lead))
    batch = transform([changing("img", "depth", valid=None, intrinsics=None)], labelled(device, lead))
    assert batch.img.shape[-2:] == batch.depth.shape[-2:] != (12, 16)


def test_an_extra_stream_s_validity_counts_too():
    batch = labelled(CPU)
    batch.flow, batch.flow_valid = batch.depth.repeat(1, 2, 1, 1), batch.valid
    with pytest.raises(ConfigError, match="left flow_valid"):
        transform([lambda batch: {"flow": batch.flow[..., 1:]}], batch)


def shift_camera(batch):
    batch.intrinsics[:, 0, 2] -= 3


def crop(batch):
    batch.img, batch.depth = batch.img[..., 3:], batch.depth[..., 3:]


def crop_all(batch):
    crop(batch), shift_camera(batch)
    batch.valid = batch.valid[..., 3:]


@pytest.mark.parametrize(
    "steps", [[crop_all], [crop, shift_camera, lambda batch: {"valid": batch.depth > 0}]]
)
def test_they_may_be_brought_along_in_place_or_by_a_later_transform(steps, device):
    batch = transform(steps, labelled(device))
    assert batch.valid.shape[-1] == 13 and batch.intrinsics[0, 0, 2] == 4.25


@pytest.mark.parametrize(
    "change",
    [
        lambda batch: {"img": batch.img[..., :8, :8]},
        lambda batch: {"img": batch.img[..., :8, :8].clone()},
        lambda batch: {"img": pad(batch.img, (0, 2, 0, 2))},
        lambda batch: {"img": batch.img.permute(0, 2, 3, 1), "depth": batch.depth.permute(0, 2, 3, 1)},
        lambda batch: {"img": batch.img.flatten(2), "depth": batch.depth[:, 0]},
        lambda batch: {"img": batch.img[..., 1:], "intrinsics": batch.intrinsics},
    ],
)
def test_what_leaves_the_camera_true_or_says_so_passes(change, device):
    assert torch.equal(transform([change], labelled(device)).intrinsics, labelled(device).intrinsics)
