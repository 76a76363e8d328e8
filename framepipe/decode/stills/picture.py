"""One still image on its way into a block, and the limits on what a header may claim."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from framepipe.decode.block import MAX_FRAME_BYTES, MAX_PIXELS
from framepipe.errors import DecodeError

CUT_SHORT = "the file is cut short"


@dataclass(eq=False)
class Picture:
    samples: NDArray[Any]
    """`[H,W,C]` stored values, in either byte order."""
    bits: int
    """How many low bits an unsigned code uses; 0 for signed integers and floats."""
    orientation: int = 1
    blue_first: bool = False
    """Whether colour is in OpenCV's order, BGR or BGRA."""


class Format(NamedTuple):
    """What pictures must share to be in one block."""

    shape: tuple[int, ...]
    """`[C,H,W]`"""
    dtype: str
    """NumPy's code, without a byte order."""
    bits: int
    orientation: int
    interleaved: bool = False
    """Whether a pixel's channels lie together in memory."""


class Pending(NamedTuple):
    """A picture whose format is known, so that it can be decoded into its place in a block."""

    format: Format
    write: Callable[[NDArray[Any]], None]
    """Fills a dense `[C,H,W]` array of that format, or raises a `ValueError` that says what is wrong."""
    value_range: tuple[float, float] | None = None


def by_opencv(data: bytes | bytearray | memoryview, name: str, orientation: int) -> Picture:
    try:
        samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        samples = None
    if samples is None:
        raise ValueError(f"it is damaged, or a kind of {name} that OpenCV does not read")
    bits = 8 * samples.itemsize if samples.dtype in (np.uint8, np.uint16) else 0
    return Picture(samples.reshape(*samples.shape[:2], -1), bits, orientation, blue_first=True)


def pending_copy(picture: Picture) -> Pending:
    """For a picture that is decoded already."""
    height, width, channels = picture.samples.shape
    format = Format(
        (channels, height, width), picture.samples.dtype.str[1:], picture.bits, picture.orientation
    )
    return Pending(format, partial(_write_planes, picture))


def _write_planes(picture: Picture, frame: NDArray[Any]) -> None:
    planes = list(frame)
    if picture.blue_first and len(planes) >= 3:
        planes[0], planes[2] = planes[2], planes[0]
    if len(planes) > 1 and picture.samples.dtype == frame.dtype:
        cv2.split(picture.samples, planes)  # ten times as fast as NumPy
    else:
        for channel, plane in enumerate(planes):
            plane[...] = picture.samples[..., channel]


def check_size(width: int, height: int, pixel_bits: int) -> None:
    """Raise a `ValueError` for a size that is empty or past the limits."""
    if width < 1 or height < 1:
        raise ValueError(f"its header gives a size of {width}x{height}")
    if width * height > MAX_PIXELS:
        raise ValueError(
            f"its header claims {width}x{height} pixels, and the limit is {MAX_PIXELS:,} a frame"
        )
    size = width * height * pixel_bits // 8
    if size > MAX_FRAME_BYTES:
        raise ValueError(f"its header claims {size:,} bytes of pixels, and the limit is {MAX_FRAME_BYTES:,}")


def undecodable(path: str, reason: str) -> DecodeError:
    return DecodeError(
        f"'{path}' cannot be decoded: {reason}.",
        "Replace the file, or set on_error: skip to go on without it.",
    )
