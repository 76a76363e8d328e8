"""A run's three steps: `started` and `finish` happen once, and `work` on any number of processes."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.batch import Batch
from framepipe.device.host import free_memory
from framepipe.device.transfer import wait
from framepipe.errors import DecodeError
from framepipe.loader.pipeline import Pipeline
from framepipe.process.chain import Chain
from framepipe.run.inputs import Inputs
from framepipe.run.merged import MergedFrames
from framepipe.run.samples import RunSamples
from framepipe.run.stamper import Stamper
from framepipe.run.start import start
from framepipe.run.targets import FileWork, JoinedWork, target_for
from framepipe.schedule.ranks import local_ranks
from framepipe.write.budget import WAITING
from framepipe.write.driver import Driver

Advance = Callable[[int], None]
"""Told how many more samples have been through the processors."""

_MOST_WAITING = 3 << 29
"""Bytes of frames before the encoders. Segments only overlap as far as their frames can wait."""


@dataclass
class Report:
    """What a run did, over all its processes."""

    samples: int = 0
    """Samples processed this time."""
    already_done: int = 0
    """Samples that an earlier run had finished."""
    seconds: float = 0.0
    device: str = ""
    shapes: dict[str, str] = field(default_factory=dict)
    """The type and shape of each stream and processor's result, in the first batch."""
    decoders: dict[str, dict[str, int]] = field(default_factory=dict)
    """Frames by stream and decoder."""
    skipped: list[dict[str, Any]] = field(default_factory=list)
    outputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each output's `path`, and its number of `files`."""

    def add(self, other: "Report") -> None:
        self.samples += other.samples
        self.device, self.shapes = self.device or other.device, self.shapes or other.shapes
        self.skipped += other.skipped
        for stream, counts in other.decoders.items():
            self.decoders[stream] = dict(Counter(self.decoders.get(stream)) + Counter(counts))


class Job:
    """Pickles, as long as it has not worked."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.name = pipeline, uuid.uuid4().hex
        self.samples = RunSamples(pipeline)
        self._targets = [target_for(key, each, self.samples) for key, each in pipeline.config.output.items()]
        self._chain: Chain | None = None
        self._calibrated = False
        self._left_out: set[int] = set()

    def load(self) -> Chain:
        """Import and make the processors."""
        if self._chain is None:
            self._chain = Chain(self.pipeline.config, self.pipeline.device)
        return self._chain

    @contextmanager
    def started(self, *, resume: bool, overwrite: bool) -> Iterator[None]:
        """Have the outputs to this run alone, with their records ready. One process of a run does this."""
        with ExitStack() as locks:
            if self._targets:
                self._left_out = start(self._inputs, self._targets, locks, resume=resume, overwrite=overwrite)
            for target in self._targets:
                target.check()
            yield

    def pending(self, chunks: list[range]) -> list[int]:
        """How many samples of each chunk some output still lacks."""
        if not self._targets:
            return [len(chunk) for chunk in chunks]
        pending = np.any([target.pending(chunks) for target in self._targets], axis=0)
        return [int(pending[chunk.start : chunk.stop].sum()) for chunk in chunks]

    def work(self, chunks: list[range], advance: Advance) -> Report:
        """Process and write what is left of these chunks. If that fails, finished work stays."""
        self.load()
        config = self.pipeline.config
        if not self._targets:
            return self.consume(
                self._source.batches(index for chunk in chunks for index in chunk), None, advance
            )
        most = WAITING if config.writes_video else _MOST_WAITING
        spare = min(free_memory(torch.device("cpu")) // (10 * local_ranks()), most)
        limit = spare if config.memory_limit == "auto" else config.memory_limit
        with ExitStack() as journals, Driver(limit) as driver:
            works = [target.open(chunks, driver) for target in self._targets]
            for work in works:
                journals.callback(work.journal.close)
            pending = np.asarray(np.any([work.pending for work in works], axis=0))
            wanted = np.flatnonzero(self.samples.with_history(pending))
            if not len(wanted):
                return Report()
            with closing(_Outputs(works, wanted, self._inputs)) as outputs:
                report = self.consume(self._source.batches(wanted), outputs, advance)
                outputs.end()
            report.skipped = [each for each in report.skipped if pending[each["index"]]]
        for work in works:
            work.complete()
        return report

    def consume(self, batches: Iterable[Batch], outputs: "_Outputs | None", advance: Advance) -> Report:
        chain, report = self.load(), Report(device=str(self.pipeline.device))
        if not self._calibrated:
            chain.calibrate(lambda: self._calibration_samples(outputs))
            self._calibrated = True
        if outputs:
            outputs.begin()
        before = self.pipeline.stats()
        with closing(iter(batches)) as loop:  # type: ignore[type-var]
            for batch in loop:
                indices = batch.index.tolist()
                chain(batch)
                count = outputs.write(batch, indices) if outputs else len(indices)
                report.shapes = report.shapes or _shapes(batch)
                report.samples += count
                advance(count)
        wait(self.pipeline.device)
        stats = self.pipeline.stats()
        report.skipped = stats["skipped"][len(before["skipped"]) :]
        for stream, counts in stats["frames"].items():
            report.decoders[stream] = dict(Counter(counts) - Counter(before["frames"][stream]))
        return report

    def finish(self, report: Report, already_done: int) -> Report:
        """Join what is in segments, once every chunk is done, and complete the report."""
        report.already_done = already_done
        report.outputs = {
            each.key: {"path": each.output.path, "files": each.finish()} for each in self._targets
        }
        for index in sorted(self._left_out - {each["index"] for each in report.skipped}):
            [file] = self.samples.files(range(index, index + 1))
            error = f"'{file}' was skipped by the run that is resumed, and its files have not changed."
            report.skipped.append({"index": index, "file": file, "error": error})
        return report

    @cached_property
    def _source(self) -> Pipeline | MergedFrames:
        if self.samples.merge is None:
            return self.pipeline
        record = self._targets[0].record if self._targets else None
        return MergedFrames(self.pipeline, self.samples.merge, self.load().before_merge, record)

    @cached_property
    def _inputs(self) -> Inputs:
        return Inputs(self.pipeline, self.samples)

    def _calibration_samples(self, outputs: "_Outputs | None") -> Iterator[Batch]:
        if outputs:
            outputs.calibrated(self.samples.calibration)
        for index in self.samples.calibration.tolist():
            try:
                yield self._source.fetch([index])
            except DecodeError:
                # Raised now, since mending the file later would change the result in mid-run.
                if self.pipeline.config.on_error == "raise":
                    raise


class _Outputs:
    """Hands each batch to every output, after noting what it was made from and what was skipped before it."""

    def __init__(self, works: list[FileWork | JoinedWork], wanted: NDArray[np.int64], inputs: Inputs) -> None:
        self._works, self._ahead, self._inputs = works, wanted, inputs
        self._stamper: Stamper | None = None

    def calibrated(self, samples: NDArray[np.int64]) -> None:
        with closing(Stamper(self._inputs, samples)) as stamper:
            self._stamp(stamper, samples)
        for work in self._works:
            work.journal.calibrated()

    def begin(self) -> None:
        """Once any calibration is over."""
        self._stamper = Stamper(self._inputs, self._ahead)

    def write(self, batch: Batch, indices: list[int]) -> int:
        """Returns how many of its samples were pending, and not only the history of later ones."""
        self._pass(int(self._ahead.searchsorted(max(indices), "right")), indices)
        for work in self._works:
            work.write(batch, indices)
        return sum(any(work.pending[index] for work in self._works) for index in indices)

    def end(self) -> None:
        self._pass(len(self._ahead), [])

    def close(self) -> None:
        if self._stamper:
            self._stamper.close()

    def _pass(self, count: int, delivered: list[int]) -> None:
        assert self._stamper
        passed, self._ahead = self._ahead[:count], self._ahead[count:]
        self._stamp(self._stamper, passed)
        if count > len(delivered):
            for work in self._works:
                work.skip(np.setdiff1d(passed, delivered))

    def _stamp(self, stamper: Stamper, samples: NDArray[np.int64]) -> None:
        stamps = stamper.up_to(samples.item(-1)) if len(samples) else {}
        for work in self._works:
            work.journal.stamped(stamps)


def _shapes(batch: Batch) -> dict[str, str]:
    values = {name: batch[name] for name in ("img", "depth", *batch.extra) if not name.endswith("_valid")}
    return {
        name: f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
        for name, value in values.items()
        if isinstance(value, Tensor)
    }
