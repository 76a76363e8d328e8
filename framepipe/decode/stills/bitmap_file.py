"""The headers of BMP and WebP files. Each function raises a `ValueError` that says what is wrong."""

import struct

from framepipe.decode.stills.picture import CUT_SHORT, check_size
from framepipe.decode.stills.tiff_file import exif_orientation


def check_bmp(data: bytes) -> None:
    try:
        start, header_size = struct.unpack_from("<II", data, 10)
        if header_size == 12:
            width, height, bits, compression = *struct.unpack_from("<HH2xH", data, 18), 0
        else:
            width, height, bits, compression = struct.unpack_from("<ii2xHI", data, 18)
    except struct.error:
        raise ValueError(CUT_SHORT) from None
    check_size(width, abs(height), 32)  # a negative height means that the top row comes first
    run_length_coded = compression in (1, 2)
    if not run_length_coded and start + (width * bits + 31) // 32 * 4 * abs(height) > len(data):
        raise ValueError(CUT_SHORT)


def check_webp(data: bytes) -> int:
    """Returns the EXIF orientation."""
    end = 8 + int.from_bytes(data[4:8], "little")
    if not 30 <= end <= len(data):
        raise ValueError(CUT_SHORT)
    if data[12:16] == b"VP8X":  # the other kinds have 14 bits for each side, which is within the limits
        width, height = (1 + int.from_bytes(data[at : at + 3], "little") for at in (24, 27))
        check_size(width, height, 32)
    position = 12
    while position + 8 <= end:
        name, size = struct.unpack_from("<4sI", data, position)
        if name == b"ANIM":
            raise ValueError("it is an animation, not a still image")
        if name == b"EXIF":
            return exif_orientation(data[position + 8 : position + 8 + size])
        position += 8 + size + size % 2
    return 1


def pixels(data: bytes) -> int:
    """Width times height, as the first 30 bytes of either kind claim them."""
    if data[:2] == b"BM":
        width, height = struct.unpack_from("<HH" if data[14:15] == b"\x0c" else "<ii", data, 18)
    elif data[12:16] == b"VP8X":
        width, height = (1 + int.from_bytes(data[at : at + 3], "little") for at in (24, 27))
    elif data[12:16] == b"VP8L":
        width, height = (1 + (int.from_bytes(data[21:25], "little") >> at & 0x3FFF) for at in (0, 14))
    else:
        width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    return int(abs(width * height))
