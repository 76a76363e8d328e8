"""One pass over a plan: its batches in order, and a clean end however it stops."""

import atexit
import itertools
import logging
import os
import threading
import time
import weakref
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from framepipe.batch import Batch
from framepipe.errors import DecodeError, Error
from framepipe.loader.read_ahead import ReadAhead
from framepipe.loader.resources import Resources
from framepipe.loader.samples import Samples
from framepipe.schedule.plan import Plan, deal_samples
from framepipe.schedule.ranks import Rank
from framepipe.schedule.schedule import Schedule

_PATIENCE_S = 2.0
_LOOKED_UP = 1024  # samples at a time

_log = logging.getLogger("framepipe")
_running: "weakref.WeakSet[Epoch]" = weakref.WeakSet()


class Epoch:
    """A context manager that gives a plan's batches. A `lone` one serves `fetch`, and skips nothing."""

    def __init__(self, resources: Resources, schedule: Schedule, plan: Plan, lone: bool = False) -> None:
        self.resources, self._schedule, self._plan = resources, schedule, plan
        self._skips = resources.config.on_error == "skip" and not lone
        self._ahead = ReadAhead(resources, schedule, plan, lone)
        self._batches = itertools.pairwise(itertools.chain([0], plan.ends.data))
        self._reached = iter(plan.reached.data)
        self._known: Samples | None = None
        self._known_from = 0
        self._causes: set[str] = set()
        self._complete = not len(plan.ends)
        self._open = False
        self._in_use = threading.RLock()
        """Keeps another thread's `close` from freeing the frames of a batch in the making."""
        self._consumer: int | None = None
        """The thread that is making a batch."""

    def __enter__(self) -> "Epoch":
        self.resources.loop_started()
        self._open = True
        _running.add(self)
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        # The garbage collector ends a dropped loop on any thread, which may hold a lock that ours need.
        self.close(_PATIENCE_S if kind is GeneratorExit else None)

    def next_batch(self) -> Batch | None:
        """The plan's next batch; None if all of it was skipped."""
        start, stop = next(self._batches)
        with self._in_use:
            try:
                self._consumer = threading.get_ident()
                samples, views = self._wait_for(start, stop), self._plan.views
                if samples and views is not None:
                    samples = samples.first_views(views.item(self._plan.ends.searchsorted(stop)))
                batch = self._collate(samples, next(self._reached))
                self._ahead.release(stop)
            finally:
                self._consumer = None
        self._complete = stop == len(self._plan.samples)
        return batch

    def close(self, patience_s: float | None = None) -> None:
        """Stop the threads. If they outlast the patience, a new thread waits for them and tidies up."""
        if self.resources.pid != os.getpid() or not self._open:  # a fork has none of the threads
            return
        # A signal's handler runs in the middle of a batch, perhaps under a lock that the threads need.
        interrupts = self._consumer == threading.get_ident()
        if (
            self._ahead.runs_on_this_thread()
            or not self._ahead.stop(0 if interrupts else patience_s)
            or interrupts
            or not self._in_use.acquire(timeout=patience_s or -1)
        ):
            threading.Thread(target=self.close, name="framepipe-close").start()
            return
        try:
            if self._open:
                self._open = False
                self._ahead.discard()
                _running.discard(self)
                self.resources.loop_ended(self._complete)
        finally:
            self._in_use.release()

    def _wait_for(self, start: int, stop: int) -> Samples | None:
        if self.resources.pid != os.getpid():
            raise Error("This loop was started before a fork.", "Start a new loop in this process.")
        resources = self.resources
        if not start:
            self._ahead.start()
        if self._known is None or stop > self._known_from + len(self._known.index):
            part, windowed = slice(start, max(stop, start + _LOOKED_UP)), bool(resources.config.sample_frames)
            self._known_from = start
            self._known = Samples.look_up(resources.catalog, self._schedule, self._plan, part, windowed)
        asked = time.perf_counter()
        frames, errors = self._ahead.take(start, stop)
        resources.stats.spend("wait", time.perf_counter() - asked)
        samples = self._known.cut(slice(start - self._known_from, stop - self._known_from), frames)
        return self._without(samples, errors) if errors else samples

    def _collate(self, samples: Samples | None, reached: int) -> Batch | None:
        try:
            return self.resources.collator(samples, self._plan.epoch, reached) if samples else None
        except torch.cuda.OutOfMemoryError as error:
            raise self.resources.out_of_memory(error) from error

    def _without(self, samples: Samples, errors: dict[int, DecodeError]) -> Samples | None:
        if not self._skips:
            raise errors[min(errors)]
        for sample, error in sorted(errors.items()):
            self._skip(int(samples.index[sample]), samples.rows[sample, :1], error)
        count = len(samples.index)
        sound = [sample for sample in range(count) if sample not in errors]
        if not self._plan.in_step:
            return samples.select(sound) if sound else None
        # Other ranks take this step with a full batch, so fillers take the place of what was skipped.
        if not sound:
            return self._stand_in(int(samples.index[0]), count)
        filled = samples.select((sound * count)[:count])
        filled.repeated[len(sound) :] = True
        return filled

    def _skip(self, index: int, row: Any, error: DecodeError) -> None:
        limit, catalog = self.resources.config.max_skipped, self.resources.catalog
        cause = error.cause or f"sample {index}"
        self._causes.add(cause)
        if len(self._causes) > limit:
            raise DecodeError(
                f"More than max_skipped ({limit}) samples of this epoch could not be read. The last:",
                *(line.strip() for line in str(error).splitlines()),
                "Find them all with `framepipe check --deep`, or raise max_skipped.",
            ) from error
        (file,) = catalog.sources["img"].names(catalog.frames["img"][row])
        self.resources.stats.skipped.append(
            {"index": index, "file": file, "error": str(error), "cause": cause}
        )
        _log.warning("Skipped sample %d: %s", index, str(error).splitlines()[0])

    def _stand_in(self, after: int, count: int) -> Samples:
        total = self._schedule.samples
        # Damage comes in runs, so the tries spread out.
        for distance in itertools.chain((1 << power for power in range(total.bit_length())), range(total)):
            plan = plan_of([(after + distance) % total], 1, self._plan.epoch)
            with Epoch(self.resources, self._schedule, plan, lone=True) as epoch:
                try:
                    found = epoch._wait_for(0, 1)
                except DecodeError:
                    continue
                assert found is not None  # a lone epoch skips nothing
                found.repeated[:] = True
                return found.select([0] * count)
        raise DecodeError("No sample at all can be read.", "See why with `framepipe check --deep`.")


def plan_of(samples: list[int], batch_size: int, epoch: int) -> Plan:
    """These samples, outside any epoch. Each gets the random draws that it has in an unshuffled one."""
    chosen = np.array(samples, np.int64)
    plan = deal_samples(epoch, chosen, 0, Rank(0, 1), size=batch_size, even=False, drop_last=False)
    return replace(plan, positions=chosen)


@atexit.register
def close_loops(resources: Resources | None = None, patience_s: float | None = None) -> None:
    """Stop one pipeline's loops, or all: a thread that still decodes would crash the interpreter's exit."""
    for epoch in list(_running):
        if resources in (None, epoch.resources):
            epoch.close(patience_s)
