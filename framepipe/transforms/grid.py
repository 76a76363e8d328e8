"""Crops, pads, flips and nearest resizes as maps on the host, so that any run of them is one gather."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

OUTSIDE = -1


@dataclass(frozen=True, eq=False)
class Axis:
    """A stream's rows or columns. Each array has a line for every sample, or one for them all."""

    length: int
    index: NDArray[np.int32] | None = None
    """`[B,length]`: the source pixel of each pixel, or `OUTSIDE`. None while nothing has moved."""
    scale: NDArray[np.float64] | float = 1.0
    shift: NDArray[np.float64] | float = 0.0
    """With pixel centres at whole numbers, what lay at u now lies at scale * u + shift."""

    def window(self, start: NDArray[np.int64], extent: int, of: int, length: int | None = None) -> "Axis":
        """`extent` pixels from each `start`, where the axis is counted as `of` pixels.

        The result has `length` pixels, by default at this axis's own density. Each takes the pixel under
        its centre.
        """
        length = length or max(1, (2 * extent * self.length + of) // (2 * of))
        if extent == of and length == self.length and not start.any():
            return self
        index: NDArray[Any]
        if of == self.length and length == extent:
            index = start[:, None].astype(np.int32) + np.arange(length, dtype=np.int32)
        else:  # in whole numbers, so that a centre on a border falls the same way on every machine
            centres = start[:, None] * (2 * length) + (2 * np.arange(length, dtype=np.int64) + 1) * extent
            index = (centres * self.length // (2 * length * of)).astype(np.int32)
        overhangs = start.min() < 0 or start.max() + extent > of
        outside = (index < 0) | (index >= self.length) if overhangs else None
        if self.index is not None:
            index = np.take_along_axis(self.index, index.clip(0, self.length - 1), axis=1)
        if outside is not None:
            index = np.where(outside, np.int32(OUTSIDE), index)
        zoom = length * of / (extent * self.length)
        shift = (self.shift + 0.5 - start * (self.length / of)) * zoom - 0.5
        return Axis(length, index.astype(np.int32, copy=False), self.scale * zoom, shift)

    def resized(self, length: int) -> "Axis":
        return self.window(np.zeros(1, np.int64), 1, 1, length)

    def flipped(self, chosen: NDArray[np.bool_]) -> "Axis":
        if not chosen.any():
            return self
        index, sign = self.sources(), np.where(chosen, -1.0, 1.0)
        index = np.where(chosen[:, None], index[:, ::-1], index)
        return Axis(self.length, index, self.scale * sign, self.shift * sign + chosen * (self.length - 1))

    def sources(self) -> NDArray[np.int32]:
        return np.arange(self.length, dtype=np.int32)[None] if self.index is None else self.index

    def gathered(self) -> "Axis":
        """This axis once the pixels have been moved."""
        return Axis(self.length, None, self.scale, self.shift)


class Grid(NamedTuple):
    """Streams of one size share a grid, and with it the work of composing and uploading its maps."""

    y: Axis
    x: Axis

    @property
    def size(self) -> tuple[int, int]:
        return self.y.length, self.x.length

    @property
    def is_pending(self) -> bool:
        return self.y.index is not None or self.x.index is not None

    def gathered(self) -> "Grid":
        return Grid(self.y.gathered(), self.x.gathered())
