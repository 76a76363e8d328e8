"""Every fault in a pipeline's data that can be found before a long job."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from framepipe.batch import Batch
from framepipe.catalog.build import examine
from framepipe.catalog.catalog import ABSENT, Catalog
from framepipe.catalog.files import further_frames
from framepipe.catalog.findings import Findings
from framepipe.catalog.mix import mix_catalogs
from framepipe.catalog.source import Source
from framepipe.config.schema import Config
from framepipe.errors import DecodeError, Error, printable
from framepipe.loader import depth_bits
from framepipe.loader.pipeline import Pipeline
from framepipe.schedule.mixture import SetSamples
from framepipe.survey.camera_health import centre_warnings, registration_warnings
from framepipe.survey.depth_health import DepthHealth
from framepipe.survey.report import Fault, Report, StreamReport
from framepipe.survey.sampling import Progress, frame_by_frame, no_progress, spread
from framepipe.survey.stored import Stored, read_frame
from framepipe.survey.suspects import suspects
from framepipe.wording import some

SPREAD_SAMPLES = 64
MAX_SUSPECTS = 1000
"""For each stream. Where every file looks odd, as a phone's JPEG does, the quick check stays quick."""
_MAX_SIZES_TRIED = 16
_MAX_HEADERS_TRIED = 32


def check(config: Config, *, deep: bool = False, progress: Progress = no_progress) -> Report:
    """Pair everything; then decode a spread of samples and all suspects or, if `deep`, every sample."""
    if config.mix:
        return _check_mix(config, deep, progress)
    report, catalog, rows = _check_set(config, deep, progress)
    if catalog is not None and rows is not None:
        _try_a_batch(config, catalog, rows, report)
    return report


def _check_mix(config: Config, deep: bool, progress: Progress) -> Report:
    """Each set alone, and then a batch of them all."""
    report, catalogs, sound, before = Report(), {}, list[int](), 0
    for name, own in config.sets.items():
        found, catalog, rows = _check_set(own, deep, progress)
        report.add_set(name, found)
        if catalog is not None and rows is not None:
            catalogs[name] = catalog
            sound += [before + row for row in rows]
            before += len(catalog)
    if len(catalogs) == len(config.mix):
        with _noting(report):
            mixed = mix_catalogs(catalogs, config, Findings(warnings=report.warnings))
            sets = _try_a_batch(config, mixed, sound, report)
            for name, each in sets.items():
                report.sets[name].share = each.per_epoch / sum(each.per_epoch for each in sets.values())
    return report


def _check_set(
    config: Config, deep: bool, progress: Progress
) -> tuple[Report, Catalog | None, list[int] | None]:
    """Gives also a sound row of each size, if the frames could be read at all."""
    catalog, findings = examine(config)
    report, rows = (
        Report(warnings=findings.warnings, faults=[Fault(error) for error in findings.faults]),
        None,
    )
    if catalog is not None:
        odd = {name: suspects(catalog.sources[name], frames) for name, frames in catalog.frames.items()}
        for name, frames in odd.items():
            report.warnings += further_frames.warnings_of(name, _files_of(catalog.sources[name], frames))
        inspection = _Inspection(catalog.narrowed(config), catalog, report)
        with _noting(report):
            rows = inspection.read(
                list(range(len(catalog))) if deep else _telling_rows(catalog, odd), progress
            )
        inspection.conclude(odd)
    return report, catalog, rows


def _try_a_batch(config: Config, catalog: Catalog, rows: list[int], report: Report) -> dict[str, SetSamples]:
    """Put these rows through the real transforms and batching. Gives a mix's sets."""
    sets: dict[str, SetSamples] = {}
    alone = config.model_copy(update={"shard": "none", "cache": "none"})
    batched = config.batch_size > 1 or (config.views and config.views.frames_per_batch)
    with _noting(report):
        with _logging_into(report.warnings):
            sets = Pipeline.from_config(alone, catalog).sampler.sets
        single = alone.model_copy(update={"window": None, "views": None, "epoch_samples": None})
        with _logging_into([]):
            pipe = Pipeline.from_config(single, catalog)
        with pipe:
            for together in [rows] if rows and batched else [[row] for row in rows]:
                pipe.fetch(together)
    return sets


@contextmanager
def _noting(report: Report) -> Iterator[None]:
    try:
        yield
    except Error as error:
        report.faults.append(Fault(error))


@contextmanager
def _logging_into(messages: list[str]) -> Iterator[None]:
    """Keeps what is logged off the terminal, since the report tells of it."""
    log = logging.getLogger("framepipe")

    def keep(record: logging.LogRecord) -> bool:
        messages.append(record.getMessage())
        return False

    log.addFilter(keep)
    try:
        yield
    finally:
        log.removeFilter(keep)


def _files_of(source: Source, frames: list[int]) -> list[str]:
    return [source.paths[file] for file in np.unique(source.locate(np.array(frames, np.int64))[0]).tolist()]


def _telling_rows(catalog: Catalog, odd: dict[str, list[int]]) -> list[int]:
    rows = set(spread(len(catalog), SPREAD_SAMPLES))
    for name, frames in catalog.frames.items():
        rows.update(np.flatnonzero(np.isin(frames, odd[name][:MAX_SUSPECTS])).tolist())
    return sorted(rows)


class _Inspection:
    """Fills in a report from the frames."""

    def __init__(self, config: Config, catalog: Catalog, report: Report) -> None:
        self._config, self._catalog, self._report = config, catalog, report
        self._depths = {
            name: DepthHealth(name, stream, (catalog.meanings or {})[name])
            for name, stream in config.streams.items()
            if stream.kind == "depth"
        }
        self._row_of_sizes: dict[tuple[tuple[int, int], ...], int] = {}
        """A sound sample for each combination of the streams' widths and heights."""
        self._examples: list[Batch] = []
        """The first few of those samples."""
        report.samples, report.sequences = len(catalog), len(catalog.sequence_names)
        report.streams = {name: StreamReport(int(each.first[-1])) for name, each in catalog.sources.items()}

    def read(self, rows: list[int], progress: Progress) -> list[int]:
        """Gives a sound row of each size."""
        config = frame_by_frame(self._config, transforms=(), on_error="skip", max_skipped=len(rows))
        with Pipeline.from_config(config, self._catalog) as pipe, _logging_into([]):
            self._report.device = str(pipe.device)
            for name, explanation in pipe.explain().items():
                self._report.streams[name].decoder = explanation.decoder
                self._report.streams[name].why = explanation.why
            with progress(len(rows)) as advance:
                for batch in pipe.batches(rows):
                    self._measure(batch)
                    advance(1)
            for skipped in pipe.stats()["skipped"]:
                self._blame(skipped["index"], skipped["error"])
        self._report.samples_read = len(rows)
        return list(self._row_of_sizes.values())[:_MAX_SIZES_TRIED]

    def conclude(self, odd: dict[str, list[int]]) -> None:
        report, row = self._report, next(iter(self._row_of_sizes.values()), 0)
        for name, stream in report.streams.items():
            stored = self._stored(name, row)
            if isinstance(stored, Stored):
                stream.format = str(stored)
                if name in self._depths and stream.sizes:
                    stream.depth = self._depths[name].summary()
                    report.warnings += self._depths[name].warnings(stored)
        for name in self._depths:
            report.warnings += self._bits_warnings(name, odd[name][:_MAX_HEADERS_TRIED])
        report.warnings += self._size_warnings()
        self._describe_cameras()

    def _measure(self, batch: Batch) -> None:
        row = int(batch.index[0])
        sizes = {name: (batch[name].shape[-1], batch[name].shape[-2]) for name in self._config.streams}
        if (
            self._row_of_sizes.setdefault(tuple(sizes.values()), row) == row
            and len(self._examples) < _MAX_SIZES_TRIED
        ):
            self._examples.append(batch)
        for name, (width, height) in sizes.items():
            counts = self._report.streams[name].sizes
            counts[f"{width}x{height}"] = counts.get(f"{width}x{height}", 0) + 1
        for name, health in self._depths.items():
            health.add(
                self._file(name, row), batch[name], batch["valid" if name == "depth" else f"{name}_valid"]
            )

    def _blame(self, row: int, message: str) -> None:
        """A pipeline tells of a sample's first fault alone, so its other streams are read again."""
        files = {
            name: self._file(name, row) for name, at in self._catalog.frames.items() if at[row] != ABSENT
        }
        named = max((file for file in files.values() if printable(file) in message), key=len, default=None)
        self._report.faults.append(Fault(DecodeError(message), named))
        for name, file in files.items():
            error = None if file == named else self._stored(name, row)
            if isinstance(error, DecodeError) and str(error) != message:
                self._report.faults.append(Fault(error, file))

    def _bits_warnings(self, name: str, frames: list[int]) -> Iterator[str]:
        """With a unit, the pipeline has refused the odd files."""
        source, stream = self._catalog.sources[name], self._config.streams[name]
        if not depth_bits.takes_codes_as_numbers(stream) or depth_bits.has_unit(stream):
            return
        kinds: dict[bool, int] = {}
        for frame in frames:
            with suppress(DecodeError):
                if (block := read_frame(source, frame, stream).block).pixels.any():
                    kinds.setdefault(depth_bits.is_shallow(block), frame)
        if len(kinds) > 1:
            yield depth_bits.mixed_warning(name, source.names(np.array([kinds[True]]))[0])

    def _size_warnings(self) -> Iterator[str]:
        for name, stream in self._report.streams.items():
            if len(stream.sizes) > 1 and self._config.batch_size == 1 and not self._config.transforms:
                yield (
                    f"{name} comes in {len(stream.sizes)} sizes: {some(list(stream.sizes))}\n"
                    "  A larger batch_size will need a transform that makes them equal, such as resize."
                )

    def _describe_cameras(self) -> None:
        report, catalog, batches = self._report, self._catalog, self._examples
        if catalog.pose_valid is not None:
            report.poses = int(catalog.pose_valid.sum())
        if batches and batches[0].intrinsics is not None:
            report.intrinsics = batches[0].intrinsics[0].tolist()
            if batches[0].distortion is not None:
                report.distortion = batches[0].distortion[0].tolist()
        elif catalog.intrinsics is not None and self._config.camera.intrinsics:
            report.intrinsics = catalog.intrinsics[0].tolist()
        report.warnings += registration_warnings(self._config, catalog, batches)
        report.warnings += centre_warnings(batches)

    def _file(self, name: str, row: int) -> str:
        return self._catalog.sources[name].names(self._catalog.frames[name][row : row + 1].clip(0))[0]

    def _stored(self, name: str, row: int) -> Stored | DecodeError:
        frame = max(int(self._catalog.frames[name][row]), 0)
        try:
            return read_frame(self._catalog.sources[name], frame, self._config.streams[name])
        except DecodeError as error:
            return error
