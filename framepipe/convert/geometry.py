"""Where a stream's pixels lie in the stored frame: orientation and region."""

from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from framepipe.config.stream import Stream
from framepipe.convert.refusal import Refusal
from framepipe.decode.block import Block


class Turn(NamedTuple):
    """An EXIF orientation, as what to do to the stored frame, in this order."""

    mirror_x: bool
    mirror_y: bool
    transpose: bool

    @classmethod
    def of(cls, orientation: int) -> "Turn":
        return cls(orientation in (2, 3, 7, 8), orientation in (3, 4, 6, 7), orientation >= 5)

    def apply(self, pixels: Tensor) -> Tensor:
        if mirrored := [axis for axis, mirror in ((3, self.mirror_x), (2, self.mirror_y)) if mirror]:
            pixels = pixels.flip(mirrored)
        return pixels.transpose(2, 3) if self.transpose else pixels

    def apply_to_vectors(self, flow: Tensor) -> Tensor:
        if not any(self):
            return flow
        flow = flow.clone()
        for component, mirror in enumerate((self.mirror_x, self.mirror_y)):
            if mirror:
                flow[:, component].neg_()
        return flow.flip(1) if self.transpose else flow


def cut_region(block: Block, stream: Stream, turn: Turn) -> tuple[Block, tuple[slice, slice]]:
    """A view of the stream's region, widened to whole chroma samples; and the region's place within it."""
    rows, columns = _stored_region(stream, turn, *block.pixels.shape[2:])
    if block.chroma is None:
        return replace(block, pixels=block.pixels[:, :, rows, columns]), (slice(None), slice(None))
    y, chroma_y, inner_y = _widen(rows, block.pixels.shape[2], block.chroma.shape[2])
    x, chroma_x, inner_x = _widen(columns, block.pixels.shape[3], block.chroma.shape[3])
    widened = replace(block, pixels=block.pixels[:, :, y, x], chroma=block.chroma[:, :, chroma_y, chroma_x])
    return widened, (inner_y, inner_x)


def _stored_region(stream: Stream, turn: Turn, stored_height: int, stored_width: int) -> tuple[slice, slice]:
    height, width = (stored_width, stored_height) if turn.transpose else (stored_height, stored_width)
    halves = {
        None: (0, 0, width, height),
        "left": (0, 0, width // 2, height),
        "right": (width - width // 2, 0, width // 2, height),
        "top": (0, 0, width, height // 2),
        "bottom": (0, height - height // 2, width, height // 2),
    }
    x, y, w, h = stream.region if isinstance(stream.region, tuple) else halves[stream.region]
    if not w or not h or x + w > width or y + h > height:
        raise Refusal(
            f"region {list(stream.region) if isinstance(stream.region, tuple) else stream.region} does not "
            f"fit in its {width}x{height} frame.",
            "A region is [x, y, width, height] in the upright frame.",
        )
    if turn.transpose:
        x, y, w, h = y, x, h, w
    x = stored_width - x - w if turn.mirror_x else x
    y = stored_height - y - h if turn.mirror_y else y
    return slice(y, y + h), slice(x, x + w)


def _widen(wanted: slice, length: int, chroma_length: int) -> tuple[slice, slice, slice]:
    step = next(step for step in (1, 2, 4) if -(-length // step) <= chroma_length)
    chroma = slice(wanted.start // step, -(-wanted.stop // step))
    first = chroma.start * step
    return slice(first, chroma.stop * step), chroma, slice(wanted.start - first, wanted.stop - first)
