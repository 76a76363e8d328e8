"""The markers of a JPEG file, up to its first scan."""

import struct
from typing import NamedTuple

from framepipe.decode.stills.picture import CUT_SHORT, check_size
from framepipe.decode.stills.tiff_file import exif_orientation

SIGNATURE = b"\xff\xd8\xff"
END = b"\xff\xd9"

_BASELINE, _EXTENDED, _PROGRESSIVE = 0xC0, 0xC1, 0xC2
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_ALONE = frozenset((0x00, 0x01, *range(0xD0, 0xD8)))  # markers with no length
_HUFFMAN, _SCAN, _JFIF, _EXIF, _ADOBE = 0xC4, 0xDA, 0xE0, 0xE1, 0xEE


class JpegInfo(NamedTuple):
    width: int
    height: int
    bits: int
    sampling: tuple[int, ...]
    """Each component's factors, across in the high four bits and down in the low."""
    oddity: str | None
    """What the file has that libjpeg copes with and other decoders may not."""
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
    position, stray = 2, False
    while True:
        stray = stray or data[position] != 0xFF
        position = data.find(0xFF, position)  # like libjpeg, step over stray bytes
        if position < 0:
            raise ValueError(CUT_SHORT)
        marker = data[position + 1]
        if marker == 0xFF or marker in _ALONE:
            position += 1 if marker == 0xFF else 2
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
    oddities = {
        "arithmetic or lossless coding": process not in (_BASELINE, _EXTENDED, _PROGRESSIVE),
        "RGB in place of YCbCr": components == 3 and not jfif and (adobe == 0 or frame[6::3] == b"RGB"),
        "CMYK and no Adobe marker": components == 4 and adobe is None,
        "a scan for each colour": process != _PROGRESSIVE and data[start] != components,
        "no Huffman tables": not huffman,
        "stray bytes in its header": stray,
    }
    oddity = next(filter(oddities.get, oddities), None)
    return JpegInfo(width, height, bits, tuple(frame[7::3]), oddity, orientation or 1, position)
