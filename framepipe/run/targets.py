"""One entry of `output` over a whole run: its paths, what is left to write, and how to finish it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from framepipe.batch import Batch
from framepipe.config.output import Output
from framepipe.errors import OutputError
from framepipe.run.record import Journal, Record
from framepipe.run.samples import RunSamples
from framepipe.write.atomic import explained, patiently
from framepipe.write.choose import format_for, is_joined
from framepipe.write.driver import Driver
from framepipe.write.file_writer import FileWriter
from framepipe.write.format import Joinable
from framepipe.write.names import Pattern
from framepipe.write.segment_writer import Segment, SegmentWriter, join
from framepipe.write.timeline import Timeline, make_timeline


def target_for(key: str, output: Output, samples: RunSamples) -> "Target":
    return (JoinedTarget if is_joined(output) else FileTarget)(key, output, samples)


class Target(ABC):
    def __init__(self, key: str, output: Output, samples: RunSamples) -> None:
        self.key, self.output, self._samples = key, output, samples
        self._format, self._pattern = format_for(key, output, samples.config), Pattern(output.path)
        self.record = Record(output.record_folder)

    @abstractmethod
    def files(self) -> Iterator[tuple[str, range, str]]:
        """Each file's path, its samples, and the first one's input."""

    @abstractmethod
    def pending(self, chunks: list[range]) -> NDArray[np.bool_]:
        """Which samples of these chunks are still to be written."""

    @abstractmethod
    def open(self, chunks: list[range], driver: Driver) -> "FileWork | JoinedWork": ...

    @abstractmethod
    def finish(self) -> int:
        """Once every chunk is done. Returns the number of files."""

    def _tidy(self) -> NDArray[np.bool_]:
        """Fold the journals together. Returns which samples are done."""
        self.record.keep(written := self.record.written(self._samples.count))
        if basis := self.record.read():
            self.record.write(basis)
        return written.done

    def check(self) -> None:  # noqa: B027
        """Before any work, refuse or warn of what the output could not keep."""

    def _paths(self, chunk: range) -> Iterator[tuple[str, str]]:
        """Each sample's path, and its input file."""
        for file, index, sequence in zip(
            self._samples.files(chunk), chunk, self._samples.sequences(chunk), strict=True
        ):
            yield self._pattern.path(file, index, sequence), file


class FileTarget(Target):
    """A file for each sample."""

    def files(self) -> Iterator[tuple[str, range, str]]:
        for chunk in self._samples.chunks:
            for index, (path, file) in zip(chunk, self._paths(chunk), strict=True):
                yield path, range(index, index + 1), file

    def pending(self, chunks: list[range]) -> NDArray[np.bool_]:
        wanted = np.zeros(self._samples.count, np.bool_)
        for chunk in chunks:
            wanted[chunk.start : chunk.stop] = True
        return wanted & ~self.record.written(self._samples.count).done

    def open(self, chunks: list[range], driver: Driver) -> "FileWork":
        return FileWork(self, self.pending(chunks), driver.files(self._format, self.record.folder))

    def finish(self) -> int:
        return int(self._tidy().sum())

    def paths(self, samples: range) -> list[str]:
        return [path for path, _ in self._paths(samples)]


class FileWork:
    def __init__(self, target: FileTarget, pending: NDArray[np.bool_], writer: FileWriter) -> None:
        self.pending, self._target, self._writer = pending, target, writer
        self.journal = Journal(target.record)

    def write(self, batch: Batch, indices: list[int]) -> None:
        first = min(indices)
        spanned = self._target.paths(range(first, max(indices) + 1))
        paths = {row: spanned[index - first] for row, index in enumerate(indices) if self.pending[index]}

        def done(sizes: dict[int, int]) -> None:
            self.journal.finished(
                {range(indices[row], indices[row] + 1): size for row, size in sizes.items()}
            )

        self._writer.write(batch, paths, done)

    def skip(self, indices: NDArray[np.int64]) -> None:
        """These samples could not be read. They have no file, so a resumed run tries them again."""

    def complete(self) -> None:
        """The threads have ended without a failure."""


class _Joined(NamedTuple):
    path: str
    samples: range
    chunks: list[range]


class JoinedTarget(Target):
    """A file for the whole run, or for each sequence, made of a segment for each chunk."""

    def files(self) -> Iterator[tuple[str, range, str]]:
        for joined in self._files:
            yield joined.path, joined.samples, self._samples.files(joined.samples[:1])[0]

    def check(self) -> None:
        for joined in self._unjoined():
            self._begin(joined).check(self._timeline(joined))

    def pending(self, chunks: list[range]) -> NDArray[np.bool_]:
        pending = np.zeros(self._samples.count, np.bool_)
        for _, missing in self._missing(chunks):
            for chunk in missing:
                pending[chunk.start : chunk.stop] = True
        return pending

    def open(self, chunks: list[range], driver: Driver) -> "JoinedWork":
        segments, journal = {}, Journal(self.record)
        for joined, missing in self._missing(chunks):
            self._begin(joined)
            rate, first = self._timeline(joined).rate, joined.samples.start
            for chunk in missing:
                path, done = self.record.segment(chunk.start), partial(journal.segment_finished, chunk.start)
                segments[chunk] = Segment(path, joined.path, rate, chunk[-1] - first, done), first
        writer = driver.segments(self._format, self.record.folder)
        return JoinedWork(segments, self._samples.count, writer, journal)

    def finish(self) -> int:
        """Join the segments."""
        journal, files = Journal(self.record), len(self._files)
        for joined in self._unjoined():
            segments = [self.record.segment(chunk.start) for chunk in joined.chunks]
            if absent := [segment for segment in segments if not os.path.isfile(segment)]:
                raise OutputError(
                    f"'{joined.path}' lacks {len(absent)} segments, such as '{absent[0]}'.",
                    "Every worker must see the output's folder at the same path. Then run with --resume.",
                )
            if filled := [segment for segment in segments if os.path.getsize(segment)]:
                join(self._format, joined.path, filled, self._timeline(joined), self.record.folder)
                with explained(joined.path), closing(journal):
                    journal.finished({joined.samples: os.path.getsize(joined.path)})
            else:
                files -= 1
            for segment in segments:
                with explained(segment):
                    patiently(os.unlink, segment)
        self._tidy()
        return files

    @cached_property
    def _files(self) -> list[_Joined]:
        runs = groupby(self._samples.chunks, key=lambda chunk: next(self._paths(chunk[:1]))[0])
        listed = ((path, list(chunks)) for path, chunks in runs)
        return [_Joined(path, range(chunks[0].start, chunks[-1].stop), chunks) for path, chunks in listed]

    @cached_property
    def _longest_chunk(self) -> int:
        return max(map(len, self._samples.chunks))

    def _unjoined(self) -> list[_Joined]:
        done = self.record.written(self._samples.count).done
        return [each for each in self._files if not done[each.samples.start]]

    def _missing(self, chunks: list[range]) -> Iterator[tuple[_Joined, list[range]]]:
        wanted = set(chunks)
        for joined in self._unjoined():
            among = (chunk for chunk in joined.chunks if chunk in wanted)
            if missing := [chunk for chunk in among if not os.path.isfile(self.record.segment(chunk.start))]:
                yield joined, missing

    def _begin(self, joined: _Joined) -> Joinable:
        assert isinstance(self._format, Joinable)
        segments = (self.record.segment(chunk.start) for chunk in joined.chunks)
        finished = [each for each in segments if os.path.isfile(each) and os.path.getsize(each)]
        [first], [sequence] = (
            self._samples.files(joined.samples[:1]),
            self._samples.sequences(joined.samples[:1]),
        )
        self._format.begin(first, sequence, self._longest_chunk, finished)
        return self._format

    def _timeline(self, joined: _Joined) -> Timeline:
        samples, span = self._samples, joined.samples
        return make_timeline(
            self.output,
            samples.files(span),
            samples.sequences(span),
            samples.timestamps(span),
            samples.config,
        )


class JoinedWork:
    def __init__(
        self, segments: dict[range, tuple[Segment, int]], count: int, writer: SegmentWriter, journal: Journal
    ) -> None:
        self._writer, self.journal = writer, journal
        self._segments = list(segments.values())
        self._segment_of = np.full(count, -1)
        for number, chunk in enumerate(segments):
            self._segment_of[chunk.start : chunk.stop] = number
        self.pending = self._segment_of >= 0

    def write(self, batch: Batch, indices: list[int]) -> None:
        places = {}
        for row, index in enumerate(indices):
            if self.pending[index]:
                segment, first = self._segments[self._segment_of[index]]
                places[row] = segment, index - first
        self._writer.write(batch, places)

    def skip(self, indices: NDArray[np.int64]) -> None:
        self.journal.skipped(indices[self.pending[indices]].tolist())

    def complete(self) -> None:
        for segment, _ in self._segments:
            # An empty segment says that all its samples were skipped, and not that a worker was lost.
            with explained(segment.destination):
                Path(segment.path).touch()
