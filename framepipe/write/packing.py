"""A field turned, on its device, into the bytes that an encoder takes. Nothing here synchronises."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.batch import FIELDS, Batch
from framepipe.convert.yuv import RED_AND_BLUE
from framepipe.errors import ConfigError
from framepipe.process.fields import value_of
from framepipe.process.pictures import OVERSHOOT, refuse_normalized, to_uint8

_WHITE = {8: 255, 10: 255 * 16}
"""By the bits of YUV, the top of the RGB that it is made from."""


class Check(NamedTuple):
    """A reason why some samples cannot be written, found on the device and raised on the host."""

    values: Tensor
    """`[B]`: the offending value, or NaN."""
    fault: str
    advice: str


@dataclass
class Packed:
    """Tensors with a row for each sample."""

    tensors: tuple[Tensor, ...]
    checks: tuple[Check, ...] = ()


class PackedSample(NamedTuple):
    """One sample of a `Packed`, on the host."""

    arrays: tuple[NDArray[Any], ...]
    file: str
    sequence: str = ""


def field_of(batch: Batch, field: str) -> Tensor:
    """A field that has a row for each sample."""
    values = value_of(batch, field)
    if values is None:
        present = [name for name in (*FIELDS, *batch.extra) if isinstance(batch[name], Tensor)]
        raise ConfigError(
            f"output asks for {field!r}, but the batch has only {', '.join(present)}.",
            "Name one of those, or add the processor that makes it to `process`.",
        )
    if isinstance(values, np.ndarray):
        values = torch.from_numpy(values.copy())
    if not isinstance(values, Tensor) or values.shape[:1] != (len(batch.file),):
        found = list(values.shape) if isinstance(values, Tensor) else f"a {type(values).__name__}"
        raise ConfigError(
            f"{field!r} is {found}, so it cannot be written.",
            f"It must be a tensor with a row for each of the batch's {len(batch.file)} samples.",
        )
    return values.detach() if values.requires_grad else values


def frames_of(batch: Batch, field: str, channels: tuple[int, ...], suffix: str) -> Tensor:
    """A field as `[B,C,H,W]`; `[B,H,W]` counts as one channel."""
    values = field_of(batch, field)
    frames = values[:, None] if values.ndim == 3 else values
    if frames.ndim != 4 or frames.shape[1] not in channels or not frames.numel():
        raise ConfigError(
            f"{field!r} is {list(values.shape)}, but {suffix} takes [B,C,H,W]"
            f" with C = {' or '.join(map(str, channels))}.",
            "Reshape it in a processor, or write it to .npy"
            + ". To make frames of windows, add merge_windows to `process`." * (values.ndim == 5),
        )
    return frames


def is_measurement(frames: Tensor) -> bool:
    """Whether this is depth or the like, which 8 bits would spoil, rather than a picture."""
    return frames.shape[1] == 1 and frames.dtype not in (torch.uint8, torch.bool)


def pack_picture(frames: Tensor, bits: int = 8) -> tuple[Tensor, tuple[Check, ...]]:
    """The frames as uint8; or as finer int16, for `pack_yuv420` to make 10 bits of."""
    quantise = to_uint8 if bits == 8 else _to_fine
    if frames.dtype in (torch.uint8, torch.uint16, torch.bool):
        return quantise(frames), ()
    refuse_normalized(frames, "A picture or video output")
    advice = "Scale it, or write .exr or .npy. (For normals, set their option picture: true.)"
    if not frames.is_floating_point():
        check = Check(_outside(frames.float(), 0, 255), "but a picture's integers run from 0 to 255", advice)
        return quantise(frames.to(torch.uint8)), (check,)
    outside = _outside(frames.float().nan_to_num(0), -OVERSHOOT, 1 + OVERSHOOT)
    return quantise(frames), (Check(outside, "but a picture's floats run from 0 to 1", advice),)


def pack_codes(frames: Tensor, units_per_meter: float | None) -> tuple[Tensor, tuple[Check, ...]]:
    """The frames as the bits of unsigned 16-bit codes. What is not finite becomes 0, a hole."""
    unit = units_per_meter or 1
    values = frames.float().nan_to_num(0, 0, 0)
    codes = (values * unit).round_()
    checks = [
        Check(
            _outside(codes, 0, 65535) / unit,
            f"but 16 bits{f' at {unit:g} units per metre' * (unit != 1)} hold 0 to {65535 / unit:g}",
            "Lower the output's units_per_meter, mark such values invalid, or write .exr or .npy",
        )
    ]
    if units_per_meter is None:
        fraction = values.where(values != codes, 0).flatten(1).amax(1)
        advice = "State the unit to store, as in {path: ..., units_per_meter: 1000}, or write .exr or .npy"
        checks.append(Check(fraction.where(fraction != 0, torch.nan), "which is no whole number", advice))
    return codes.int().short(), tuple(checks)


def pack_yuv420(rgb: Tensor, matrix: str = "bt709") -> Tensor:
    """RGB from `pack_picture` as limited-range YUV, in the planes' usual `[B,H*3/2,W]` layout.

    An odd size gains a copy of its last row or column, since 4:2:0 has none.
    """
    for axis in (-2, -1):
        if rgb.shape[axis] % 2:
            rgb = torch.cat([rgb, rgb.narrow(axis, -1, 1)], dim=axis)
    rows = rgb[:, :, ::2].short() + rgb[:, :, 1::2]
    sums = rows[..., ::2] + rows[..., 1::2]
    bits = 8 if rgb.dtype == torch.uint8 else 10
    luma, blue, red = _weights(matrix, bits)
    planes = (
        _mix(rgb, luma, 16 << bits - 8, 16, rgb.dtype),
        _mix(sums, blue, 128 << bits - 8, 18, rgb.dtype),
        _mix(sums, red, 128 << bits - 8, 18, rgb.dtype),
    )
    return torch.cat([plane.flatten(1) for plane in planes], dim=1).view(len(rgb), -1, rgb.shape[-1])


def channels_last(frames: Tensor) -> Tensor:
    return frames.movedim(1, -1).squeeze(-1)


def _to_fine(picture: Tensor) -> Tensor:
    if picture.dtype == torch.uint8:
        return picture.short() * (_WHITE[10] // 255)
    if picture.dtype == torch.uint16:
        return ((picture.int() * _WHITE[10] + 32767) // 65535).short()
    return (picture.float() * _WHITE[10]).nan_to_num_(0).clamp_(0, _WHITE[10]).round_().short()


@functools.cache
def _weights(matrix: str, bits: int) -> list[tuple[int, int, int]]:
    """Of R, G and B in Y, U and V, in 65536ths. Green takes up the rounding, so that grey stays grey."""
    red, blue = RED_AND_BLUE[matrix]
    luma, chroma = (span * (1 << 16 + bits - 8) / _WHITE[bits] for span in (219, 112))
    rows = (
        (red * luma, blue * luma, luma),
        (-red / (1 - blue) * chroma, chroma, 0),
        (chroma, -blue / (1 - red) * chroma, 0),
    )
    return [(round(r), round(total) - round(r) - round(b), round(b)) for r, b, total in rows]


def _mix(rgb: Tensor, weights: tuple[int, int, int], offset: int, bits: int, dtype: torch.dtype) -> Tensor:
    total = rgb.new_full(rgb[:, 0].shape, (2 * offset + 1) << (bits - 1), dtype=torch.int32)
    for channel, weight in zip(rgb.unbind(1), weights, strict=True):
        total.add_(channel, alpha=weight)
    return total.bitwise_right_shift_(bits).to(dtype)


def _outside(values: Tensor, low: float, high: float) -> Tensor:
    least, most = values.flatten(1).aminmax(dim=1)
    return most.where(most > high, least.where(least < low, torch.nan))
