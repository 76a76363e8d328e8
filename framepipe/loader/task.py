"""A group of frames on its way from bytes to the device."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from framepipe.catalog.fingerprint import changed
from framepipe.catalog.source import Media
from framepipe.convert.unpack import unpack
from framepipe.decode.block import Block, Run, join_runs
from framepipe.decode.protocol import UNUSED, Decoder, Request
from framepipe.device.transfer import adopt, host_empty, side_stream, upload_shared
from framepipe.errors import DecodeError
from framepipe.loader.frames import Frames
from framepipe.loader.pool import PriorityPool
from framepipe.loader.resources import Resources
from framepipe.loader.span import Span

_CACHED_GROUP = 16


class DecodeTask:
    """Neighbouring slots of a span. When it is done, each is complete on the device or has its error."""

    def __init__(
        self,
        resources: Resources,
        pool: PriorityPool,
        span: Span,
        slots: range,
        on_done: Callable[["DecodeTask"], None],
    ) -> None:
        self._resources, self._pool, self._on_done = resources, pool, on_done
        self.span, self.slots = span, slots
        self._part = span.input.part_at(span.files[slots.start])
        self.position = min(span.first_use[slots.start : slots.stop])
        """Of the first sample that needs it."""
        self.until = max(span.last_use[slots.start : slots.stop]) + 1
        self.reserved = self.held = 0
        """The bytes that it was charged, and those that its frames turned out to hold."""
        self.failure: BaseException | None = None
        """What ended the whole task."""
        self._waiting: list[tuple[str, int, Callable[[], None]]] = []
        self._storages: dict[int, int] = {}
        """The bytes at each address that its blocks keep."""
        self._unfinished = 1
        self._lock = threading.Lock()

    def decode(self, request: Request, slots: Sequence[int], decoders: list[Decoder], lanes: int) -> None:
        """Add work for `start`: each decoder in turn gets what the one before declined."""
        self._waiting.append((decoders[0].name, lanes, partial(self._decode, request, slots, decoders)))

    def restore(self, slots: Sequence[int]) -> None:
        """Add frames that the cache has."""
        resources, span = self._resources, self.span
        assert resources.cache
        resources.stats.count(span.input.streams, "cache", len(slots))
        frames = [span.frames[slot] for slot in slots]
        for name, target in span.decoded.items():
            kept = resources.cache.frames[name]
            if resources.cache.home == resources.device:
                for slot, frame in zip(slots, frames, strict=True):
                    target.blocks[slot], target.rows[slot] = kept.blocks[frame], kept.rows[frame]
                continue
            for at in range(0, len(slots), _CACHED_GROUP):
                forms = kept.runs_by_form(frames[at : at + _CACHED_GROUP])
                upload = partial(self._upload, forms, target, slots[at : at + _CACHED_GROUP])
                self._waiting.append(("cache", resources.threads, upload))

    def start(self) -> None:
        while self._waiting:
            self._submit(*self._waiting.pop(0))
        self._part_done()

    def discard(self) -> None:
        self._waiting, self.failure = [], None

    def _decode(self, request: Request, slots: Sequence[int], decoders: list[Decoder]) -> None:
        """The way of every frame: decode, upload, unpack; and the next decoder for what was declined."""
        resources, (decoder, *later), started = self._resources, decoders, time.perf_counter()
        with ExitStack() as stack:
            if decoder.on_gpu:
                stack.enter_context(side_stream(resources.device))
            decoded = decoder.decode(request)
            listed = self.span.input.source.stacks.get(request.paths[0])
            if listed and not listed.matches():  # asked afterwards, so that no swap falls in between
                decoded.errors |= dict.fromkeys(range(len(slots)), changed(request.paths[0]))
            if not decoder.on_gpu:  # only now, so that many host threads share a few streams
                stack.enter_context(side_stream(resources.device))
            declined, errors = decoded.declined, decoded.errors
            failed = {UNUSED, *errors, *declined}
            for block, rows in decoded.blocks:
                if len(rows) == len(slots) and failed.isdisjoint(rows):
                    self._unpack(_uploaded(block, resources.device), range(len(rows)), slots)
                elif used := [at for at, row in enumerate(rows) if row not in failed]:
                    self._unpack(_uploaded(block, resources.device), used, [slots[rows[at]] for at in used])
        if later and request.media != Media.VIDEO:
            # The host words the verdict, so that it reads the same whoever met the file first.
            declined, errors = declined | dict.fromkeys(errors, "looks damaged"), {}
        resources.stats.spend(decoder.name, time.perf_counter() - started)
        resources.stats.count(
            self.span.input.streams, decoder.name, len(slots) + 1 - len(failed), declined.values()
        )
        self.span.errors |= {slots[row]: error for row, error in errors.items()}
        if declined and later:
            left = sorted(declined)
            self._pass_on(request.take(left), [slots[row] for row in left], later)
            return
        for row, reason in declined.items():
            fault = f"{decoder.name} cannot decode '{self.span.name(slots[row])}': {reason}."
            self.span.errors[slots[row]] = DecodeError(
                fault, "To let another decoder take it, set decoder: auto"
            )

    def _pass_on(self, request: Request, slots: Sequence[int], decoders: list[Decoder]) -> None:
        capacity = decoders[0].capacity(request.video)
        size = (
            len(slots)
            if request.media >= Media.STACK
            else min(capacity.group, -(-len(slots) // capacity.lanes))
        )
        for at in range(0, len(slots), size):
            rows = range(at, min(at + size, len(slots)))
            work = partial(self._decode, request.take(rows), slots[at : rows.stop], decoders)
            self._submit(decoders[0].name, capacity.lanes, work)

    def _unpack(self, block: Block, rows: Sequence[int], slots: Sequence[int]) -> None:
        span, views = self.span, []
        for name, stream in self._part.streams.items():
            view, faults = unpack(block, stream)
            if bits := self._resources.depth_bits.get((self._part, name)):
                faults = bits.faults(block, view) | faults
            if faults:
                slot_of = dict(zip(rows, slots, strict=True))
                for row in faults.keys() & slot_of.keys():
                    slot = slot_of.pop(row)
                    span.errors[slot] = DecodeError(
                        f"'{span.name(slot)}' cannot serve as {name}: {faults[row]}"
                    )
                rows, slots = list(slot_of), list(slot_of.values())
            span.decoded[name].put(slots, view, rows)
            views.append(view)
        self._hold(views)
        if (cache := self._resources.cache) and rows:
            cache.offer(span.input, [span.frames[slot] for slot in slots], rows, views)

    def _upload(self, forms: list[list[Run]], target: Frames, slots: Sequence[int]) -> None:
        started, device = time.perf_counter(), self._resources.device
        with side_stream(device):
            for runs in forms:
                block = _uploaded(join_runs(runs, partial(_concatenate_pinned, device)), device)
                count = len(block.pixels)
                target.put(slots[:count], block, range(count))
                slots = slots[count:]
                self._hold([block])
        self._resources.stats.spend("cache", time.perf_counter() - started)

    def _hold(self, blocks: list[Block]) -> None:
        """A view keeps all of its storage alive, and several blocks may share one."""
        storages = [block.pixels.untyped_storage() for block in blocks]
        with self._lock:
            for each in storages:
                address, size = each.data_ptr(), each.nbytes()
                self.held += size - self._storages.get(address, 0)
                self._storages[address] = size

    def _submit(self, name: str, lanes: int, work: Callable[[], None]) -> None:
        with self._lock:
            self._unfinished += 1
        try:
            self._pool.submit(name, lanes, self.position, partial(self._run, [work]))
        except RuntimeError as error:  # no thread could be started
            self.failure = error
            self._part_done()

    def _run(self, work: list[Callable[[], None]]) -> None:
        """Keeps any failure for the consumer. The work is in a list, so that its files can go first."""
        try:
            adopt(self._resources.device)
            work.pop()()
        except torch.cuda.OutOfMemoryError as error:
            self.failure = self._resources.out_of_memory(error)
        except BaseException as error:
            self.failure = error
        self._part_done()

    def _part_done(self) -> None:
        with self._lock:
            self._unfinished -= 1
            done = not self._unfinished
        if done:
            self._on_done(self)


def _uploaded(block: Block, device: torch.device) -> Block:
    tensors = {name: getattr(block, name) for name in ("pixels", "chroma", "value_range")}
    moved = {
        name: upload_shared(each, device)
        for name, each in tensors.items()
        if each is not None and each.device != device
    }
    return replace(block, **moved) if moved else block  # type: ignore[arg-type]


def _concatenate_pinned(device: torch.device, parts: list[torch.Tensor]) -> torch.Tensor:
    staged = host_empty((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype, device)
    # NumPy copies on this thread alone, where torch would start a team of threads for each worker.
    np.concatenate([part.numpy() for part in parts], out=staged.numpy())
    return staged
