"""Decoded frames, kept by their numbers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import repeat

from framepipe.decode.block import Block, Frame


class Shelf:
    """A supply's frames, as each of its streams sees them.

    It has no object for each frame: thousands of those would set off full garbage collections, which
    stop every thread for a tenth of a second.
    """

    def __init__(self) -> None:
        self._blocks: defaultdict[str, dict[int, Block]] = defaultdict(dict)
        self._rows: defaultdict[str, dict[int, int]] = defaultdict(dict)

    def put(self, stream: str, block: Block, rows: dict[int, int]) -> None:
        """Keep these frames (number: row) of a block. None may be here already, if a thread is reading."""
        self._rows[stream].update(rows)
        self._blocks[stream].update(dict.fromkeys(rows, block))

    def get(self, stream: str, frames: Sequence[int]) -> Iterator[Frame]:
        """The frames, made without running any Python for each. One that is not here has no block."""
        blocks, rows = map(self._blocks[stream].get, frames), map(self._rows[stream].get, frames)
        return map(tuple.__new__, repeat(Frame), zip(blocks, rows, strict=True))
