"""Undoing PNG's row filters with FFmpeg, which is given the rows as an uncompressed PNG file.

Nothing here touches a whole frame while it holds the GIL: on many cores, that would be the limit.
"""

import struct
import threading
import zlib

import av
import numpy as np
from numpy.typing import NDArray

from framepipe.decode.stills.png_file import SIGNATURE

# By bytes a pixel, a bit depth and colour type that FFmpeg hands back byte for byte.
_VERBATIM = {1: (8, 0), 2: (8, 4), 3: (8, 2), 4: (8, 6), 6: (16, 2), 8: (16, 6)}
_BLOCK = 0xFFFF
_BLOCK_START = struct.pack("<BHH", 0, _BLOCK, 0)  # stored and not the last, its length, that inverted
_FILTERS = bytes(range(5))
_MOST_KEPT = 1 << 23  # beside a larger frame, making its wrapper costs next to nothing
_this_thread = threading.local()


def unfilter(rows: memoryview, stride: int, pixel_bytes: int) -> NDArray[np.uint8]:
    """The bytes of rows that each start with their filter's number."""
    if unknown := bytes(rows[::stride]).translate(None, _FILTERS):
        raise ValueError(f"one of its rows names filter {unknown[0]}, which PNG does not have")
    shape = (len(rows) // stride, stride, pixel_bytes)
    # The two streams of a pair take turns on a thread, so it keeps two.
    kept: dict[tuple[int, int, int], _Wrapper] = vars(_this_thread).setdefault("wrappers", {})
    wrapper = kept.pop(shape, None) or _Wrapper(*shape)
    packed = wrapper.unfilter(np.frombuffer(rows, np.uint8))
    if len(rows) <= _MOST_KEPT:
        kept[shape] = wrapper
    if len(kept) > 2:
        del kept[next(iter(kept))]
    return packed


class _Wrapper:
    """A file with room for rows of one shape, and a decoder for it.

    The rows are verified already, so it has no checksums: FFmpeg checks no CRC unless asked, and the
    zlib stream stops after an empty block, short of its Adler sum.
    """

    def __init__(self, height: int, stride: int, pixel_bytes: int) -> None:
        self._shape = (height, stride - 1)
        header = b"IHDR" + struct.pack(
            ">II5B", (stride - 1) // pixel_bytes, height, *_VERBATIM[pixel_bytes], 0, 0, 0
        )
        whole, rest = divmod(height * stride, _BLOCK)
        step = len(_BLOCK_START) + _BLOCK
        size = whole * step + len(_BLOCK_START) + rest
        start = (
            SIGNATURE
            + struct.pack(">I17sII4s", 13, header, zlib.crc32(header), 2 + size + 5, b"IDAT")
            + b"\x78\1"
        )
        end = struct.pack("<BHH4x", 0, 0, 0xFFFF) + struct.pack(">I4sI", 0, b"IEND", zlib.crc32(b"IEND"))
        self._packet = av.Packet(len(start) + size + len(end))
        self._packet.is_keyframe = True  # or FFmpeg adds each picture to the one before
        file = np.frombuffer(memoryview(self._packet), np.uint8)
        blocks, last = np.split(file[len(start) : -len(end)], [whole * step])
        blocks = blocks.reshape(-1, step)
        file[: len(start)], file[-len(end) :] = list(start), list(end)
        blocks[:, :5], last[:5] = list(_BLOCK_START), list(struct.pack("<BHH", 0, rest, rest ^ 0xFFFF))
        self._blocks, self._last = blocks[:, 5:], last[5:].data
        self._codec = av.CodecContext.create("png", "r")
        self._codec.thread_count = 1

    def unfilter(self, rows: NDArray[np.uint8]) -> NDArray[np.uint8]:
        self._blocks[...] = rows[: self._blocks.size].reshape(self._blocks.shape)
        self._last[:] = rows.data[self._blocks.size :]  # too short to be worth giving up the GIL
        try:
            plane = self._codec.decode(self._packet)[0].planes[0]
        except av.FFmpegError as error:
            raise ValueError(f"FFmpeg cannot unfilter a picture this large ({error.strerror})") from None
        return np.ndarray(self._shape, np.uint8, memoryview(plane), strides=(plane.line_size, 1))
