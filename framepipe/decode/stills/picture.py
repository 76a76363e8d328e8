"""One still image as a library decoded it, and the limits on what a header may claim."""

from dataclasses import dataclass
from typing import Any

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
    value_range: tuple[float, float] | None = None
    blue_first: bool = False
    """Whether colour is in OpenCV's order, BGR or BGRA."""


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
