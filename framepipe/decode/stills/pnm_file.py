"""PGM and PPM. They are read here because OpenCV rescales some of them and drops their maximum."""

import re

import numpy as np

from framepipe.decode.stills.picture import CUT_SHORT, Picture, check_size

SIGNATURES = (b"P2", b"P3", b"P5", b"P6")

_NUMBER = rb"(?:\s|#[^\r\n]*[\r\n])+(\d{1,12})"
_HEADER = re.compile(rb"P([2356])" + 3 * _NUMBER + rb"\s")


def read_pnm(data: bytes, *, as_light: bool = False) -> Picture:
    """The stored values. `as_light` stretches them to 16 bits if no bit depth has the file's maximum."""
    header = _HEADER.match(data, 0, 1 << 16)
    if header is None:
        raise ValueError("its PGM or PPM header is damaged")
    kind, width, height, maximum = map(int, header.groups())
    if not 0 < maximum < 1 << 16:
        raise ValueError(f"its header gives a maximum of {maximum}, outside 1 to 65535")
    channels, dtype = 3 if kind in (3, 6) else 1, np.dtype(">u2" if maximum > 255 else "u1")
    check_size(width, height, 8 * dtype.itemsize * channels)
    count, body = width * height * channels, data[header.end() :]
    if kind >= 5:
        values = np.frombuffer(body, dtype, min(count, len(body) // dtype.itemsize))
    else:
        words = re.sub(rb"#[^\r\n]*", b"", body).split()[:count]
        if not all(word.isdigit() and len(word) < 10 for word in words):
            raise ValueError("it holds text that is not a pixel value")
        values = np.array([int(word) for word in words])
    if len(values) < count:
        raise ValueError(CUT_SHORT)
    if values.max() > maximum:
        raise ValueError(f"it holds the value {values.max()}, over the maximum of {maximum} in its header")
    values = values.reshape(height, width, channels)
    if as_light and maximum & (maximum + 1):
        return Picture(np.rint(values * (65535 / maximum)).astype(np.uint16), 16)
    return Picture(values.astype(dtype, copy=False), maximum.bit_length())
