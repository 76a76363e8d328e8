"""Decoded frames, kept by number."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framepipe.decode.block import Block, Run


@dataclass(eq=False, slots=True)
class Frames:
    """Each frame's block, or None, and its row there.

    There is no object for each frame: thousands of those would set off full garbage collections, which
    stop every thread for a tenth of a second.
    """

    blocks: NDArray[Any]
    rows: NDArray[np.int64]

    @classmethod
    def empty(cls, count: int) -> "Frames":
        return cls(np.empty(count, object), np.zeros(count, np.int64))

    def put(self, places: NDArray[np.int64], block: Block, rows: NDArray[np.int64]) -> None:
        self.rows[places], self.blocks[places] = rows, block

    def take(self, places: NDArray[np.int64]) -> "Frames":
        return Frames(self.blocks[places], self.rows[places])

    def runs_by_form(self) -> list[list[Run]]:
        """The frames as runs of neighbours, in a new list at each change of size or format."""
        blocks, rows = self.blocks.tolist(), self.rows.tolist()
        current, start = blocks[0], rows[0]
        stop, alike = start, [list[Run]()]
        for block, row in zip(blocks, rows, strict=True):
            if block is not current or row != stop:
                alike[-1].append((current, start, stop))
                if block.form != current.form:
                    alike.append([])
                current, start = block, row
            stop = row + 1
        alike[-1].append((current, start, stop))
        return alike
