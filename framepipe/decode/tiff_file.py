"""The tags of a TIFF file, and of EXIF, which has the same structure."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framepipe.decode.picture import CUT_SHORT, check_size

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC, _ORIENTATION, _SAMPLES, _PLANAR = 256, 257, 258, 262, 274, 277, 284
_STRIPS, _STRIP_SIZES, _TILE_WIDTH, _TILE_HEIGHT, _TILES, _TILE_SIZES = 273, 279, 322, 323, 324, 325
_EXTRA_SAMPLES, _SAMPLE_FORMAT = 338, 339
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE = range(4)
_INTEGER_TYPES = {1: "u1", 3: "u2", 4: "u4", 6: "u1", 8: "u2", 9: "u4", 16: "u8", 17: "u8"}
# By sample format: its name, and the bit depths that OpenCV returns unchanged.
_FORMATS = {1: ("unsigned", (1, 8, 16, 32)), 2: ("signed", (8, 16, 32)), 3: ("float", (32, 64))}

Tags = dict[int, NDArray[Any]]


@dataclass(frozen=True)
class TiffInfo:
    bits: int
    orientation: int


def exif_orientation(exif: bytes | memoryview) -> int:
    """1 to 8. Cameras and editors often damage EXIF, and the pixels are sound, so that counts as 1."""
    try:
        return _orientation(_tags(exif[6:] if exif[:6] == b"Exif\0\0" else exif))
    except ValueError:
        return 1


def prepare(data: bytearray) -> TiffInfo:
    """Check the first page, and rewrite the tags that would make OpenCV alter its stored values."""
    tags = _tags(data)
    bits, samples = _first(tags, _BITS, 1), _first(tags, _SAMPLES, 1)
    photometric = _first(tags, _PHOTOMETRIC, _BLACK_IS_ZERO)
    check_size(_first(tags, _WIDTH, 0), _first(tags, _HEIGHT, 0), bits * samples)
    check_size(_first(tags, _TILE_WIDTH, 1), _first(tags, _TILE_HEIGHT, 1), bits * samples)
    _check_whole(tags, len(data))
    name, depths = _FORMATS.get(_first(tags, _SAMPLE_FORMAT, 1), ("untyped", ()))
    if bits not in depths:
        raise ValueError(f"TIFF with {bits}-bit {name} samples is not supported")
    plain = (samples == 1 and photometric <= _BLACK_IS_ZERO) or (samples in (3, 4) and photometric == _RGB)
    if bits > 8 and not plain:
        raise ValueError(f"{bits}-bit TIFF is supported as grey, RGB or RGBA, and this is none of them")
    if bits > 8 and samples > 1 and _first(tags, _PLANAR, 1) != 1:
        raise ValueError(f"{bits}-bit TIFF with a separate plane for each colour is not supported")
    orientation = _orientation(tags)
    for tag in (_ORIENTATION, _EXTRA_SAMPLES):  # 1 is upright, and alpha that needs no multiplying in
        if tag in tags:
            tags[tag][0] = 1
    return TiffInfo(8 if photometric == _PALETTE else bits, orientation)


def _check_whole(tags: Tags, size: int) -> None:
    starts, sizes = tags.get(_STRIPS, tags.get(_TILES)), tags.get(_STRIP_SIZES, tags.get(_TILE_SIZES))
    if starts is None or sizes is None or len(starts) != len(sizes):
        raise ValueError("its table of strips or tiles is missing or damaged")
    if (starts.astype(np.float64) + sizes).max() > size:
        raise ValueError(CUT_SHORT)


def _orientation(tags: Tags) -> int:
    orientation = _first(tags, _ORIENTATION, 1)
    return orientation if 1 <= orientation <= 8 else 1


def _first(tags: Tags, tag: int, default: int) -> int:
    return int(tags[tag][0]) if tag in tags else default


def _tags(data: bytes | bytearray | memoryview) -> Tags:
    """The first directory's integer tags, as views of `data`."""
    signature = bytes(data[:4])
    if signature not in SIGNATURES:
        raise ValueError("its TIFF signature is damaged")
    order = "<" if signature.startswith(b"II") else ">"
    offset, counter, word = ("Q", "Q", 8) if b"+" in signature else ("I", "H", 4)
    entry = struct.Struct(f"{order}HH{offset}{offset}")
    tags: Tags = {}
    try:
        (start,) = struct.unpack_from(order + offset, data, word)
        (entries,) = struct.unpack_from(order + counter, data, start)
        start += struct.calcsize(order + counter)
        for position in range(start, start + min(entries, 4096) * entry.size, entry.size):
            tag, kind, count, elsewhere = entry.unpack_from(data, position)
            if kind in _INTEGER_TYPES and count and tag not in tags:
                dtype = np.dtype(order + _INTEGER_TYPES[kind])
                size = count * dtype.itemsize
                first = position + entry.size - word if size <= word else elsewhere
                if first + size <= len(data):
                    tags[tag] = np.frombuffer(data, dtype, count, first)
    except (struct.error, OverflowError):
        raise ValueError(CUT_SHORT) from None
    return tags
