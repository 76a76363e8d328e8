"""A seekable file over reads of ranges. It holds no descriptor or connection."""

import errno
import io
from collections.abc import Callable
from typing import Any

ReadRange = Callable[[int, int], bytes]
"""Exactly the bytes from a start up to a stop."""

_LEAST_BYTES, _MOST_BYTES = 64 << 10, 4 << 20
_NEAR_BYTES = 2 << 20
"""Reading past this much costs about what another request does."""
_BLOCKS = 3
"""Are kept, since formats go to and fro between their tables and their data."""


def ranged_file(name: str, size: int, read_range: ReadRange) -> io.BufferedIOBase:
    return io.BufferedReader(_Blocks(name, size, read_range))


class _Blocks(io.RawIOBase):
    """Asks for more at a time the longer the reader keeps going forward."""

    def __init__(self, name: str, size: int, read_range: ReadRange) -> None:
        self.name, self._size, self._read_range = name, size, read_range
        self._at, self._ahead = 0, _LEAST_BYTES
        self._blocks: list[tuple[int, bytes]] = []

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        at = offset + (0, self._at, self._size)[whence]
        if at < 0:
            raise OSError(errno.EINVAL, "Invalid argument", self.name)
        self._at = at
        return at

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        if self._at >= self._size or not len(target):
            return 0
        start, block = self._block(len(target))
        piece = memoryview(block)[self._at - start :][: len(target)]
        target[: len(piece)] = piece
        self._at += len(piece)
        return len(piece)

    def close(self) -> None:
        self._blocks = []
        super().close()

    def _block(self, wanted: int) -> tuple[int, bytes]:
        at, onward = self._at, False
        for start, block in self._blocks:
            if start <= at < start + len(block):
                return start, block
            onward |= 0 <= at - start - len(block) <= _NEAR_BYTES
        self._ahead = min(2 * self._ahead, _MOST_BYTES) if onward else _LEAST_BYTES
        stop = min(at + max(min(wanted, 4 * _MOST_BYTES), self._ahead), self._size)
        self._blocks = [(at, self._read_range(at, stop)), *self._blocks[: _BLOCKS - 1]]
        return self._blocks[0]
