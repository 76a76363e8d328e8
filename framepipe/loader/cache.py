"""Decoded frames kept for later epochs."""

import threading
from dataclasses import replace

import torch

from framepipe.decode.block import Block
from framepipe.device.transfer import wait
from framepipe.loader.supply import Supply


class Cache:
    """Keeps the first frames that it is offered, as stored in their files, until it is full.

    Nothing is evicted: in a shuffled epoch no frame is likelier than another to come next.
    """

    def __init__(self, home: torch.device, limit: int) -> None:
        self.home = home
        self._room = limit
        self._lock = threading.Lock()

    def offer(self, supply: Supply, frames: dict[int, int], blocks: list[Block]) -> None:
        """Keep what fits of `frames` (frame number: row), from each stream's block."""
        each = sum(block.nbytes for block in blocks) // len(blocks[0].pixels)
        with self._lock:
            fresh = [frame for frame in frames if frame not in supply.cached][: self._room // each]
            self._room -= len(fresh) * each
        if not fresh:
            return
        chosen = [frames[frame] for frame in fresh]
        copies = [self._copy(block, chosen) for block in blocks]
        with self._lock:  # another loop may have kept some meanwhile, and a third be reading those
            rows = {frame: row for row, frame in enumerate(fresh) if frame not in supply.cached}
            for stream, copy in zip(supply.streams, copies, strict=True):
                supply.shelf.put(stream, copy, rows)
            supply.cached.update(rows)

    def _copy(self, block: Block, rows: list[int]) -> Block:
        pixels = block.pixels if rows == list(range(len(block.pixels))) else block.pixels[rows]
        copy = torch.empty(pixels.shape, dtype=pixels.dtype, device=self.home).copy_(pixels)
        wait(pixels.device)  # before any other stream can find the copy in the cache
        ranges = block.value_range
        return replace(block, pixels=copy, value_range=None if ranges is None else ranges[rows])
