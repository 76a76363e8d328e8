"""A deflated member: whole, or any range of it."""

import threading
import zlib
from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import Any

import deflate

from framepipe.storage.archive.member import Member
from framepipe.storage.ranged_file import ReadRange
from framepipe.storage.store import StoreError

_PIECE_BYTES = 1 << 20
_LEAST_MARK_BYTES, _MOST_MARKS = 1 << 20, 256  # a mark takes some 40 kB
_DAMAGED = "it is damaged: it does not inflate to its stated size and checksum. Copy the archive again"


def inflate(stored: bytes, member: Member) -> bytes:
    """It never grows past its stated size."""
    try:
        data = deflate.deflate_decompress(stored, member.size) if member.size else b""
    except deflate.DeflateError:
        raise StoreError(_DAMAGED) from None
    if len(data) != member.size or deflate.crc32(data) != member.crc:
        raise StoreError(_DAMAGED)
    return bytes(data)


@dataclass
class _Mark:
    inflater: Any
    consumed: int = 0
    produced: int = 0
    crc: int = 0

    def copy(self) -> "_Mark":
        return replace(self, inflater=self.inflater.copy())


class Inflater:
    """Keeps zlib's state at marks along the way, so that a step back does not start from the beginning."""

    def __init__(self, member: Member, read_stored: ReadRange) -> None:
        self._member, self._read_stored = member, read_stored
        self._marks = [_Mark(zlib.decompressobj(-zlib.MAX_WBITS))]
        self._latest = self._marks[0]
        self._spacing = max(_LEAST_MARK_BYTES, member.size // _MOST_MARKS)
        self._lock = threading.Lock()

    def read_range(self, start: int, stop: int) -> bytes:
        with self._lock:
            mark = self._marks[bisect_right(self._marks, start, key=lambda mark: mark.produced) - 1]
            mark = (self._latest if mark.produced < self._latest.produced <= start else mark).copy()
        pieces, stored = [], b""
        while mark.produced < stop:
            if not stored and mark.consumed < self._member.stored:
                end = mark.consumed + min(stop - mark.produced + 4096, 4 * _PIECE_BYTES)
                stored = self._read_stored(mark.consumed, min(end, self._member.stored))
            skipped = max(start - mark.produced, 0)
            piece, stored = self._advance(mark, stored, min(stop - mark.produced, _PIECE_BYTES))
            if skipped < len(piece):
                pieces.append(piece[skipped:])
        self._latest = mark
        return b"".join(pieces)

    def _advance(self, mark: _Mark, stored: bytes, most: int) -> tuple[bytes, bytes]:
        """What comes out, and what is left of `stored`."""
        try:
            piece = mark.inflater.decompress(stored, most)
        except zlib.error:
            raise StoreError(_DAMAGED) from None
        rest = mark.inflater.unconsumed_tail
        mark.consumed += len(stored) - len(rest)
        mark.produced += len(piece)
        mark.crc = zlib.crc32(piece, mark.crc)
        whole = mark.produced == self._member.size
        if mark.crc != self._member.crc if whole else mark.inflater.eof or not (piece or stored):
            raise StoreError(_DAMAGED)
        with self._lock:
            if mark.produced >= self._marks[-1].produced + self._spacing:
                self._marks.append(mark.copy())
        return piece, rest
