"""The markers of a JPEG file, up to its first scan."""

import struct
from typing import NamedTuple

from framepipe.decode.picture import CUT_SHORT, check_size
from framepipe.decode.tiff_file import exif_orientation

SIGNATURE = b"\xff\xd8\xff"
END = b"\xff\xd9"
BASELINE, EXTENDED, PROGRESSIVE = 0xC0, 0xC1, 0xC2

_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_ALONE = frozenset((0x00, 0x01, *range(0xD0, 0xD8)))  # markers with no length
_HUFFMAN, _SCAN, _JFIF, _EXIF, _ADOBE = 0xC4, 0xDA, 0xE0, 0xE1, 0xEE


class JpegInfo(NamedTuple):
    width: int
    height: int
    bits: int
    process: int
    """The frame's marker, such as `BASELINE`."""
    sampling: tuple[int, ...]
    """Each component's factors, across in the high four bits and down in the low."""
    is_rgb: bool
    """Whether three components hold RGB as it is, where nearly every file holds YCbCr."""
    interleaved: bool
    """Whether the first scan holds every component."""
    has_huffman_tables: bool
    """Frames cut from Motion JPEG leave them out."""
    orientation: int
    scan: int
    """Where the first scan's coded data starts."""


def describe(data: bytes) -> JpegInfo:
    """Read the header, and see that the file has its end. A `ValueError` says what is wrong."""
    if not data.startswith(SIGNATURE):
        raise ValueError("its JPEG signature is damaged")
    try:
        info = _header(data)
    except (IndexError, struct.error):
        raise ValueError(f"{CUT_SHORT}, or its header is damaged") from None
    if info.bits != 8:
        raise ValueError(f"{info.bits}-bit JPEG is not supported")
    check_size(info.width, info.height, info.bits * len(info.sampling))
    # Coded data cannot contain a marker. Phones append other data after the end.
    if data.rfind(END, info.scan) < 0:
        raise ValueError(CUT_SHORT)
    return info


def _header(data: bytes) -> JpegInfo:
    frame, process, orientation, adobe, jfif, huffman = b"", 0, 0, None, False, False
    position = 2
    while True:
        position = data.find(0xFF, position)  # like libjpeg, step over stray bytes
        if position < 0:
            raise ValueError(CUT_SHORT)
        marker = data[position + 1]
        if marker == 0xFF or marker in _ALONE:
            position += 1
            continue
        start, position = position + 4, position + 2 + (data[position + 2] << 8 | data[position + 3])
        if marker == _SCAN:
            break
        if marker == _HUFFMAN:
            huffman = True
        elif marker in _FRAMES and not process:
            frame, process = data[start:position], marker
        elif marker == _JFIF:
            jfif = jfif or data.startswith(b"JFIF\0", start)
        elif marker == _EXIF and not orientation and data.startswith(b"Exif\0\0", start):
            orientation = exif_orientation(data[start:position])
        elif marker == _ADOBE and data.startswith(b"Adobe", start):
            adobe = data[start + 11]
    bits, height, width, components = struct.unpack_from(">BHHB", frame)
    if not components or len(frame) != 6 + 3 * components:
        raise ValueError("its frame header is damaged")
    is_rgb = components == 3 and not jfif and (frame[6::3] == b"RGB" if adobe is None else adobe == 0)
    sampling, interleaved = tuple(frame[7::3]), data[start] == components
    return JpegInfo(
        width, height, bits, process, sampling, is_rgb, interleaved, huffman, orientation or 1, position
    )
