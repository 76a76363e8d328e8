"""Decoded frames, kept by their numbers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from framepipe.decode.block import Block, Frame, frames_of


class Shelf:
    """A supply's frames, as each of its streams sees them.

    It has no object for each frame: thousands of those would set off full garbage collections, which
    stop every thread for a tenth of a second.
    """

    def __init__(self) -> None:
        self._blocks: defaultdict[str, dict[int, Block]] = defaultdict(dict)
        self._rows: defaultdict[str, dict[int, int]] = defaultdict(dict)

    def put(self, stream: str, block: Block, rows: dict[int, int]) -> None:
        """Keep these frames (number: row) of a block. While a thread reads, they must all be new ones."""
        self._rows[stream].update(rows)
        self._blocks[stream].update(dict.fromkeys(rows, block))

    def get(self, stream: str, frames: Sequence[int]) -> Iterator[Frame]:
        """A frame that is not here has no block."""
        return frames_of(map(self._blocks[stream].get, frames), map(self._rows[stream].get, frames))
