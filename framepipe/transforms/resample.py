"""Bringing each sample's own box of a tensor to one size, in one pass."""

import math
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from framepipe.config.transforms import Filter
from framepipe.convert import walk
from framepipe.device.kernels import Kernels
from framepipe.transforms.gather import gather

KERNELS = Path(__file__).with_suffix(".cu")
Size = tuple[int, int]
Method = Filter | Literal["nearest"]


class Boxes(NamedTuple):
    """A part of each sample's picture, which lies wholly within it."""

    table: Tensor
    """`[4,B]` int32 on the frames' device: top, left, height and width."""
    of: Size
    """The size in whose pixels they are counted. A stream of another size gives the same view."""


def resample(frames: Tensor, boxes: Boxes, size: Size, method: Method) -> Tensor:
    """`[B,...,H,W]` frames. A filter sees nothing outside the box, as if that had been cropped first."""
    kernels = walk.kernels_if_possible(KERNELS, frames.device)
    if kernels is None or (method != "nearest" and (frames.shape[-3] != 3 or frames.dtype == torch.float64)):
        return with_torch(frames, boxes, size, method)
    return with_kernel(kernels, frames, boxes, size, method)


def with_kernel(kernels: Kernels, frames: Tensor, boxes: Boxes, size: Size, method: Method) -> Tensor:
    if method != "nearest" and frames.dtype not in (torch.uint8, torch.float32):
        return _as(frames.dtype, with_kernel(kernels, frames.float(), boxes, size, method))
    samples, *window, channels, height, width = frames.shape
    result, count = frames.new_empty((samples, *window, channels, *size)), math.prod(window)
    kernels.launch(
        f"{method}_{frames.dtype.itemsize}",
        samples * count * -(-size[0] * size[1] // walk.THREADS),
        walk.THREADS,
        *(frames.contiguous(), boxes.table, result),
        *(samples, count, channels, *size, height, width, *boxes.of),
    )
    return result


def with_torch(frames: Tensor, boxes: Boxes, size: Size, method: Method) -> Tensor:
    table = boxes.table.long()
    axes = [(table[i], table[2 + i], boxes.of[i], frames.shape[i - 2]) for i in range(2)]
    if method == "nearest":
        maps = [_nearest(*axis, length) for axis, length in zip(axes, size, strict=True)]
        return gather(frames, torch.cat(maps, 1).int(), size[0])
    crops = zip(frames.split(1), *(_slices(*axis) for axis in axes), strict=True)
    return torch.cat([filtered(sample[..., rows, columns], size, method) for sample, rows, columns in crops])


def filtered(frames: Tensor, size: Size, method: Filter) -> Tensor:
    """Whole frames, by torch's antialiasing filter."""
    planes = frames.flatten(0, -4)
    # Only the CPU filters bytes, and it fails on a result of one pixel.
    as_bytes = planes.is_cpu and planes.dtype == torch.uint8 and size != (1, 1)
    if planes.dtype != torch.float64 and not as_bytes:
        planes = planes.float()
    with torch.autocast("cpu", enabled=False):
        resized = interpolate(planes, size, mode=method, antialias=True)
    return _as(frames.dtype, resized).contiguous().view(*frames.shape[:-2], *size)


def _as(dtype: torch.dtype, values: Tensor) -> Tensor:
    if values.is_floating_point() and not dtype.is_floating_point:
        values.round_().clamp_(torch.iinfo(dtype).min, torch.iinfo(dtype).max)  # bicubic overshoots
    return values.to(dtype)


def _nearest(start: Tensor, extent: Tensor, of: int, source: int, length: int) -> Tensor:
    odd = torch.arange(1, 2 * length, 2, device=start.device)
    return (2 * length * start[:, None] + odd * extent[:, None]) * source // (2 * length * of)


def _slices(start: Tensor, extent: Tensor, of: int, source: int) -> list[slice]:
    """To the nearest of the stream's own pixels, and never empty."""
    low, high = ((2 * source * edge + of) // (2 * of) for edge in (start, start + extent))
    low = low.clamp(max=source - 1)
    return list(map(slice, low.tolist(), high.maximum(low + 1).tolist()))
