"""Finishing a batch on the host: straight into its own memory, and on several threads.

One core cannot fill a batch as fast as many decode it, and torch's own threads would fight the
decoders for cores.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from framepipe.convert.finish import Finisher
from framepipe.convert.lookup import Finished
from framepipe.convert.walk import array_dtype
from framepipe.decode.block import Block

_MOST_THREADS = 6
_BYTES_A_THREAD = 2 << 20


def finish_spread(
    finisher: Finisher,
    blocks: list[Block],
    threads: int,
    share: Callable[[Sequence[Callable[[], None]]], None],
) -> Finished:
    """Blocks of one size and format, finished as one. `share` runs tasks at once."""
    count = sum(block.pixels.shape[0] for block in blocks)
    hands = max(
        min(threads, _MOST_THREADS, count, sum(block.nbytes for block in blocks) // _BYTES_A_THREAD), 1
    )
    if hands == len(blocks) == 1:
        return finisher(blocks[0])
    example, flags = finisher.example(blocks[0])
    shape = (count, example.shape[1], *blocks[0].pixels.shape[2:])
    values = np.empty(shape, array_dtype(example))
    valid = None if flags is None else np.empty((count, flags.shape[1], *shape[2:]), np.bool_)

    def fill(start: int, stop: int) -> None:
        first = 0
        for block in blocks:
            low, high = max(start, first), min(stop, first + block.pixels.shape[0])
            if low < high:
                part = block.rows(low - first, high - first)
                finisher.into(part, values[low:high], None if valid is None else valid[low:high])
            first += block.pixels.shape[0]

    share([partial(fill, count * hand // hands, count * (hand + 1) // hands) for hand in range(hands)])
    return torch.from_numpy(values).view(example.dtype), None if valid is None else torch.from_numpy(valid)
