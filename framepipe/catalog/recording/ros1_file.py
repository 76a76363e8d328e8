"""The records of a ROS 1 bag, version 2.0."""

import io
import struct
from collections.abc import Callable, Iterator
from functools import partial
from io import BufferedIOBase

from framepipe.catalog.recording.container import (
    DAMAGE,
    NO_CHUNK,
    Channel,
    Chunk,
    ChunkedFile,
    Message,
    Place,
    compression_code,
    open_chunk,
    read_exactly,
)

SIGNATURE = b"#ROSBAG V2.0\n"

_MESSAGE, _BAG_HEADER, _CHUNK, _CONNECTION = b"\2", b"\3", b"\5", b"\7"

Fields = dict[str, bytes]


class Ros1File(ChunkedFile):
    def messages(self, warn: Callable[[str], None]) -> Iterator[Message]:
        """In the file's order. The index at its end is not needed, so a bag that was never closed reads."""
        file, channels, at = self._file, dict[bytes, Channel](), len(SIGNATURE)
        end = file.seek(0, io.SEEK_END)
        header, start, size = _record(file, at, end)
        if header.get("op") != _BAG_HEADER or header.get("encryptor"):
            raise ValueError("it is encrypted" if header.get("encryptor") else "its header is damaged")
        at, index = start + size, int.from_bytes(header["index_pos"], "little")
        closed = at <= index <= end
        while at < (index if closed else end):
            try:
                header, start, size = _record(file, at, end)
            except DAMAGE:
                warn(f"is cut short or damaged at byte {at:,} of {end:,}. What follows is left out")
                return
            try:
                if header.get("op") == _CHUNK:
                    yield from _of_chunk(file, header, start, size, channels)
                else:
                    yield from _of_records(file, at, start + size, NO_CHUNK, channels)
            except DAMAGE as error:
                warn(f"has a chunk at byte {at:,} that is left out: {error}")
            at = start + size
        if not closed:
            warn("was not closed by its recorder, or is cut short, so its last frames may be missing")


def _of_chunk(
    file: BufferedIOBase, header: Fields, start: int, size: int, channels: dict[bytes, Channel]
) -> Iterator[Message]:
    compression = compression_code(header["compression"].decode())
    if not compression or not size:  # an open chunk states no size, and its records follow it
        return _of_records(file, start, start + size, NO_CHUNK, channels)
    chunk = Chunk(start, size, int.from_bytes(header["size"][:4], "little"), compression)
    return _of_records(open_chunk(file, chunk), 0, chunk.size, chunk, channels)


def _of_records(
    file: BufferedIOBase, at: int, end: int, chunk: Chunk, channels: dict[bytes, Channel]
) -> Iterator[Message]:
    while at < end:
        header, start, size = _record(file, at, end)
        if header["op"] == _CONNECTION:
            kind = _fields(read_exactly(file, start, size))["type"].decode()
            channels[header["conn"]] = Channel(header["topic"].decode(), kind, "ros1")
        elif header["op"] == _MESSAGE:
            if header["conn"] not in channels:
                raise ValueError("the record that names a message's topic is lost")
            seconds, nanoseconds = struct.unpack("<II", header["time"])
            place, read = Place(start, size, chunk), partial(read_exactly, file, start)
            yield Message(channels[header["conn"]], seconds * 10**9 + nanoseconds, place, read)
        at = start + size


def _record(file: BufferedIOBase, at: int, end: int) -> tuple[Fields, int, int]:
    """Its header, and the start and size of its data."""
    length = int.from_bytes(read_exactly(file, at, 4), "little")
    start = at + length + 8
    if not length or start > end:
        raise ValueError("a record's header is damaged")
    header = read_exactly(file, at + 4, length + 4)
    size = int.from_bytes(header[-4:], "little")
    if start + size > end:
        raise ValueError("it is cut short")
    return _fields(header[:-4]), start, size


def _fields(data: bytes) -> Fields:
    fields, at = {}, 0
    while at < len(data):
        (length,) = struct.unpack_from("<I", data, at)
        name, equals, value = data[at + 4 : at + 4 + length].partition(b"=")
        if not equals:
            raise ValueError("a record's header is damaged")
        fields[name.decode()], at = value, at + 4 + length
    return fields
