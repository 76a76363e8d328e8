"""Frames from any blocks, side by side in one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from framepipe.decode.block import Block, Frame
from framepipe.device.transfer import hand_over, host_empty, upload_shared


def gather(frames: Sequence[Frame]) -> list[list[Block]]:
    """A view of each run of neighbouring frames, in a new list at each change of size or format."""
    return [list(alike) for _, alike in groupby((_view(*run) for run in _runs(frames)), _form)]


def joined(blocks: list[Block], device: torch.device) -> Block:
    """Blocks of one size and format as one, on `device`."""
    if len(blocks) == 1 and blocks[0].pixels.device == device:
        return blocks[0]
    ranges = [block.value_range for block in blocks if block.value_range is not None]
    pixels = _concatenate([block.pixels for block in blocks], device)
    return replace(blocks[0], pixels=pixels, value_range=torch.cat(ranges) if ranges else None)


def _runs(frames: Sequence[Frame]) -> Iterator[tuple[Block, int, int]]:
    current, start = frames[0]
    stop = start
    for block, row in frames:
        if block is not current or row != stop:
            yield current, start, stop
            current, start = block, row
        stop = row + 1
    yield current, start, stop


def _view(block: Block, start: int, stop: int) -> Block:
    hand_over(block.pixels)
    return block.rows(start, stop)


def _form(block: Block) -> object:
    return block.pixels.shape[1:], block.pixels.dtype, block.bits, block.limited, block.value_range is None


def _concatenate(parts: list[Tensor], device: torch.device) -> Tensor:
    if parts[0].device == device:
        return torch.cat(parts)
    staged = host_empty((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype, device)
    # numpy copies on this thread alone, where torch would start a team of threads for each worker.
    np.concatenate([part.numpy() for part in parts], out=staged.numpy())
    return upload_shared(staged, device)
