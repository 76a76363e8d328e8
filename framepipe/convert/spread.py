"""Finishing a batch on the host: straight into its own memory, and on several threads.

One core cannot fill a batch as fast as many decode it, and torch's own threads would fight the
decoders for cores.
"""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from framepipe.convert.finish import Finisher
from framepipe.convert.lookup import Finished
from framepipe.convert.walk import array_dtype
from framepipe.decode.block import Block

_MOST_THREADS = 6
_BYTES_A_THREAD = 4 << 20
_LARGEST_PIECE = 10 << 20  # bytes of the result; cutting a block costs calls that give up the GIL


class Spread:
    """All of a batch's streams are filled in one go, since each start of the threads waits for the GIL."""

    def __init__(self) -> None:
        self._pieces: deque[Callable[[], None]] = deque()
        self._bytes = 0

    def add(self, finisher: Finisher, blocks: list[Block]) -> Finished:
        """Blocks of one size and format, as one. The result holds its values only after `fill`."""
        size = sum(block.nbytes for block in blocks)
        if len(blocks) == 1 and size < _BYTES_A_THREAD:
            return finisher(blocks[0])
        self._bytes += size
        example, flags = finisher.example(blocks[0])
        count, area = sum(block.pixels.shape[0] for block in blocks), blocks[0].pixels.shape[2:]
        values = np.empty((count, example.shape[1], *area), array_dtype(example))
        valid = None if flags is None else np.empty((count, flags.shape[1], *area), np.bool_)
        done, step = 0, max(_LARGEST_PIECE * count // values.nbytes, 1)
        for block in blocks:
            frames = block.pixels.shape[0]
            for start in range(0, frames, step):
                piece = block.rows(start, min(start + step, frames))
                place = slice(done, done := done + piece.pixels.shape[0])
                self._pieces.append(
                    partial(finisher.into, piece, values[place], None if valid is None else valid[place])
                )
        result = torch.from_numpy(values)
        if result.dtype != example.dtype:
            result = result.view(example.dtype)
        return result, None if valid is None else torch.from_numpy(valid)

    def fill(self, threads: int, share: Callable[[Sequence[Callable[[], None]]], None]) -> None:
        """`share` runs tasks at once."""
        if self._pieces:
            hands = min(threads, _MOST_THREADS, len(self._pieces), self._bytes // _BYTES_A_THREAD)
            share([self._work] * max(hands, 1))

    def _work(self) -> None:
        while True:
            try:
                piece = self._pieces.pop()
            except IndexError:
                return
            piece()
