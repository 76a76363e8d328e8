"""A PNG file's chunks, and its pixels on the host: native/png_filter.c filters, and libdeflate compresses."""

import struct
from collections.abc import Sequence
from typing import Any

import deflate
import numpy as np
from numpy.typing import NDArray

from framepipe import native

_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}
_LEVEL = 1
_CHUNK_BYTES = 1 << 22  # far below what any reader allows a chunk


def png_header(shape: Sequence[int], sample_bytes: int, units_per_meter: float | None) -> bytes:
    """All that comes before the pixels of a `[C,H,W]` picture."""
    channels, height, width = shape
    fields = struct.pack(">IIBB3x", width, height, 8 * sample_bytes, _COLOUR_TYPES[channels])
    parts = [b"\x89PNG\r\n\x1a\n", *_chunk(b"IHDR", fields)]
    if units_per_meter:
        parts += _chunk(b"tEXt", f"units_per_meter\0{units_per_meter:.17g}".encode())
    return b"".join(parts)


def encode_png(planes: NDArray[Any], units_per_meter: float | None) -> bytes:
    """The file of `[C,H,W]` samples of 8 or 16 bits."""
    rows = np.empty(planes.nbytes + planes.shape[1], np.uint8)
    native.call("filter_png_rows", np.ascontiguousarray(planes), *planes.shape, planes.itemsize, rows)
    stream = memoryview(deflate.zlib_compress(rows.data, _LEVEL))
    parts: list[bytes | memoryview] = [png_header(planes.shape, planes.itemsize, units_per_meter)]
    for start in range(0, len(stream), _CHUNK_BYTES):
        parts += _chunk(b"IDAT", stream[start : start + _CHUNK_BYTES])
    return b"".join([*parts, *_chunk(b"IEND", b"")])


def _chunk(name: bytes, data: bytes | memoryview) -> list[bytes | memoryview]:
    return [
        struct.pack(">I", len(data)),
        name,
        data,
        struct.pack(">I", deflate.crc32(data, deflate.crc32(name))),
    ]
