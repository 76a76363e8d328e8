"""Small conversions that processors and writers share. Each is exact on every device."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from framepipe.errors import ConfigError
from framepipe.transforms.normalized import is_normalized

OVERSHOOT = 0.25
"""Models overshoot 0..1 a little, and that is clamped. Further out, the values are in another range."""
_REMEDY = "Take normalize out of transforms; if a model needs it, normalize in that model's processor."


def refuse_normalized(picture: Tensor, user: str, *, only_warn: bool = False) -> None:
    if is_normalized(picture):
        fault = f"{user} takes colours from 0 to 1, but normalize has changed them."
        if not (only_warn or picture.is_inference()):
            raise ConfigError(fault, _REMEDY)
        warnings.warn(f"{fault} {_REMEDY}", stacklevel=1)


def colours(picture: Tensor, user: str, *, only_warn: bool = False, bits: int = 8) -> Tensor:
    """`to_uint8` or `to_uint16`, but not silently of floats that are no colours; for floats, it waits."""
    refuse_normalized(picture, user, only_warn=only_warn)
    doubtful = picture.is_floating_point() and not is_normalized(picture)
    if doubtful and ((picture < -OVERSHOOT) | (picture > 1 + OVERSHOOT)).any():
        warnings.warn(
            f"{user} takes colours from 0 to 1, and cuts off the rest. Scale them first.", stacklevel=1
        )
    return to_uint8(picture) if bits == 8 else to_uint16(picture)


def to_uint8(picture: Tensor) -> Tensor:
    """A picture as 0..255, from uint8, uint16, bool, or floats in 0..1."""
    if picture.dtype == torch.uint8:
        return picture
    if picture.dtype == torch.uint16:
        return ((picture.int() + 128) // 257).to(torch.uint8)
    return (picture.float() * 255).nan_to_num_(0).clamp_(0, 255).round_().to(torch.uint8)


def to_uint16(picture: Tensor) -> Tensor:
    """As `to_uint8`, to 0..65535."""
    if picture.dtype == torch.uint16:
        return picture
    scale = 257 if picture.dtype == torch.uint8 else 65535
    return (picture.float() * scale).nan_to_num_(0).clamp_(0, 65535).round_().int().short().view(torch.uint16)


def nearest(frames: Tensor, size: Sequence[int]) -> Tensor:
    """`[...,H,W]` at another size, each pixel taken from under its centre."""
    for axis, new in zip((-2, -1), size, strict=True):
        if (old := frames.shape[axis]) != new:
            centres = torch.arange(1, 2 * new, 2, device=frames.device)
            frames = frames.index_select(axis, centres * old // (2 * new))
    return frames
