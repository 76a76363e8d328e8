"""A few frames on their way from files to the device."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from framepipe.catalog.source import Media
from framepipe.config.schema import Config
from framepipe.convert.unpack import unpack
from framepipe.decode.block import Block, Frame
from framepipe.decode.protocol import Appetite, Declined, Decoder, Request
from framepipe.device.transfer import adopt, side_stream, upload_shared
from framepipe.errors import DecodeError, DeviceError
from framepipe.loader.gather import gather, joined
from framepipe.loader.shelf import Shelf
from framepipe.loader.supply import Supply

if TYPE_CHECKING:
    from framepipe.loader.engine import Engine
    from framepipe.loader.workers import Workers


@dataclass(frozen=True)
class Step:
    """A decoder, and how it is to be fed."""

    decoder: Decoder
    appetite: Appetite


class Job:
    """Frames of one supply. Once `done` is set, each is complete on the device, or has its error."""

    def __init__(
        self, engine: "Engine", workers: "Workers", supply: Supply, frames: list[int], start: int
    ) -> None:
        self._engine, self._workers, self._supply = engine, workers, supply
        self.frames = frames
        self.start = start
        """The position of the first sample that needs this job."""
        self.until = start
        """The position after the last one."""
        self.shelf = Shelf()
        self.errors: dict[int, DecodeError] = {}
        self.failure: BaseException | None = None
        """What ended the whole job."""
        self.done = threading.Event()
        self.frames_per_sample = 1
        self._follower: partial[None] | None = None
        self._lock = threading.Lock()

    def decode(self, request: Request, steps: list[Step], after: "Job | None") -> None:
        """Have each step in turn decode what the one before declined, once `after` is done."""
        begin = partial(self._submit, request, self.frames, steps)
        if after is None or not after._precede(begin):
            begin()

    def restore(self) -> None:
        """Take the frames from the cache."""
        self._engine.stats.count(self._supply.streams, "cache", len(self.frames))
        if self._engine.cache and self._engine.cache.home != self._engine.device:
            self._workers.submit(
                "cache", self._engine.threads, self.start, partial(self._guard, self._upload)
            )
        else:
            self.shelf = self._supply.shelf
            self.done.set()

    def discard(self) -> None:
        """Let go of the frames now. An error's traceback may hold the job for long."""
        self.shelf, self.errors, self.failure, self._follower = Shelf(), {}, None, None

    def _precede(self, follower: partial[None]) -> bool:
        with self._lock:
            if not self.done.is_set():
                self._follower = follower
            return self._follower is not None

    def _submit(self, request: Request, frames: list[int], steps: list[Step]) -> None:
        task = partial(self._guard, partial(self._step, request, frames, steps))
        self._workers.submit(steps[0].decoder.name, steps[0].appetite.lanes, self.start, task)

    def _guard(self, work: Callable[[], bool]) -> None:
        """Run `work`, which says whether it finished the job, and keep any failure for the consumer."""
        try:
            adopt(self._engine.device)
            if not work():
                return
        except torch.cuda.OutOfMemoryError as error:
            self.failure = out_of_memory(self._engine.config, error)
        except BaseException as error:
            self.failure = error
        with self._lock:
            self.done.set()
            follower, self._follower = self._follower, None
        if follower:
            follower()

    def _upload(self) -> bool:
        started, device = time.perf_counter(), self._engine.device
        with side_stream(device):
            for stream in self._supply.streams:
                numbers = iter(self.frames)
                for alike in gather(list(self._supply.shelf.get(stream, self.frames))):
                    block = joined(alike, device)
                    self.shelf.put(stream, block, {next(numbers): row for row in range(len(block.pixels))})
        self._engine.stats.spend("cache", time.perf_counter() - started)
        return True

    def _step(self, request: Request, frames: list[int], steps: list[Step]) -> bool:
        step, later = steps[0], steps[1:]
        passed_on: list[int] = []
        for at in range(0, len(frames), step.appetite.group):
            if self._workers.stopping:
                return False
            rows = range(at, min(at + step.appetite.group, len(frames)))
            with self._engine.turns.take() if step.decoder.takes_turns else nullcontext():
                left = self._decode(
                    step.decoder, _part(request, rows), frames[at : rows.stop], last=not later
                )
            passed_on += [at + row for row in left]
        if passed_on:
            self._submit(_part(request, passed_on), [frames[row] for row in passed_on], later)
        return not passed_on

    def _decode(self, decoder: Decoder, request: Request, frames: list[int], last: bool) -> list[int]:
        """Store each frame's result, and give the rows that are left for the next decoder."""
        engine, started, busy = self._engine, time.perf_counter(), time.thread_time()
        blocks: defaultdict[Block, dict[int, int]] = defaultdict(dict)
        left: dict[int, str] = {}
        with ExitStack() as stack:
            if decoder.on_gpu:
                stack.enter_context(side_stream(engine.device))
            outcomes = decoder.decode(request)
            if not decoder.on_gpu:  # only now, so that many host threads share a few streams
                stack.enter_context(side_stream(engine.device))
            for row, outcome in enumerate(outcomes):
                if isinstance(outcome, Frame):
                    blocks[outcome.block][frames[row]] = outcome.row
                elif isinstance(outcome, Declined):
                    left[row] = outcome.reason
                elif last or request.media == Media.VIDEO:
                    self.errors[frames[row]] = outcome
                else:  # the host words the verdict, so that it reads the same whoever met the file first
                    left[row] = "looks damaged"
            for block, rows in blocks.items():
                self._unpack(block, rows)
        seconds = time.perf_counter() - started
        engine.stats.spend(decoder.name, seconds)
        engine.stats.count(self._supply.streams, decoder.name, sum(map(len, blocks.values())), left.values())
        if not decoder.on_gpu and request.media != Media.VIDEO:
            samples = len(frames) / self.frames_per_sample
            busy = time.thread_time() - busy
            engine.pace.host_took(self._supply, seconds / samples, busy / samples, self.frames_per_sample)
        if not last:
            return list(left)
        for row, reason in left.items():
            remedy = "To let another decoder take it, set decoder: auto"
            fault = f"{decoder.name} cannot decode '{self._name(frames[row])}': {reason}."
            self.errors[frames[row]] = DecodeError(fault, remedy)
        return []

    def _unpack(self, block: Block, rows: dict[int, int]) -> None:
        engine, supply = self._engine, self._supply
        chroma = None if block.chroma is None else upload_shared(block.chroma, engine.device)
        block = replace(block, pixels=upload_shared(block.pixels, engine.device), chroma=chroma)
        views = []
        for name, stream in supply.streams.items():
            view, faults = unpack(block, stream)
            views.append(view)
            self.shelf.put(name, view, rows)
            if faults:
                for frame in [frame for frame, row in rows.items() if row in faults]:
                    fault = f"'{self._name(frame)}' cannot serve as {name}: {faults[rows.pop(frame)]}"
                    self.errors[frame] = DecodeError(fault)
        # A view keeps all of its block alive.
        held = max(block.nbytes, sum(view.nbytes for view in views))
        supply.frame_bytes = max(supply.frame_bytes, held // len(block.pixels))
        if engine.cache and rows:
            engine.cache.offer(supply, rows, views)

    def _name(self, frame: int) -> str:
        return self._supply.source.names(np.array([frame]))[0]


def out_of_memory(config: Config, error: BaseException) -> DeviceError:
    keys = "cache_limit, memory_limit" if config.cache == "device" else "memory_limit"
    refusal = DeviceError(
        "The GPU ran out of memory while loading frames.",
        f"Lower {keys} (memory_limit is {config.memory_limit}; try 500MB),",
        f"or batch_size (now {config.batch_size}).",
    )
    refusal.__cause__ = error
    return refusal


def _part(request: Request, rows: Sequence[int]) -> Request:
    if len(rows) == len(request.paths):
        return request
    return replace(
        request, paths=[request.paths[i] for i in rows], numbers=[request.numbers[i] for i in rows]
    )
