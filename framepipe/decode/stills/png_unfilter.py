"""Undoing PNG's row filters with FFmpeg, which is given the rows as an uncompressed PNG file.

Several pictures go in one file, one above the other, since each call into PyAV gives up the GIL many
times. Nothing here touches a whole frame while it holds the GIL: on many cores, that would be the limit.
"""

import struct
import zlib
from collections.abc import Iterable

import av
import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.video.file import Packet
from framepipe.decode.stills.png_file import SIGNATURE

# By bytes a pixel, a bit depth and colour type that FFmpeg hands back byte for byte.
_VERBATIM = {1: (8, 0), 2: (8, 4), 3: (8, 2), 4: (8, 6), 6: (16, 2), 8: (16, 6)}
_BLOCK = 0xFFFF
_BLOCK_START = struct.Struct("<BHH")  # stored and not the last; its length; that inverted
_WHOLE_BLOCK = np.void(_BLOCK_START.pack(0, _BLOCK, 0))
_EMPTY_BLOCK = _BLOCK_START.pack(0, 0, 0xFFFF)
_END = struct.pack(">4xI4sI", 0, b"IEND", zlib.crc32(b"IEND"))
_FILTERS = bytes(range(5))
_MOST_TOGETHER = 1 << 25  # bytes
_MORE_ROWS, _MORE_BYTES = 129, 1024  # FFmpeg limits a picture's size as if it were this much larger


def check_filters(rows: memoryview, stride: int) -> memoryview:
    if unknown := bytes(rows[::stride]).translate(None, _FILTERS):
        raise ValueError(f"one of its rows names filter {unknown[0]}, which PNG does not have")
    return rows


def most_together(height: int, stride: int) -> int:
    """How many such pictures `unfilter` should be given at once. Only a lone one can be too large."""
    return max(_MOST_TOGETHER // ((height + _MORE_ROWS) * (stride + _MORE_BYTES)), 1)


def unfilter(
    pictures: Iterable[memoryview], shape: tuple[int, int, int], pixel_bytes: int
) -> NDArray[np.uint8]:
    """`[N,H,stride-1]`: the bytes of `[N,H,stride]` rows, which each start with a checked filter."""
    count, height, stride = shape
    packet = _wrap(pictures, shape, pixel_bytes)
    codec = av.CodecContext.create("png", "r")
    codec.thread_count = 1
    try:
        plane = codec.decode(packet)[0].planes[0]
    except av.FFmpegError as error:
        raise ValueError(f"FFmpeg cannot unfilter a picture this large ({error.strerror})") from None
    strides = ((height + 1) * plane.line_size, plane.line_size, 1)
    return np.ndarray((count, height, stride - 1), np.uint8, memoryview(plane), strides=strides)


def _wrap(pictures: Iterable[memoryview], shape: tuple[int, int, int], pixel_bytes: int) -> Packet:
    """A file of these rows.

    They are verified already, so it has no checksums: FFmpeg checks no CRC unless asked, and the
    zlib stream stops after an empty block, short of its Adler sum.
    """
    count, height, stride = shape
    # A picture's first row refers to a row of zeros above it.
    zeros = bytearray(_stored_size(stride))
    _store(memoryview(bytes(stride)), memoryview(zeros))
    room = _stored_size(height * stride)
    length = count * room + (count - 1) * len(zeros) + len(_EMPTY_BLOCK)
    size = ((stride - 1) // pixel_bytes, count * (height + 1) - 1)
    header = b"IHDR" + struct.pack(">II5B", *size, *_VERBATIM[pixel_bytes], 0, 0, 0)
    start = SIGNATURE + struct.pack(
        ">I17sII4s2s", 13, header, zlib.crc32(header), 2 + length, b"IDAT", b"\x78\1"
    )
    packet: Packet = av.Packet(len(start) + length + len(_END))
    packet.is_keyframe = True
    file, at = memoryview(packet), 0
    for rows in pictures:
        before = zeros if at else start
        file[at : at + len(before)] = before
        at += len(before) + room
        _store(rows, file[at - room : at])
    file[at:] = _EMPTY_BLOCK + _END
    return packet


def _stored_size(size: int) -> int:
    return size + (size // _BLOCK + 1) * _BLOCK_START.size


def _store(data: memoryview, target: memoryview) -> None:
    """As stored deflate blocks."""
    whole, rest = divmod(len(data), _BLOCK)
    step = _BLOCK_START.size + _BLOCK
    if whole:
        blocks = np.ndarray((whole, _BLOCK), np.uint8, target, _BLOCK_START.size, (step, 1))
        blocks[...] = np.ndarray((whole, _BLOCK), np.uint8, data)
        np.ndarray(whole, _WHOLE_BLOCK.dtype, target, strides=step)[...] = _WHOLE_BLOCK
    _BLOCK_START.pack_into(target, whole * step, 0, rest, rest ^ 0xFFFF)
    target[whole * step + _BLOCK_START.size :] = data[whole * _BLOCK :]
