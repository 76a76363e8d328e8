"""Undoing PNG's row filters with FFmpeg, which is given the rows as an uncompressed PNG file.

Several pictures go in one file, one above the other, since each call into PyAV gives up the GIL many
times. Nothing here touches a whole frame while it holds the GIL: on many cores, that would be the limit.
"""

import struct
import zlib
from collections.abc import Sequence

import av
import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.video.file import Packet
from framepipe.decode.stills.png_file import SIGNATURE

# By bytes a pixel, a bit depth and colour type that FFmpeg hands back byte for byte.
_VERBATIM = {1: (8, 0), 2: (8, 4), 3: (8, 2), 4: (8, 6), 6: (16, 2), 8: (16, 6)}
_BLOCK = 0xFFFF
_BLOCK_START = struct.Struct("<BHH")  # stored and not the last; its length; that inverted
_FILTERS = bytes(range(5))
_MOST_TOGETHER = 1 << 24  # bytes
_MORE_ROWS, _MORE_BYTES = 129, 1024  # FFmpeg limits a picture's size as if it were this much larger


def check_filters(rows: memoryview, stride: int) -> None:
    if unknown := bytes(rows[::stride]).translate(None, _FILTERS):
        raise ValueError(f"one of its rows names filter {unknown[0]}, which PNG does not have")


def most_together(height: int, stride: int) -> int:
    """How many such pictures `unfilter` should be given at once. Only a lone one can be too large."""
    return max(_MOST_TOGETHER // ((height + _MORE_ROWS) * (stride + _MORE_BYTES)), 1)


def unfilter(pictures: Sequence[memoryview], stride: int, pixel_bytes: int) -> NDArray[np.uint8]:
    """`[N,H,stride-1]`: the bytes of pictures of one size, whose rows each start with a checked filter."""
    height = len(pictures[0]) // stride
    # A picture's first row refers to a row of zeros above it.
    parts = [part for rows in pictures for part in (memoryview(bytes(stride)), rows)][1:]
    packet = _wrap(parts, (stride - 1) // pixel_bytes, len(pictures) * (height + 1) - 1, pixel_bytes)
    codec = av.CodecContext.create("png", "r")
    codec.thread_count = 1
    try:
        plane = codec.decode(packet)[0].planes[0]
    except av.FFmpegError as error:
        raise ValueError(f"FFmpeg cannot unfilter a picture this large ({error.strerror})") from None
    strides = ((height + 1) * plane.line_size, plane.line_size, 1)
    return np.ndarray((len(pictures), height, stride - 1), np.uint8, memoryview(plane), strides=strides)


def _wrap(parts: list[memoryview], width: int, height: int, pixel_bytes: int) -> Packet:
    """A file of these rows.

    They are verified already, so it has no checksums: FFmpeg checks no CRC unless asked, and the
    zlib stream stops after an empty block, short of its Adler sum.
    """
    parts = [*parts, memoryview(b"")]
    sizes = [len(part) + (len(part) // _BLOCK + 1) * _BLOCK_START.size for part in parts]
    header = b"IHDR" + struct.pack(">II5B", width, height, *_VERBATIM[pixel_bytes], 0, 0, 0)
    start = SIGNATURE + struct.pack(
        ">I17sII4s2s", 13, header, zlib.crc32(header), 2 + sum(sizes), b"IDAT", b"\x78\1"
    )
    end = struct.pack(">4xI4sI", 0, b"IEND", zlib.crc32(b"IEND"))
    packet: Packet = av.Packet(len(start) + sum(sizes) + len(end))
    packet.is_keyframe = True
    file, at = memoryview(packet), len(start)
    file[:at], file[-len(end) :] = start, end
    for part, size in zip(parts, sizes, strict=True):
        _store(part, file[at : at + size])
        at += size
    return packet


def _store(data: memoryview, target: memoryview) -> None:
    """As stored deflate blocks."""
    whole, rest = divmod(len(data), _BLOCK)
    step = _BLOCK_START.size + _BLOCK
    if whole:
        blocks = np.frombuffer(target, np.uint8, whole * step).reshape(whole, step)
        blocks[:, :-_BLOCK] = tuple(_BLOCK_START.pack(0, _BLOCK, 0))
        blocks[:, -_BLOCK:] = np.frombuffer(data, np.uint8, whole * _BLOCK).reshape(whole, _BLOCK)
    target[whole * step :] = _BLOCK_START.pack(0, rest, rest ^ 0xFFFF) + data[whole * _BLOCK :]
