"""A run's three steps: `start` and `finish` happen once, and `work` on any number of processes."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from framepipe.batch import Batch
from framepipe.config.output import VIDEO_SUFFIXES
from framepipe.device.host import free_memory, usable_cores
from framepipe.device.transfer import wait
from framepipe.errors import DecodeError, OutputError
from framepipe.loader.pipeline import Pipeline
from framepipe.process.chain import Chain
from framepipe.run.description import describe, differences
from framepipe.run.samples import Samples
from framepipe.run.targets import FileWork, JoinedWork, target_for
from framepipe.schedule.ranks import local_ranks
from framepipe.write.background import Background
from framepipe.write.budget import WAITING
from framepipe.write.names import Guard

Advance = Callable[[int], None]
"""Told how many more samples have been through the processors."""

_MOST_WAITING = 3 << 29
"""Bytes of frames before the encoders. Segments only overlap as far as their frames can wait."""
_CALIBRATION_SAMPLES = 8
_BOTH_WAYS = "Give --resume to finish the run that wrote it, or --overwrite to start again."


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
        self.samples = Samples(pipeline)
        self._targets = [target_for(key, each, self.samples) for key, each in pipeline.config.output.items()]
        self._chain: Chain | None = None
        self._calibrated = False

    def load(self) -> Chain:
        """Import and make the processors."""
        if self._chain is None:
            self._chain = Chain(self.pipeline.config, self.pipeline.device)
        return self._chain

    def start(self, *, resume: bool, overwrite: bool) -> None:
        """Refuse what would lose something. Nothing is written until every output has passed."""
        if not self._targets:
            return
        guard, description, fresh = Guard(self.pipeline), describe(self.pipeline), []
        for target in self._targets:
            existing = [path for path, file in target.claims() if guard.claim(path, target.key, file)]
            if overwrite or not (existing or target.record.has_segments()):
                fresh.append(target)
                continue
            pattern = self.pipeline.config.output[target.key].path
            more = f", with {len(existing) - 1} more files" if len(existing) > 1 else ""
            found = f"{existing[0]!r} exists already{more}" if existing else f"{pattern!r} is partly written"
            if not resume:
                raise OutputError(f"{found}.", _BOTH_WAYS)
            if (before := target.record.read()) is None:
                raise OutputError(
                    f"{found}, but there is no record of a run to --resume.",
                    "Give --overwrite to replace it.",
                )
            if changes := list(differences(before, description)):
                raise OutputError(
                    f"The pipeline has changed since it began to write {pattern!r}.",
                    *changes[:8],
                    "Change it back to --resume, or give --overwrite to start again.",
                )
        for target in fresh:
            target.record.start(description)
        for target in self._targets:
            target.check()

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
                self.pipeline.batches(index for chunk in chunks for index in chunk), [], advance
            )
        most = (
            WAITING
            if any(each.suffix in VIDEO_SUFFIXES for each in config.output.values())
            else _MOST_WAITING
        )
        spare = min(free_memory(torch.device("cpu")) // (10 * local_ranks()), most)
        background = Background(spare if config.memory_limit == "auto" else config.memory_limit)
        threads = max(usable_cores() // local_ranks(), 1)
        works = [target.open(chunks, background, threads) for target in self._targets]
        wanted = np.flatnonzero(np.any([work.pending for work in works], axis=0))
        if not len(wanted):
            return Report()
        with ExitStack() as stack:
            for work in works:
                stack.callback(work.clean_up)
            try:
                report = self.consume(self.pipeline.batches(wanted), works, advance)
                for work in works:
                    work.end()
            except KeyboardInterrupt:
                background.cancel()
                raise
            finally:
                background.drain()
        background.raise_failure()
        for work in works:
            work.complete()
        return report

    def consume(
        self, batches: Iterable[Batch], works: list[FileWork | JoinedWork], advance: Advance
    ) -> Report:
        chain, report = self.load(), Report(device=str(self.pipeline.device))
        if not self._calibrated:
            chain.calibrate(self._calibration_samples)
            self._calibrated = True
        before = self.pipeline.stats()
        with closing(iter(batches)) as loop:  # type: ignore[type-var]
            for batch in loop:
                indices = batch.index.tolist()
                chain(batch)
                for work in works:
                    work.write(batch, indices)
                report.shapes = report.shapes or _shapes(batch)
                report.samples += len(indices)
                advance(len(indices))
        wait(self.pipeline.device)
        stats = self.pipeline.stats()
        report.skipped = stats["skipped"][len(before["skipped"]) :]
        for stream, counts in stats["frames"].items():
            report.decoders[stream] = dict(Counter(counts) - Counter(before["frames"][stream]))
        return report

    def finish(self) -> dict[str, dict[str, Any]]:
        """Join what is in segments, once every chunk is done."""
        outputs = self.pipeline.config.output
        return {each.key: {"path": outputs[each.key].path, "files": each.finish()} for each in self._targets}

    def _calibration_samples(self) -> Iterator[Batch]:
        """The same few samples, one at a time, on every process and at every resume."""
        spread = np.linspace(0, self.samples.count - 1, _CALIBRATION_SAMPLES).round().astype(int)
        for index in dict.fromkeys(spread.tolist()):
            try:
                yield self.pipeline.fetch([index])
            except DecodeError:
                # Raised now, since mending the file later would change the result in mid-run.
                if self.pipeline.config.on_error == "raise":
                    raise


def _shapes(batch: Batch) -> dict[str, str]:
    values = {name: batch[name] for name in ("img", "depth", *batch.extra) if not name.endswith("_valid")}
    return {
        name: f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
        for name, value in values.items()
        if isinstance(value, Tensor)
    }
