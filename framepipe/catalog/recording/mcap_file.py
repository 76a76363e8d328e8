"""The records of an MCAP file."""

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

SIGNATURE = b"\x89MCAP0\r\n"

_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK, _DATA_END = 2, 3, 4, 5, 6, 15
_RECORD, _MESSAGE_HEAD, _CHUNK_HEAD = struct.Struct("<BQ"), struct.Struct("<H4xQ8x"), struct.Struct("<16xQII")


class McapFile(ChunkedFile):
    def __init__(self, file: BufferedIOBase) -> None:
        super().__init__(file)
        self._types: dict[int, str] = {}
        self._channels: dict[int, Channel] = {}

    def messages(self, warn: Callable[[str], None]) -> Iterator[Message]:
        """In the file's order. The summary at its end is not needed, so an unclosed file reads."""
        file, at = self._file, len(SIGNATURE)
        end = file.seek(0, io.SEEK_END)
        while True:
            try:
                kind, start, size = _record(file, at, end)
            except DAMAGE:
                warn(f"is cut short or damaged at byte {at:,} of {end:,}. What follows is left out")
                return
            if kind in (_DATA_END, _FOOTER):
                return
            try:
                if kind == _CHUNK:
                    yield from self._of_chunk(start, size)
                else:
                    yield from self._of_records(file, at, start + size, NO_CHUNK)
            except DAMAGE as error:
                warn(f"has a chunk at byte {at:,} that is left out: {error}")
            at = start + size

    def _of_chunk(self, start: int, size: int) -> Iterator[Message]:
        file = self._file
        whole, crc, length = _CHUNK_HEAD.unpack(read_exactly(file, start, _CHUNK_HEAD.size))
        first = start + _CHUNK_HEAD.size + length + 8
        if first > start + size:
            raise ValueError("its header is damaged")
        rest = read_exactly(file, start + _CHUNK_HEAD.size, length + 8)
        compression, stored = compression_code(rest[:-8].decode()), int.from_bytes(rest[-8:], "little")
        if first + stored > start + size:
            raise ValueError("its header is damaged")
        if not compression and not crc:
            return self._of_records(file, first, first + stored, NO_CHUNK)
        chunk = Chunk(first, stored, whole, compression, crc)
        return self._of_records(open_chunk(file, chunk), 0, whole, chunk)

    def _of_records(self, file: BufferedIOBase, at: int, end: int, chunk: Chunk) -> Iterator[Message]:
        while at < end:
            kind, start, size = _record(file, at, end)
            if kind == _SCHEMA:
                record = read_exactly(file, start, size)
                (name,) = _strings(record, 2, 1)
                self._types[int.from_bytes(record[:2], "little")] = name.replace("/msg/", "/")
            elif kind == _CHANNEL:
                record = read_exactly(file, start, size)
                (number, schema), (topic, encoding) = (
                    struct.unpack_from("<HH", record),
                    _strings(record, 4, 2),
                )
                self._channels[number] = Channel(topic, self._types.get(schema, ""), encoding)
            elif kind == _MESSAGE:
                head = read_exactly(file, start, min(size, _MESSAGE_HEAD.size))
                (number, time), offset = _MESSAGE_HEAD.unpack(head), start + len(head)
                if number not in self._channels:
                    raise ValueError("the record that names a message's topic is lost")
                place = Place(offset, size - len(head), chunk)
                yield Message(self._channels[number], time, place, partial(read_exactly, file, offset))
            at = start + size


def _record(file: BufferedIOBase, at: int, end: int) -> tuple[int, int, int]:
    """Its kind, and the start and size of its data."""
    kind, size = _RECORD.unpack(read_exactly(file, at, _RECORD.size))
    if not kind or at + _RECORD.size + size > end:
        raise ValueError("a record is damaged or cut short")
    return kind, at + _RECORD.size, size


def _strings(record: bytes, at: int, count: int) -> Iterator[str]:
    for _ in range(count):
        (length,) = struct.unpack_from("<I", record, at)
        yield record[at + 4 : at + 4 + length].decode()
        at += 4 + length
