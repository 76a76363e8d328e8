"""The writers of `framepipe run`, for a loop of one's own."""

import math
import os
import tempfile
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from fractions import Fraction
from types import TracebackType
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError
from torch import Tensor

from framepipe.batch import Batch
from framepipe.config.output import Output, literal
from framepipe.errors import ConfigError, OutputError
from framepipe.process.fields import assign
from framepipe.write.atomic import explained
from framepipe.write.background import DEFAULT_MEMORY_LIMIT
from framepipe.write.choose import format_for, is_joined
from framepipe.write.driver import Driver
from framepipe.write.file_writer import FileWriter
from framepipe.write.names import Guard, Pattern, first_files, sequences_of
from framepipe.write.segment_writer import Segment, SegmentWriter, join
from framepipe.write.timeline import Timeline, make_timeline

if TYPE_CHECKING:
    from framepipe.loader.pipeline import Pipeline

_Sample = tuple[str, str, float]
"""File, sequence and timestamp."""


class Writer:
    """Writes fields of batches, copying back and encoding in threads while the loop goes on.

        with Writer({"depth": "out/{name}.npy", "stereo": "out/sbs.mp4"}, source=pipe) as writer:
            for batch in pipe:
                writer.write(batch, **processor(batch))

    `output` is as in a YAML file. No file of the pipeline `source` is ever replaced, and no other file
    without `overwrite`. A video appears when the writer closes, unless an exception closes it.
    """

    def __init__(
        self,
        output: Mapping[str, Any],
        *,
        source: "Pipeline | None" = None,
        overwrite: bool = False,
        memory_limit: int = DEFAULT_MEMORY_LIMIT,
    ) -> None:
        self._driver = Driver(memory_limit)
        guard = Guard(source)
        self._entries = [
            _Entry(key, _checked(key, each), source, self._driver, guard, overwrite)
            for key, each in output.items()
        ]
        self._count, self._closed = 0, False

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._close(error)

    def write(self, batch: Batch, /, **fields: Any) -> None:
        """Queue the batch, with these new or replaced fields. Fillers (`repeated`) are left out."""
        if self._closed:
            raise OutputError("This Writer is closed.", "Write inside its `with` block.")
        count = len(batch.img)
        kinds = {name: kind for name, kind in batch.depth_kinds.items() if name not in fields}
        batch = replace(batch, extra=dict(batch.extra), depth_kinds=kinds)
        assign(batch, fields)
        # A batch that was made by hand may have no more than its pixels.
        indices = batch.index.tolist() or range(self._count, self._count + count)
        batch.file = first_files(batch) or [f"{index:06d}" for index in indices]
        times = (
            batch.timestamp.reshape(count, -1)[:, 0].tolist() if len(batch.timestamp) else [math.nan] * count
        )
        samples = zip(batch.file, sequences_of(batch), times, strict=True)
        repeated = batch.repeated.tolist() or [False] * count
        rows = {row: (indices[row], sample) for row, sample in enumerate(samples) if not repeated[row]}
        self._count += count
        for entry in self._entries:
            entry.write(batch, rows)

    def close(self) -> None:
        """Finish every file. A failure in the background is raised here at the latest."""
        self._close(None)

    def _close(self, error: BaseException | None) -> None:
        if self._closed:
            return
        self._closed = True
        with ExitStack() as stack:
            for entry in self._entries:
                stack.callback(entry.clean_up)
            self._driver.close(error)
            if error is None:
                for entry in self._entries:
                    entry.join()


def write_image(
    path: str | os.PathLike[str],
    picture: Tensor,
    *,
    source: "Pipeline | None" = None,
    overwrite: bool = False,
    **keys: Any,
) -> None:
    """Write one `[C,H,W]` tensor now. `keys` are those of an output, such as `units_per_meter`."""
    output = {"path": literal(os.fspath(path)), **keys}
    with Writer({"img": output}, source=source, overwrite=overwrite) as writer:
        writer.write(Batch(picture[None]))


@dataclass
class _Joined:
    samples: list[_Sample] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)


class _Entry:
    """One entry of `output`."""

    def __init__(
        self,
        key: str,
        output: Output,
        source: "Pipeline | None",
        driver: Driver,
        guard: Guard,
        overwrite: bool,
    ) -> None:
        self._key, self._source = key, source
        self._driver, self._guard, self._overwrite = driver, guard, overwrite
        self._format = format_for(key, output, None if source is None else source.config)
        self._pattern = Pattern(output.path)
        self._joined: dict[str, _Joined] = {}
        self._last: Segment | None = None
        self._drafts: tempfile.TemporaryDirectory[str] | None = None
        self._writer: FileWriter | SegmentWriter | None = None

    def write(self, batch: Batch, rows: dict[int, tuple[int, _Sample]]) -> None:
        paths = {
            row: self._pattern.path(file, index, sequence)
            for row, (index, (file, sequence, _)) in rows.items()
        }
        for row, path in paths.items():
            if path not in self._joined:
                if self._guard.claim(path, self._key, batch.file[row]) and not self._overwrite:
                    raise OutputError(f"'{path}' exists already.", "To replace it, give overwrite=True")
                if is_joined(self._format.output):
                    self._joined[path] = _Joined()
        writer = self._writer = self._writer or self._open()
        if isinstance(writer, FileWriter):
            writer.write(batch, paths)
        else:
            writer.write(batch, {row: self._place(path, rows[row][1]) for row, path in paths.items()})

    def join(self) -> None:
        for path, joined in self._joined.items():
            assert self._drafts is not None
            self._guard.confirm(path)
            segments = [segment.path for segment in joined.segments]
            join(self._format, path, segments, self._timeline(joined.samples), self._drafts.name)

    def clean_up(self) -> None:
        if self._drafts is not None:
            self._drafts.cleanup()

    def _open(self) -> FileWriter | SegmentWriter:
        folder = self._pattern.folder
        with explained(folder):
            os.makedirs(folder, exist_ok=True)
            self._drafts = tempfile.TemporaryDirectory(prefix=".framepipe-", dir=folder)
        open_writer = self._driver.segments if is_joined(self._format.output) else self._driver.files
        return open_writer(self._format, self._drafts.name)

    def _place(self, path: str, sample: _Sample) -> tuple[Segment, int]:
        assert self._drafts is not None
        joined = self._joined[path]
        if self._last is None or self._last.destination != path:
            rate = joined.segments[0].rate if joined.segments else self._expected_rate()
            self._last = Segment(os.path.join(self._drafts.name, uuid.uuid4().hex), path, rate)
            joined.segments.append(self._last)
        joined.samples.append(sample)
        return self._last, len(joined.samples) - 1

    def _expected_rate(self) -> Fraction:
        """What to tell the encoder before the timestamps are all in. It only guides the bit rate."""
        files, sequence, times = [""], "", [math.nan]
        if self._source is not None:
            catalog = self._source.catalog
            rows, sequence = slice(catalog.sequence_first[1]), catalog.sequence_names[0]
            files, times = (
                catalog.sources["img"].names(catalog.frames["img"][rows]),
                catalog.timestamps[rows].tolist(),
            )
        return self._timeline([(file, sequence, time) for file, time in zip(files, times, strict=True)]).rate

    def _timeline(self, samples: list[_Sample]) -> Timeline:
        files, sequences, times = zip(*samples, strict=True)
        return make_timeline(
            self._format.output, files, sequences, np.array(times, np.float64), self._format.config
        )


def _checked(key: str, output: Any) -> Output:
    try:
        return Output.model_validate(output)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, (key, *each['loc'])))}: {each['msg']}" for each in error.errors())
        raise ConfigError(*(f"output.{fault.replace('Value error, ', '')}" for fault in faults)) from None
