"""Decoded frames, holding the values that the file stores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from framepipe.pixel_meaning import Hdr

MAX_PIXELS = 1 << 28
"""Per frame: twice a 16K picture. A header that claims more is refused before anything is allocated."""
MAX_FRAME_BYTES = 1 << 30
"""Per frame, once decompressed."""


@dataclass(frozen=True)
class Yuv:
    """How a video's samples map to colours."""

    matrix: Literal["bt601", "bt709", "bt2020"]
    full_range: bool


@dataclass(eq=False)
class Block:
    """Frames of one geometry and format. The block owns its memory: no decoder writes to it again."""

    pixels: Tensor
    """`[N,C,H,W]`, with any strides: grey, grey and alpha, RGB, RGBA, a video's luma, or plain numbers.

    uint8; int16 holding the bits of *unsigned* codes, since torch's uint16 has few operators;
    int32; or floats.
    """
    bits: int = 8
    """How many low bits an unsigned code uses; 0 for signed integers and floats."""
    chroma: Tensor | None = None
    """`[N,2,h,w]` U and V, for YUV video; `h` and `w` are `H` and `W` or, rounded up, a fraction of them."""
    yuv: Yuv | None = None
    """Set with `chroma`."""
    orientation: int = 1
    """The EXIF orientation, 1 to 8, that is still to be applied."""
    value_range: Tensor | None = None
    """`[N,2]` float64: the lowest and highest value, where a frame states them; else NaN."""
    limited: bool = False
    """Whether the pixels are limited-range luma, which is widened only on delivery: codes are compact."""
    hdr: Hdr | None = None
    """Set for PQ and HLG video."""
    handed_to: int | None = field(default=None, init=False)
    """The consumer's CUDA stream that last took it over."""

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes + (0 if self.chroma is None else self.chroma.nbytes)

    @cached_property
    def form(self) -> tuple[tuple[int, ...], int, object]:
        """What unpacked blocks must share to be converted as one: size, channels and kind of values."""
        _, channels, *size = self.pixels.shape
        return tuple(size), channels, (self.pixels.dtype, self.bits, self.limited, self.value_range is None)

    @cached_property
    def layout(self) -> tuple[int, int, tuple[int, ...]]:
        """The first frame's address, the bytes to the next, and strides that repeat a single channel."""
        pixels = self.pixels
        n, c, y, x = pixels.stride()
        return pixels.data_ptr(), n * pixels.itemsize, (n, c if pixels.shape[1] > 1 else 0, y, x)

    def rows(self, start: int, stop: int) -> "Block":
        """A view of these frames of an unpacked block."""
        if stop - start == self.pixels.shape[0]:
            return self
        ranges = None if self.value_range is None else self.value_range[start:stop]
        return replace(self, pixels=self.pixels[start:stop], value_range=ranges)


Run = tuple[Block, int, int]
"""Neighbouring frames of a block: the first, and the one after the last."""


def join_runs(runs: Sequence[Run], concatenate: Callable[[list[Tensor]], Tensor] = torch.cat) -> Block:
    """Runs of one form as one block, which is a view if there is only one."""
    first, *others = blocks = [block.rows(start, stop) for block, start, stop in runs]
    if not others and concatenate is torch.cat:
        return first
    ranges = [block.value_range for block in blocks if block.value_range is not None]
    pixels = concatenate([block.pixels for block in blocks])
    return replace(first, pixels=pixels, value_range=concatenate(ranges) if ranges else None)


class Frame(NamedTuple):
    """One frame of a block."""

    block: Block
    row: int
