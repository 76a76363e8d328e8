"""PFM, and Middlebury's and Sintel's `.flo` and `.dpt`: a short header, then float32 values."""

import math
import re
import struct

import numpy as np
from numpy.typing import NDArray

from framepipe.decode.stills.picture import check_size

PFM_SIGNATURES = (b"Pf", b"PF")
TAG = struct.pack("<f", 202021.25)

_GAP = rb"(?:\s|#[^\n]*\n)+"
_PFM_HEADER = re.compile(
    rb"P([fF])%b(\d{1,18})%b(\d{1,18})%b([-+.\deE]{1,40})(?:[ \t\r]*\n|\s)" % (_GAP, _GAP, _GAP)
)
_MAX_HEADER = 1024


def read_pfm(data: memoryview) -> NDArray[np.float32]:
    """`[C,H,W]`. The scale's sign is the byte order, and its size means nothing."""
    header = _PFM_HEADER.match(bytes(data[:_MAX_HEADER]))
    try:
        scale = float(header[4]) if header else 0
    except ValueError:
        scale = 0
    if not header or not scale:
        raise ValueError("its PFM header is damaged")
    channels, width, height = 3 if header[1] == b"F" else 1, int(header[2]), int(header[3])
    check_size(width, height, 32 * channels)
    return _read_values(data, header.end(), (height, width, channels), "<" if scale < 0 else ">")[:, ::-1]


def read_tagged(data: memoryview, flow: bool) -> NDArray[np.float32]:
    """`[C,H,W]`: two channels for `.flo`, one for `.dpt`."""
    if len(data) < 12:
        raise ValueError("its header is cut short")
    width, height = struct.unpack("<ii", data[4:12])
    channels = 2 if flow else 1
    check_size(width, height, 32 * channels)
    return _read_values(data, 12, (height, width, channels), "<")


def _read_values(
    data: memoryview, start: int, shape: tuple[int, int, int], order: str
) -> NDArray[np.float32]:
    needed, found = 4 * math.prod(shape), len(data) - start
    if found != needed:  # with bytes to spare, there is no telling where the values begin
        raise ValueError(
            f"{shape[1]}x{shape[0]} pixels of {4 * shape[2]} bytes need {needed:,} bytes; it has {found:,}"
        )
    return np.frombuffer(data[start:], f"{order}f4").reshape(shape).transpose(2, 0, 1)
