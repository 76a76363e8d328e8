"""Whole clips in `.npy`, `.npz` and HDF5 files, read a frame at a time."""

import struct
import threading
import zipfile
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import BufferedIOBase
from typing import Any

from framepipe import storage
from framepipe.catalog import hdf5
from framepipe.catalog.stacks import open_array
from framepipe.config.stream import Stream
from framepipe.decode.arrays.hdf5_file import Hdf5Stack
from framepipe.decode.arrays.npy_file import frame_layout

_CHUNK = 1 << 16
_MAX_STACKS = 16
_MAX_MARKS = 64
_LEAST_MARK_SPACING = 1 << 20


class Stack:
    def __init__(self, file: BufferedIOBase, stream: Stream) -> None:
        with open_array(file, stream) as array:
            self.layout = frame_layout(array.header, array.header.shape[1:])
        self._start = len(array.header.text)
        self._member = array.member and _Member(file, array.member)

    def read(self, file: BufferedIOBase, number: int, into: memoryview) -> None:
        """One frame's bytes, as they are stored."""
        start = self._start + number * len(into)
        if self._member:
            data = self._member.read(file, start, len(into))
            into[: len(data)], found = data, len(data)
        else:
            file.seek(start)
            found = file.readinto(into)
        if found < len(into):
            raise ValueError("it is cut short")

    def forget_place(self, file: BufferedIOBase) -> None:
        """After an error, which may have left the inflater anywhere."""
        self._member = self._member and _Member(file, self._member.info)


AnyStack = Stack | Hdf5Stack


class Stacks:
    """Remembers its place in the most recently read stacks. Holds no file open between reads."""

    def __init__(self) -> None:
        self._recent: dict[tuple[str, str | None, str], AnyStack] = {}
        self._lock = threading.Lock()

    @contextmanager
    def open(self, path: str, stream: Stream) -> Iterator[tuple[AnyStack, BufferedIOBase]]:
        key = path, stream.key, stream.kind
        with self._lock:
            stack = self._recent.pop(key, None)  # taken out, so that no two threads share it
        with storage.open_file(path) as file:
            stack = stack or (Hdf5Stack if hdf5.is_hdf5(file.read(hdf5.LEAD)) else Stack)(file, stream)
            yield stack, file
        with self._lock:
            self._recent[key] = stack
            if len(self._recent) > _MAX_STACKS:
                del self._recent[next(iter(self._recent))]

    def clear(self) -> None:
        with self._lock:
            self._recent.clear()


@dataclass
class _Place:
    """How far a member has been read from its start."""

    inflater: Any
    consumed: int = 0
    produced: int = 0
    crc: int = 0

    def copy(self) -> "_Place":
        return replace(self, inflater=self.inflater.copy())


class _Member:
    """Random access to a zip file's member, which `zipfile` would read from its start at every step back.

    The inflater's state is kept at a bounded number of marks, and a read carries on from the nearest.
    """

    def __init__(self, file: BufferedIOBase, info: zipfile.ZipInfo) -> None:
        file.seek(info.header_offset + 26)
        self._start = info.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
        self.info = info
        self._spacing = max(info.file_size // _MAX_MARKS, _LEAST_MARK_SPACING)
        self._place = _Place(zlib.decompressobj(-zlib.MAX_WBITS))
        self._marks = [self._place.copy()]

    def read(self, file: BufferedIOBase, start: int, length: int) -> bytes:
        if self.info.compress_type == zipfile.ZIP_STORED:
            return self._read_stored(file, start, length)
        mark = self._marks[bisect_right(self._marks, start, key=lambda mark: mark.produced) - 1]
        if not mark.produced <= self._place.produced <= start:
            self._place = mark.copy()
        while self._place.produced < start:
            self._inflate(file, min(start - self._place.produced, _LEAST_MARK_SPACING))
        return self._inflate(file, length)

    def _read_stored(self, file: BufferedIOBase, start: int, length: int) -> bytes:
        if not self._place.produced and start < _CHUNK:  # the array's header counts towards the checksum
            file.seek(self._start)
            self._count(file.read(start))
        file.seek(self._start + start)
        data = file.read(length)
        if start == self._place.produced:
            self._count(data)
        return data

    def _inflate(self, file: BufferedIOBase, length: int) -> bytes:
        place, pieces, stop = self._place, [], self._place.produced + length
        while place.produced < stop:
            file.seek(self._start + place.consumed)
            packed = file.read(min(_CHUNK, self.info.compress_size - place.consumed))
            piece = place.inflater.decompress(packed, stop - place.produced)
            if not piece and (place.inflater.eof or not packed):
                raise ValueError("it is cut short")
            place.consumed += len(packed) - len(place.inflater.unconsumed_tail)
            self._count(piece)
            pieces.append(piece)
        if place.produced >= self._marks[-1].produced + self._spacing:
            self._marks.append(place.copy())
        return b"".join(pieces)

    def _count(self, data: bytes) -> None:
        place = self._place
        place.produced, place.crc = place.produced + len(data), zlib.crc32(data, place.crc)
        if place.produced == self.info.file_size and place.crc != self.info.CRC:
            raise ValueError("its checksum is wrong, so this frame or an earlier one is damaged")
