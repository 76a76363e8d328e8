"""Small conversions that processors and writers share. Each is exact on every device."""

from collections.abc import Sequence

import torch
from torch import Tensor


def to_uint8(picture: Tensor) -> Tensor:
    """A picture as 0..255, from uint8, uint16, bool, or floats in 0..1."""
    if picture.dtype == torch.uint8:
        return picture
    if picture.dtype == torch.uint16:
        return ((picture.int() + 128) // 257).to(torch.uint8)
    return (picture.float() * 255).nan_to_num_(0).clamp_(0, 255).round_().to(torch.uint8)


def nearest(frames: Tensor, size: Sequence[int]) -> Tensor:
    """`[...,H,W]` at another size, each pixel taken from under its centre."""
    for axis, new in zip((-2, -1), size, strict=True):
        if (old := frames.shape[axis]) != new:
            centres = torch.arange(1, 2 * new, 2, device=frames.device)
            frames = frames.index_select(axis, centres * old // (2 * new))
    return frames
