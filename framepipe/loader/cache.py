"""Decoded frames kept for later epochs."""

import threading
from collections.abc import Sequence
from dataclasses import replace

import torch

from framepipe.decode.block import Block
from framepipe.device.transfer import wait
from framepipe.loader.frames import Frames
from framepipe.loader.inputs import Input


class Cache:
    """Keeps the first frames that it is offered, as stored in their files, until it is full.

    Nothing is evicted: in a shuffled epoch no frame is likelier than another to come next.
    """

    def __init__(self, home: torch.device, limit: int, inputs: list[Input]) -> None:
        self.home = home
        self.sizes: dict[Input, dict[int, int]] = {each: {} for each in inputs}
        """The bytes of each frame that is kept."""
        self.frames = {name: Frames.empty(each.source.first[-1]) for each in inputs for name in each.streams}
        self._room = limit
        self._lock = threading.Lock()

    def offer(self, input: Input, frames: Sequence[int], rows: Sequence[int], blocks: list[Block]) -> None:
        """Keep what fits of these frames, which are those rows of each stream's block."""
        sizes, each = self.sizes[input], sum(block.nbytes for block in blocks) // len(blocks[0].pixels)
        with self._lock:
            fresh = [at for at, frame in enumerate(frames) if frame not in sizes][: self._room // each]
            self._room -= len(fresh) * each
        if not fresh:
            return
        copies = [self._copy(block, [rows[at] for at in fresh]) for block in blocks]
        with self._lock:  # another loop may have kept some meanwhile, and a third be reading those
            kept = {frames[at]: row for row, at in enumerate(fresh) if frames[at] not in sizes}
            for stream, copy in zip(input.streams, copies, strict=True):
                self.frames[stream].put(list(kept), copy, list(kept.values()))
            sizes.update(dict.fromkeys(kept, each))

    def _copy(self, block: Block, rows: list[int]) -> Block:
        pixels = block.pixels if rows == list(range(len(block.pixels))) else block.pixels[rows]
        copy = torch.empty(pixels.shape, dtype=pixels.dtype, device=self.home).copy_(pixels)
        ranges = None if block.value_range is None else block.value_range[rows].to(self.home)
        wait(pixels.device)  # before any other stream can find the copy in the cache
        return replace(block, pixels=copy, value_range=ranges)
