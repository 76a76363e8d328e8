"""From batches to segments that are joined into one file."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from fractions import Fraction

from framepipe.batch import Batch
from framepipe.errors import OutputError
from framepipe.write.atomic import draft, explained
from framepipe.write.background import Background, Staged
from framepipe.write.budget import MOST_AT_ONCE, release_freed_memory
from framepipe.write.format import AddFrame, Format, Joinable
from framepipe.write.names import first_files, sequences_of
from framepipe.write.timeline import Timeline


@dataclass(eq=False)
class Segment:
    """Consecutive frames of a joined file, in a file of their own."""

    path: str
    destination: str
    rate: Fraction
    last: int | None = None
    """The number of its last frame, where that is known: it is then finished without waiting for more."""
    done: Callable[[int], None] | None = None
    """Told its size, once it has appeared."""


class SegmentWriter:
    """Writes segments, each of which appears once it is whole."""

    def __init__(self, format: Format, drafts: str, background: Background) -> None:
        assert isinstance(format, Joinable)
        self._format, self._drafts, self._background = format, drafts, background
        self._threads = [background.pool(1) for _ in range(MOST_AT_ONCE)]  # a segment keeps to one thread
        self._thread, self._begun = self._threads[0], 0
        self._current: Segment | None = None
        self._open: dict[Segment, tuple[ExitStack, AddFrame]] = {}

    def write(self, batch: Batch, places: dict[int, tuple[Segment, int]]) -> None:
        """Queue these rows, each with its segment and its number in the joined file."""
        if not places:
            return
        staged, cost = self._background.stage(
            self._format.pack(batch), self._format.field, first_files(batch)
        )
        sequences = sequences_of(batch)
        for row, (segment, number) in places.items():
            if segment is not self._current:
                self.end_segment()
                self._current, self._begun = segment, self._begun + 1
                self._thread = self._threads[self._begun % self._format.at_once(cost)]
            self._background.submit(
                self._thread, cost, self._add, segment, staged, row, sequences[row], number
            )
            if number == segment.last:
                self.end_segment()

    def end_segment(self) -> None:
        if self._current is not None:
            self._background.submit(self._thread, 1, self._finish, self._current)
            self._current = None

    def discard_unfinished(self) -> None:
        """Call this once the threads have ended."""
        while self._open:
            with suppress(InterruptedError, OutputError), self._open.popitem()[1][0]:
                raise InterruptedError

    def _add(self, segment: Segment, staged: Staged, row: int, sequence: str, number: int) -> None:
        frame = staged.frame(row, segment.destination)._replace(sequence=sequence)
        if segment not in self._open:
            with ExitStack() as stack:
                name = stack.enter_context(
                    draft(segment.path, self._drafts, shown=segment.destination, durable=True)
                )
                add = stack.enter_context(self._format.segment(name, segment.rate))
                self._open[segment] = stack.pop_all(), add
        with explained(segment.destination):
            self._open[segment][1](frame, number)

    def _finish(self, segment: Segment) -> None:
        self._open.pop(segment)[0].close()
        if segment.done:
            segment.done(os.path.getsize(segment.path))
        release_freed_memory()


def join(format: Format, destination: str, segments: Sequence[str], timeline: Timeline, drafts: str) -> None:
    assert isinstance(format, Joinable)
    with draft(destination, drafts, durable=True) as name:
        format.join(name, segments, timeline)
