"""The frames of `.npy` and `.npz` files: one to a file, or a whole clip, read a frame at a time."""

import math
import struct
import threading
import zipfile
import zlib
from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.stacks import MAX_CHANNELS, Array, open_array
from framepipe.config.stream import Stream
from framepipe.decode.arrays.limits import check_size

SIGNATURES = (b"\x93NUM", b"PK")

_CHUNK = 1 << 16
_MAX_STACKS = 16
_MAX_MARKS = 64
_LEAST_MARK_SPACING = 1 << 20


def read_frame(path: str, stream: Stream) -> NDArray[Any]:
    """`[C,H,W]`."""
    with open_array(path, stream) as array:
        if array.is_stack(stream):
            raise ValueError(
                f"its shape is {array.shape}, a stack of frames, where one frame is wanted; "
                "name a stack by its own path, or choose a channel with `channel`"
            )
        shape = array.shape[-3:]
        data = array.file.read(_frame_bytes(array, shape))
        return _planes(data, array, shape)


class Stacks:
    """Remembers its place in the most recently read stacks. Holds no file open between reads."""

    def __init__(self) -> None:
        self._recent: dict[tuple[str, str | None, str], _Stack] = {}
        self._lock = threading.Lock()

    def read(self, path: str, number: int, stream: Stream) -> NDArray[Any]:
        """`[C,H,W]`."""
        key = path, stream.key, stream.kind
        with self._lock:
            stack = self._recent.pop(key, None)  # taken out, so that no two threads share it
        stack = stack or _Stack(path, stream)
        with open(path, "rb") as file:
            planes = stack.read(file, number)
        with self._lock:
            self._recent[key] = stack
            if len(self._recent) > _MAX_STACKS:
                del self._recent[next(iter(self._recent))]
        return planes

    def clear(self) -> None:
        with self._lock:
            self._recent.clear()


class _Stack:
    def __init__(self, path: str, stream: Stream) -> None:
        with open_array(path, stream) as array:
            self._array, self._frame_bytes = array, _frame_bytes(array, array.shape[1:])
        self._member = array.member and _Member(path, array.member)

    def read(self, file: IO[bytes], number: int) -> NDArray[Any]:
        start = self._array.start + number * self._frame_bytes
        if self._member:
            data = self._member.read(file, start, self._frame_bytes)
        else:
            file.seek(start)
            data = file.read(self._frame_bytes)
        return _planes(data, self._array, self._array.shape[1:])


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

    def __init__(self, path: str, info: zipfile.ZipInfo) -> None:
        with open(path, "rb") as file:
            file.seek(info.header_offset + 26)
            self._start = info.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
        self._info = info
        self._spacing = max(info.file_size // _MAX_MARKS, _LEAST_MARK_SPACING)
        self._place = _Place(zlib.decompressobj(-zlib.MAX_WBITS))
        self._marks = [self._place.copy()]

    def read(self, file: IO[bytes], start: int, length: int) -> bytes:
        if self._info.compress_type == zipfile.ZIP_STORED:
            return self._read_stored(file, start, length)
        mark = self._marks[bisect_right(self._marks, start, key=lambda mark: mark.produced) - 1]
        if not mark.produced <= self._place.produced <= start:
            self._place = mark.copy()
        while self._place.produced < start:
            self._inflate(file, min(start - self._place.produced, _LEAST_MARK_SPACING))
        return self._inflate(file, length)

    def _read_stored(self, file: IO[bytes], start: int, length: int) -> bytes:
        if not self._place.produced and start < _CHUNK:  # the array's header counts towards the checksum
            file.seek(self._start)
            self._count(file.read(start))
        file.seek(self._start + start)
        data = file.read(length)
        if start == self._place.produced:
            self._count(data)
        return data

    def _inflate(self, file: IO[bytes], length: int) -> bytes:
        place, pieces, stop = self._place, [], self._place.produced + length
        while place.produced < stop:
            file.seek(self._start + place.consumed)
            packed = file.read(min(_CHUNK, self._info.compress_size - place.consumed))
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
        if place.produced == self._info.file_size and place.crc != self._info.CRC:
            raise ValueError("its checksum is wrong, so this frame or an earlier one is damaged")


def _channel_axis(shape: tuple[int, ...]) -> int:
    return 2 if shape[2] <= MAX_CHANNELS or shape[2] < shape[0] else 0


def _frame_bytes(array: Array, shape: tuple[int, ...]) -> int:
    sides = list(shape)
    channels = sides.pop(_channel_axis(shape)) if len(shape) == 3 else 1
    check_size(sides[1], sides[0], channels * array.dtype.itemsize)
    return math.prod(shape) * array.dtype.itemsize


def _planes(data: bytes, array: Array, shape: tuple[int, ...]) -> NDArray[Any]:
    if len(data) < math.prod(shape) * array.dtype.itemsize:
        raise ValueError("it is cut short")
    values = np.frombuffer(data, array.dtype).reshape(shape, order="F" if array.fortran else "C")
    return values[None] if len(shape) == 2 else np.moveaxis(values, _channel_axis(shape), 0)
