"""A PNG file's chunks, and its pixels on the host: native/png_filter.c filters, and libdeflate compresses."""

import struct
import zlib
from collections.abc import Sequence
from typing import Any

import deflate
import numpy as np
from numpy.typing import NDArray

from framepipe import native
from framepipe.catalog.depth_notes import RANGE_KEYS, UNIT_KEY
from framepipe.device.host_buffers import HOST_BUFFERS

_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}
NOTES_AT = 33
"""Where a file's notes begin: after its signature and IHDR."""
_LEVEL = 1
_CHUNK_BYTES = 1 << 22  # far below what any reader allows a chunk


def png_header(shape: Sequence[int], sample_bytes: int, notes: bytes = b"") -> bytes:
    """All that comes before the pixels of a `[C,H,W]` picture."""
    channels, height, width = shape
    fields = struct.pack(">IIBB3x", width, height, 8 * sample_bytes, _COLOUR_TYPES[channels])
    return b"".join([b"\x89PNG\r\n\x1a\n", *_chunk(b"IHDR", fields), notes])


def unit_note(units_per_meter: float | None) -> bytes:
    return _text(UNIT_KEY, f"{units_per_meter:.17g}") if units_per_meter else b""


def range_note(ends: Sequence[float]) -> bytes:
    """Always of one length, so that a file can leave room for it before the range is known."""
    return b"".join(_text(key, f"{end:+.16e}") for key, end in zip(RANGE_KEYS, ends, strict=True))


def encode_png(planes: NDArray[Any], notes: bytes = b"") -> bytes:
    """The file of `[C,H,W]` samples of 8 or 16 bits."""
    rows = HOST_BUFFERS.empty((planes.nbytes + planes.shape[1],))
    native.call("filter_png_rows", np.ascontiguousarray(planes), *planes.shape, planes.itemsize, rows)
    stream = memoryview(deflate.zlib_compress(rows.data, _LEVEL))
    parts: list[bytes | memoryview] = [png_header(planes.shape, planes.itemsize, notes)]
    for start in range(0, len(stream), _CHUNK_BYTES):
        parts += _chunk(b"IDAT", stream[start : start + _CHUNK_BYTES])
    return b"".join([*parts, *_chunk(b"IEND", b"")])


def _text(key: str, text: str) -> bytes:
    return b"".join(_chunk(b"tEXt", f"{key}\0{text}".encode()))


def _chunk(name: bytes, data: bytes | memoryview) -> list[bytes | memoryview]:
    # Unlike libdeflate's, zlib's CRC gives up the GIL.
    return [
        struct.pack(">I", len(data)),
        name,
        data,
        struct.pack(">I", zlib.crc32(data, zlib.crc32(name))),
    ]
