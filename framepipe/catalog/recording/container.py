"""What the three containers share: messages, the places where they lie, and compressed chunks."""

import bz2
import io
import struct
import sys
import zlib
from collections.abc import Callable
from io import BufferedIOBase
from typing import Any, NamedTuple

MAX_CHUNK_BYTES = 1 << 30
COMPRESSIONS = ("none", "lz4", "zstd", "bz2")
DAMAGE = (ValueError, KeyError, EOFError, struct.error)
"""What parsing damaged records may raise."""

_ZSTD_SIGNATURE = b"\x28\xb5\x2f\xfd"


class Channel(NamedTuple):
    topic: str
    type: str
    """As ROS 1 spells it, such as `sensor_msgs/Image`."""
    serialization: str
    """`ros1`, `cdr`, or one that is not read."""


class Chunk(NamedTuple):
    """Records that can only be read together."""

    start: int = 0
    stored_bytes: int = 0
    size: int = 0
    compression: int = 0
    """Its place in `COMPRESSIONS`."""
    crc: int = 0
    """0 if there is none."""


NO_CHUNK = Chunk()


class Place(NamedTuple):
    offset: int
    """In its chunk; without one, in the file; in a database, its row."""
    size: int
    chunk: Chunk = NO_CHUNK


class Message(NamedTuple):
    channel: Channel
    log_time_ns: int
    place: Place
    read: Callable[[int], bytes]
    """Gives that many of its first bytes, until the next message is asked for."""


def read_exactly(file: BufferedIOBase, start: int, size: int) -> bytes:
    if size > MAX_CHUNK_BYTES:
        raise ValueError(f"a record claims {size:,} bytes, and the limit is {MAX_CHUNK_BYTES:,}")
    file.seek(start)
    data = file.read(size)
    if len(data) < size:
        raise ValueError("it is cut short")
    return data


def compression_code(name: str) -> int:
    if (name or "none") not in COMPRESSIONS:
        raise ValueError(f"its compression is {name!r}, and not one of {', '.join(COMPRESSIONS)}")
    return COMPRESSIONS.index(name or "none")


def open_chunk(file: BufferedIOBase, chunk: Chunk) -> io.BytesIO:
    data = read_exactly(file, chunk.start, chunk.stored_bytes)
    if chunk.compression:
        data = _decompress(data, COMPRESSIONS[chunk.compression], chunk.size)
    if len(data) != chunk.size or (chunk.crc and zlib.crc32(data) != chunk.crc):
        raise ValueError("a chunk's size or checksum is wrong")
    return io.BytesIO(data)


def whole_or_head(channel: Channel, read: Callable[[int], bytes], size: int, wanted: int) -> bytes:
    """Up to `wanted` of a message's first bytes. rosbag2 can compress each message by itself."""
    data = read(min(size, wanted))
    if channel.serialization == "cdr" and data.startswith(_ZSTD_SIGNATURE):
        return _decompress(data if len(data) == size else read(size), "zstd", MAX_CHUNK_BYTES)
    return data


class ChunkedFile:
    """Reads the messages of a ROS 1 bag or an MCAP file. Neighbours share one decompression."""

    def __init__(self, file: BufferedIOBase) -> None:
        self._file = file
        self._last: tuple[Chunk, BufferedIOBase] = NO_CHUNK, file

    def read(self, place: Place, size: int) -> bytes:
        if place.chunk != self._last[0]:
            records = self._file if place.chunk == NO_CHUNK else open_chunk(self._file, place.chunk)
            self._last = place.chunk, records
        return read_exactly(self._last[1], place.offset, size)

    def close(self) -> None:
        self._last = NO_CHUNK, self._file


def _decompress(data: bytes, compression: str, most: int) -> bytes:
    import lz4.frame

    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    if most > MAX_CHUNK_BYTES:
        raise ValueError(f"a chunk claims {most:,} bytes, and the limit is {MAX_CHUNK_BYTES:,}")
    kinds: dict[str, Any] = {
        "lz4": lz4.frame.LZ4FrameDecompressor,
        "zstd": zstd.ZstdDecompressor,
        "bz2": bz2.BZ2Decompressor,
    }
    decompressor = kinds[compression]()
    try:
        whole = bytes(decompressor.decompress(data, most + 1))
    except (RuntimeError, OSError, zstd.ZstdError) as error:
        raise ValueError(f"its {compression} data is damaged ({error})") from None
    if not decompressor.eof:
        raise ValueError(f"its {compression} data does not end within {most:,} bytes")
    return whole
