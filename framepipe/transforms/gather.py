"""Moving a tensor's pixels as a grid says, in one pass."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.convert import walk
from framepipe.device.kernels import Kernels
from framepipe.device.transfer import host_empty
from framepipe.transforms.grid import OUTSIDE, Grid

KERNELS = Path(__file__).with_suffix(".cu")


def upload_maps(grid: Grid, samples: int, device: torch.device) -> Tensor:
    """`[samples, height + width]`: each sample's source rows, then its source columns."""
    maps = host_empty((samples, sum(grid.size)), torch.int32, device)
    array = maps.numpy()
    array[:, : grid.y.length], array[:, grid.y.length :] = grid.y.sources(), grid.x.sources()
    return maps.to(device, non_blocking=device.type == "cuda")


def gather(frames: Tensor, maps: Tensor, height: int, table: Tensor | None = None) -> Tensor:
    """`[B,...,H,W]` frames under `maps`, 0 outside. Bytes of RGB then go through a `[3,256]` table."""
    shape = (*frames.shape[:-2], height, maps.shape[1] - height)
    dtype = (frames if table is None else table).dtype
    if frames.is_cpu:
        return _with_numpy(frames, maps, shape, table).view(dtype)
    kernels = walk.kernels_if_possible(KERNELS, frames.device)
    result = frames.new_empty(shape, dtype=dtype)
    if kernels is None or result.numel() >= walk.MAX_ELEMENTS:
        return with_torch(frames, maps, result, table)
    return with_kernel(kernels, frames, maps, result, table)


def with_kernel(
    kernels: Kernels, frames: Tensor, maps: Tensor, result: Tensor, table: Tensor | None
) -> Tensor:
    samples, *channels, height, width = result.shape
    kernels.launch(
        f"{'copy' if table is None else 'table'}_{result.dtype.itemsize}",
        walk.blocks_for(result.numel()),
        walk.THREADS,
        *(frames.contiguous(), maps, 0 if table is None else table, result),
        *(samples, torch.Size(channels).numel(), height, width, *frames.shape[-2:]),
    )
    return result


def with_torch(frames: Tensor, maps: Tensor, result: Tensor, table: Tensor | None) -> Tensor:
    planes, height = walk.as_bits(frames).flatten(1, -3), result.shape[-2]
    sample = torch.arange(len(planes), device=frames.device)[:, None, None, None]
    plane = torch.arange(planes.shape[1], device=frames.device)[:, None, None]
    rows, columns = maps[:, None, :height, None], maps[:, None, None, height:]
    moved = planes[sample, plane, rows, columns].masked_fill_((rows | columns) < 0, 0)
    if table is not None:
        moved = walk.as_bits(table)[plane % 3, moved.int()]
    walk.as_bits(result).copy_(moved.view(result.shape))
    return result


def _with_numpy(frames: Tensor, maps: Tensor, shape: tuple[int, ...], table: Tensor | None) -> Tensor:
    source, height = walk.as_array(frames.detach()), shape[-2]
    tables = None if table is None else walk.as_array(table)
    result = np.empty(shape, (source if tables is None else tables).dtype)
    for sample, both, into in zip(source, maps.numpy(), result, strict=True):
        moved = _along(_along(sample, both[:height], -2), both[height:], -1)
        if tables is None:
            into[...] = moved
            continue
        for plane in np.ndindex(shape[1:-2]):
            tables[plane[-1]].take(moved[plane], out=into[plane], mode="wrap")
    return torch.from_numpy(result)


def _along(array: NDArray[Any], index: NDArray[np.int32], axis: int) -> NDArray[Any]:
    array = array.swapaxes(axis, 0)
    first, last = int(index[0]), int(index[-1])
    if OUTSIDE not in (first, last) and (np.diff(index) == (1 if first <= last else -1)).all():
        run = array[first : last + 1] if first <= last else array[last : first + 1][::-1]
        return run.swapaxes(axis, 0)
    moved: NDArray[Any] = array.swapaxes(axis, 0).take(index, axis, mode="clip")
    moved.swapaxes(axis, 0)[index == OUTSIDE] = 0
    return moved
