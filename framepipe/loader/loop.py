"""One pass over a plan: its batches in order, and a clean end however it stops."""

import atexit
import gc
import itertools
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from framepipe.batch import Batch
from framepipe.decode.block import Frame
from framepipe.device.transfer import Backlog
from framepipe.errors import DecodeError, Error
from framepipe.loader.assemble import Samples
from framepipe.loader.job import out_of_memory
from framepipe.loader.pace import Pace
from framepipe.loader.read_ahead import ReadAhead
from framepipe.loader.workers import Workers
from framepipe.schedule.plan import Plan, deal_samples
from framepipe.schedule.ranks import Rank
from framepipe.schedule.schedule import Schedule

if TYPE_CHECKING:
    from framepipe.loader.engine import Engine

_log = logging.getLogger("framepipe")
_running: "weakref.WeakSet[Loop]" = weakref.WeakSet()


class _Collecting:
    """Notes the thread that the garbage collector is running on, which may be any, at any point."""

    thread: int | None = None

    def __call__(self, phase: str, info: object, this: Callable[[], int] = threading.get_ident) -> None:
        self.thread = this() if phase == "start" else None


_collecting = _Collecting()
gc.callbacks.append(_collecting)


class Loop:
    """A context manager that gives a plan's batches.

    A `lone` loop serves `fetch`: it skips nothing, and tells nothing about the consumer's pace.
    """

    def __init__(self, engine: "Engine", schedule: Schedule, plan: Plan, lone: bool = False) -> None:
        self.engine, self._schedule, self._plan = engine, schedule, plan
        self._skips = engine.config.on_error == "skip" and not lone
        self._pace = Pace(engine.threads) if lone else engine.pace
        self._workers = Workers()
        self._ahead = ReadAhead(engine, self._workers, schedule, plan, self._pace, lone)
        self._backlog = Backlog(engine.device, self._ahead.budget // 2)
        self._spans = itertools.pairwise([0, *plan.ends.tolist()])
        self._ready = 0.0
        self._skipped = 0
        self._complete = not len(plan.ends)
        self._open = False
        self._closing = threading.RLock()

    def __enter__(self) -> "Loop":
        self.engine.loop_started()
        self._open = True
        _running.add(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def next_batch(self) -> Batch | None:
        """The plan's next batch; None if all of it was skipped."""
        start, stop = next(self._spans)
        asked = time.perf_counter()
        if start:
            self._pace.consumed(stop - start, asked - self._ready)
        with self.engine.turns.take():
            samples = self._wait_for(start, stop)
            self._ready = time.perf_counter()
            self.engine.stats.spend("wait", self._ready - asked)
            batch = self._assemble(samples) if samples else None
        if not self._pace.rate:  # the first batch loads kernels and tables, which is not the consumer's doing
            self._ready = time.perf_counter()
        self._backlog.add((stop - start) * self._ahead.sample_bytes())
        self._complete = stop == len(self._plan.samples)
        return batch

    def close(self) -> None:
        if self.engine.pid != os.getpid() or not self._open:  # a fork has none of the threads
            return
        if _collecting.thread == threading.get_ident():  # it may hold a lock that a worker needs, or be one
            threading.Thread(target=self.close).start()
            return
        with self._closing:
            if self._open:
                self._workers.stop()
                for feed in self._ahead.feeds:
                    feed.discard()
                self._open = False
                _running.discard(self)
                self.engine.loop_ended(self._complete)

    def _wait_for(self, start: int, stop: int) -> Samples | None:
        ahead, plan = self._ahead, self._plan
        self._workers.check()
        if self.engine.pid != os.getpid():
            raise Error("This loop was started before a fork.", "Start a new loop in this process.")
        ahead.require(start, stop)
        rows, padded = self._schedule.rows(plan.samples[start:stop])
        frames: dict[str, list[Frame]] = {}
        errors: dict[int, DecodeError] = {}
        for feed in ahead.feeds:
            streams, faults = feed.take(feed.supply.frames[rows.ravel()].tolist())
            frames |= streams
            for use, error in faults.items():
                errors.setdefault(use // rows.shape[1], error)
        ahead.release(start, stop)
        part = slice(start, stop)
        samples = Samples(plan.samples[part], plan.positions[part], plan.repeated[part], rows, padded, frames)
        return self._without(samples, errors) if errors else samples

    def _assemble(self, samples: Samples) -> Batch:
        try:
            batch = self.engine.assembler(samples, self._plan.epoch, self._workers)
        except torch.cuda.OutOfMemoryError as error:
            raise out_of_memory(self.engine.config, error) from error
        self.engine.stats.batches += 1
        self.engine.stats.samples += len(samples.index)
        return batch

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
        limit, catalog = self.engine.config.max_skipped, self.engine.catalog
        if self._skipped >= limit:
            raise DecodeError(
                f"More than max_skipped ({limit}) samples of this epoch could not be read. The last:",
                *(line.strip() for line in str(error).splitlines()),
                "Find them all with `framepipe check --deep`, or raise max_skipped.",
            ) from error
        self._skipped += 1
        (file,) = catalog.sources["img"].names(catalog.frames["img"][row])
        self.engine.stats.skipped.append({"index": index, "file": file, "error": str(error)})
        _log.warning("Skipped sample %d: %s", index, str(error).splitlines()[0])

    def _stand_in(self, after: int, count: int) -> Samples:
        total = self._schedule.samples
        # Damage comes in runs, so the tries spread out.
        for distance in [*(1 << power for power in range(total.bit_length())), *range(total)]:
            plan = plan_of([(after + distance) % total], 1, self._plan.epoch)
            with Loop(self.engine, self._schedule, plan, lone=True) as loop:
                try:
                    found = loop._wait_for(0, 1)
                except DecodeError:
                    continue
            assert found is not None  # a lone loop skips nothing
            found.repeated[:] = True
            return found.select([0] * count)
        raise DecodeError("No sample at all can be read.", "See why with `framepipe check --deep`.")


def plan_of(samples: list[int], batch_size: int, epoch: int) -> Plan:
    """These samples, outside any epoch. Each gets the random draws that it has in an unshuffled one."""
    chosen = np.array(samples, np.int64)
    plan = deal_samples(epoch, chosen, 0, Rank(0, 1), size=batch_size, even=False, drop_last=False)
    return replace(plan, positions=chosen)


@atexit.register
def close_loops(engine: "Engine | None" = None) -> None:
    """Stop one engine's loops, or all: a thread that is still decoding would crash the interpreter's exit."""
    for loop in list(_running):
        if engine in (None, loop.engine):
            loop.close()
