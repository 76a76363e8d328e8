"""The tags of a TIFF file, and of EXIF, which has the same structure."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framepipe.decode.stills.picture import CUT_SHORT, check_size

_WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC, _ORIENTATION, _SAMPLES, _PLANAR = 256, 257, 258, 262, 274, 277, 284
_STRIPS, _STRIP_SIZES, _TILE_WIDTH, _TILE_HEIGHT, _TILES, _TILE_SIZES = 273, 279, 322, 323, 324, 325
_COMPRESSION, _EXTRA_SAMPLES, _SAMPLE_FORMAT = 259, 338, 339
_COMPRESSIONS = (1, 2, 3, 4, 5, 7, 8, 32773, 32946)  # none, fax, LZW, JPEG, Deflate and PackBits
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE = range(4)
_INTEGER_TYPES = {1: "u1", 3: "u2", 4: "u4", 6: "u1", 8: "u2", 9: "u4", 16: "u8", 17: "u8"}
# By sample format: its name, and the bit depths that OpenCV returns unchanged.
_FORMATS = {1: ("unsigned", (1, 8, 16, 32)), 2: ("signed", (8, 16, 32)), 3: ("float", (32, 64))}

Tags = dict[int, NDArray[Any]]


class _Layout:
    def __init__(self, order: str, counter: str, offset: str) -> None:
        self.order = order
        self.counter, self.offset = struct.Struct(order + counter), struct.Struct(order + offset)
        self.entry = struct.Struct(f"{order}HH{offset}{offset}")  # tag, type, count, value or its offset


_LAYOUTS = {
    b"II*\0": _Layout("<", "H", "I"),
    b"MM\0*": _Layout(">", "H", "I"),
    b"II+\0": _Layout("<", "Q", "Q"),  # BigTIFF
    b"MM\0+": _Layout(">", "Q", "Q"),
}
SIGNATURES = tuple(_LAYOUTS)


@dataclass(frozen=True)
class TiffInfo:
    bits: int
    orientation: int
    white_is_zero: bool


def exif_orientation(exif: bytes | memoryview) -> int:
    """1 to 8. Cameras and editors often damage EXIF, and the pixels are sound, so that counts as 1."""
    try:
        return _orientation(_tags(exif[6:] if exif[:6] == b"Exif\0\0" else exif))
    except ValueError:
        return 1


def decoded_bytes(data: memoryview) -> int:
    """The most that the first page takes, with a palette as RGB and small signed samples widened."""
    tags = _tags(data)
    samples = 3 if _first(tags, _PHOTOMETRIC, 0) == _PALETTE else _first(tags, _SAMPLES, 1)
    sample_bytes = max(_first(tags, _BITS, 1) // 8, 4 if _first(tags, _SAMPLE_FORMAT, 1) == 2 else 1)
    return _first(tags, _WIDTH, 0) * _first(tags, _HEIGHT, 0) * samples * sample_bytes


def prepare(data: bytearray) -> TiffInfo:
    """Check the first page, and rewrite the tags that would make OpenCV alter its stored values."""
    tags = _tags(data)
    bits, samples = _first(tags, _BITS, 1), _first(tags, _SAMPLES, 1)
    photometric = _first(tags, _PHOTOMETRIC, _RGB if samples >= 3 else _BLACK_IS_ZERO)
    if _PHOTOMETRIC not in tags:
        tags.clear()  # `data` cannot grow while there are views of it
        _state_photometric(data, photometric)
        tags = _tags(data)
    check_size(_first(tags, _WIDTH, 0), _first(tags, _HEIGHT, 0), bits * samples)
    check_size(_first(tags, _TILE_WIDTH, 1), _first(tags, _TILE_HEIGHT, 1), bits * samples)
    _check_whole(tags, len(data))
    _check_supported(tags, bits, samples, photometric)
    info = TiffInfo(8 if photometric == _PALETTE else bits, _orientation(tags), photometric == _WHITE_IS_ZERO)
    for tag in (_ORIENTATION, _EXTRA_SAMPLES):  # 1 is upright, and alpha that needs no multiplying in
        if tag in tags:
            tags[tag][0] = 1
    if photometric <= _BLACK_IS_ZERO and _PHOTOMETRIC in tags:
        # OpenCV would invert white-is-zero, and mix the channels of a deep array into one.
        tags[_PHOTOMETRIC][0] = _RGB if samples >= 3 and bits > 8 else _BLACK_IS_ZERO
    return info


def _check_supported(tags: Tags, bits: int, samples: int, photometric: int) -> None:
    name, depths = _FORMATS.get(_first(tags, _SAMPLE_FORMAT, 1), ("untyped", ()))
    if bits not in depths:
        raise ValueError(f"TIFF with {bits}-bit {name} samples is not supported")
    if samples not in {1: (1,), 8: (1, 2, 3, 4)}.get(bits, (1, 3, 4)):
        raise ValueError(f"{bits}-bit TIFF with {samples} channels is not supported")
    if bits > 8 and photometric > _RGB:
        raise ValueError(f"{bits}-bit TIFF is supported as grey, RGB or RGBA, and this is none of them")
    if bits > 8 and samples > 1 and _first(tags, _PLANAR, 1) != 1:
        raise ValueError(f"{bits}-bit TIFF with a separate plane for each colour is not supported")
    if (compression := _first(tags, _COMPRESSION, 1)) not in _COMPRESSIONS:
        raise ValueError(f"TIFF compression {compression} is not supported; Deflate, LZW and PackBits are")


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
    layout, positions = _directory(data)
    tags: Tags = {}
    for position in positions:
        tag, kind, count, elsewhere = layout.entry.unpack_from(data, position)
        if kind in _INTEGER_TYPES and count and tag not in tags:
            dtype = np.dtype(layout.order + _INTEGER_TYPES[kind])
            size, room = count * dtype.itemsize, layout.offset.size
            first = position + layout.entry.size - room if size <= room else elsewhere
            if first + size <= len(data):
                tags[tag] = np.frombuffer(data, dtype, count, first)
    return tags


def _directory(data: bytes | bytearray | memoryview) -> tuple[_Layout, range]:
    """The file's layout, and where each entry of its first directory lies."""
    layout = _LAYOUTS.get(bytes(data[:4]))
    if layout is None:
        raise ValueError("its TIFF signature is damaged")
    try:
        (start,) = layout.offset.unpack_from(data, layout.offset.size)
        (count,) = layout.counter.unpack_from(data, start)
    except (struct.error, OverflowError):
        raise ValueError(CUT_SHORT) from None
    start += layout.counter.size
    stop = start + count * layout.entry.size
    if stop > len(data) or count > 0xFFFF:
        raise ValueError(CUT_SHORT)
    return layout, range(start, stop, layout.entry.size)


def _state_photometric(data: bytearray, value: int) -> None:
    """Append a directory that has this tag as well. Scientific writers omit it, and OpenCV insists."""
    layout, positions = _directory(data)
    entries = data[positions.start : positions.stop]
    entries += layout.entry.pack(_PHOTOMETRIC, 1, 1, 0)
    entries[-layout.offset.size] = value
    layout.offset.pack_into(data, layout.offset.size, len(data))
    data += layout.counter.pack(min(len(positions) + 1, 0xFFFF)) + entries + layout.offset.pack(0)
