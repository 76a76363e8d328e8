"""Decoded frames, kept by number."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from framepipe.decode.block import Block, Run


@dataclass(eq=False, slots=True)
class Frames:
    """Each place's block, or None, and its row there.

    There is no object for each frame: thousands of those would set off full garbage collections, which
    stop every thread for a tenth of a second.
    """

    blocks: list[Any]
    rows: list[int]

    @classmethod
    def empty(cls, count: int) -> "Frames":
        return cls([None] * count, [0] * count)

    def put(self, places: Sequence[int], block: Block | None, rows: Sequence[int]) -> None:
        if isinstance(places, range):
            part = slice(places.start, places.stop)
            self.rows[part], self.blocks[part] = rows, [block] * len(places)
            return
        for place, row in zip(places, rows, strict=True):
            self.rows[place], self.blocks[place] = row, block

    def runs_by_form(self, places: Sequence[int]) -> list[list[Run]]:
        """These frames as runs of neighbours, in a new list at each change of size or format."""
        blocks, rows = self.blocks, self.rows
        current = blocks[places[0]]
        start = stop = rows[places[0]]
        alike: list[list[Run]] = [[]]
        for place in places:
            if blocks[place] is not current or rows[place] != stop:
                alike[-1].append((current, start, stop))
                if blocks[place].form != current.form:
                    alike.append([])
                current = blocks[place]
                start = stop = rows[place]
            stop += 1
        alike[-1].append((current, start, stop))
        return alike


BatchFrames = dict[str, tuple[Frames, Sequence[int]]]
"""By stream, the frames of some samples: where they are kept, and their places there."""
