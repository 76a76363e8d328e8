"""Frames from any blocks, side by side in one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from framepipe.decode.block import Block, Frame
from framepipe.device.transfer import hand_over, host_empty, upload_shared

_Run = tuple[Block, slice]


def gather(frames: Sequence[Frame], device: torch.device) -> list[Block]:
    """The frames in order, on `device`: one block, or one for each change of size or format.

    Frames that are neighbours already come as a view, with no copy.
    """
    alike: list[list[_Run]] = []
    form = None
    for block, rows in _runs(frames):
        hand_over(block.pixels)
        before, form = (
            form,
            (
                block.pixels.shape[1:],
                block.pixels.dtype,
                block.bits,
                block.limited,
                block.value_range is None,
            ),
        )
        if form != before:
            alike.append([])
        alike[-1].append((block, rows))
    return [_join(runs, device) for runs in alike]


def _runs(frames: Sequence[Frame]) -> list[_Run]:
    runs = []
    current, start = frames[0]
    stop = start
    for block, row in frames:
        if block is not current or row != stop:
            runs.append((current, slice(start, stop)))
            current, start = block, row
        stop = row + 1
    return [*runs, (current, slice(start, stop))]


def _join(runs: list[_Run], device: torch.device) -> Block:
    first = runs[0][0]
    pixels = _concatenate([block.pixels[rows] for block, rows in runs], device)
    ranges = [block.value_range[rows] for block, rows in runs if block.value_range is not None]
    return replace(first, pixels=pixels, value_range=torch.cat(ranges) if ranges else None)


def _concatenate(parts: list[Tensor], device: torch.device) -> Tensor:
    if parts[0].device == device:
        return parts[0] if len(parts) == 1 else torch.cat(parts)
    staged = host_empty((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype, device)
    # numpy copies on this thread alone, where torch would start a team of threads for each worker.
    np.concatenate([part.numpy() for part in parts], out=staged.numpy())
    return upload_shared(staged, device)
