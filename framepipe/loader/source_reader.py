"""One input's thread: it reads files in the order of their use, and starts tasks as memory allows."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from framepipe import storage
from framepipe.catalog.source import Media
from framepipe.catalog.video.index import VideoIndex
from framepipe.decode import sizes
from framepipe.decode.protocol import Decoder, Request
from framepipe.device.transfer import host_bytes
from framepipe.loader.budget import MemoryBudget, costs
from framepipe.loader.decode_order import ascending_sections, decode_order, pool_sections
from framepipe.loader.frames import Frames
from framepipe.loader.inputs import Input
from framepipe.loader.pool import PriorityPool
from framepipe.loader.progress import Progress
from framepipe.loader.resources import Resources
from framepipe.loader.task import DecodeTask, Span
from framepipe.schedule.plan import Plan
from framepipe.schedule.schedule import Schedule
from framepipe.storage.encoded import Encoded, parts_within

_SPAN_USES = 1 << 16  # are put in order at a time, so that a long epoch starts as soon as a short one
_LEAST_FILES = 64  # in one read, where memory allows
_MOST_READ_BYTES = 128 << 20
_MOST_READ_THREADS = 8
_FEW_A_THREAD = 4


@dataclass
class _Read:
    """Neighbouring slots whose sizes are known, and whose still files are in memory."""

    slots: NDArray[np.int64]
    frame_bytes: NDArray[np.int64]
    cached: NDArray[np.bool_]
    encoded: Encoded | None = None
    """The files of the slots that are not cached."""


class SourceReader:
    """A `lone` reader serves `fetch`, for which it seldom pays to start a GPU decoder."""

    def __init__(
        self,
        resources: Resources,
        pool: PriorityPool,
        budget: MemoryBudget,
        progress: Progress,
        input: Input,
        lone: bool,
    ) -> None:
        self._resources, self._pool, self._budget, self._progress = resources, pool, budget, progress
        self._input, self._source, self._lone = input, input.source, lone
        self._clip_bytes = (-1, 0)

    def run(self, schedule: Schedule, plan: Plan) -> None:
        first_batch = int(plan.ends[0])
        for span, least in self._spans(schedule, plan):
            self._progress.add_span(span)
            # The consumer has nothing to do until it has its first batch.
            urgent = int(span.order.due.searchsorted(first_batch - span.start))
            at = 0
            while at < len(span.order.frames):
                at = self._advance(span, at, least, max(urgent - at, 0))

    def _spans(self, schedule: Schedule, plan: Plan) -> Iterator[tuple[Span, int]]:
        """Each with the number of frames that two of its batches, or pools, take."""
        window, batch = self._resources.config.window, 0
        length = window.length if window else 1
        while batch < len(plan.ends):
            start = int(plan.ends[batch - 1]) if batch else 0
            last = max(int(plan.ends.searchsorted(start + _SPAN_USES // length, "right")), batch + 1)
            ends, stop, batch = plan.ends[batch:last] - start, int(plan.ends[last - 1]), last
            uses = self._input.frames[schedule.rows(plan.samples[start:stop])[0]]
            if not self._input.frame_bytes:
                self._read(uses[0, :1], np.arange(1), 0)
            if plan.pool_size:
                fresh = min(length, window.stride) if window else 1
                most = max(self._budget.frames_within_half(self._input) // fresh, int(ends[0]))
                sections = pool_sections(plan.positions[start:stop] // plan.pool_size, most)
                together = min(most, plan.pool_size) * fresh
            else:
                sections, together = ascending_sections(uses[:, 0], ends), int(ends[0]) * length
            order = decode_order(uses, sections, by_frame=max(self._input.media) >= Media.STACK)
            frames = {name: Frames.empty(len(order.frames)) for name in self._input.streams}
            yield Span(self._input, start, stop, order, frames), 2 * together

    def _advance(self, span: Span, at: int, least: int, urgent: int) -> int:
        """Read from slot `at` on, and start the tasks for what was read. Gives the next slot."""
        first = self._input.request(span.order.frames[at : at + 1])
        wanted = "cpu" if self._sooner_on_host(first.media, urgent) else self._input.decoder
        decoder = self._resources.decoders.chain(wanted, first.media)[0]
        full, run = decoder.capacity(first.video), _keyframe_interval(first.video)
        allot = partial(self._budget.allot, self._input, decoder.name, full, least, run)
        capacity, task_bytes = allot()
        count, shared_out = capacity.group, urgent and not decoder.on_gpu and first.media < Media.STACK
        if not decoder.on_gpu:
            count *= min(-(-_LEAST_FILES // count), capacity.lanes)
        frames = span.order.frames[at : at + (urgent if shared_out else count)]
        read = self._read(
            frames,
            np.arange(at, at + len(frames)),
            min(task_bytes * -(-count // capacity.group), _MOST_READ_BYTES),
        )

        capacity, task_bytes = allot()  # the frames may have grown
        group = min(capacity.group, -(-urgent // capacity.lanes)) if shared_out else capacity.group
        file_bytes = np.zeros(len(read.slots), np.int64)
        file_bytes[~read.cached] = read.encoded.sizes if read.encoded else 0
        charges = costs(read.frame_bytes, capacity, file_bytes)
        task_bytes = max(task_bytes, group)
        for part in parts_within(np.maximum(charges, task_bytes // group), task_bytes):
            slots = slice(at + part.start, at + part.stop)
            task = DecodeTask(self._resources, self._pool, span, slots, self._progress.finish)
            task.reserved = int(charges[part].sum())
            self._budget.reserve(self._input, task.reserved, span.start + int(span.order.due[slots.start]))
            self._assign(task, read, part, partial(self._decoders, wanted), capacity.lanes)
            in_turn = (first.paths[0], _keyframe(first)) if first.media >= Media.STACK else None
            self._progress.start(task, span.start + int(span.order.due[slots.stop]), in_turn)
        return at + len(read.slots)

    def _read(self, frames: NDArray[np.int64], slots: NDArray[np.int64], limit: int) -> _Read:
        """The leading frames that are still files of up to `limit` bytes, or that follow one keyframe."""
        source, resources, encoded = self._source, self._resources, None
        files, numbers = source.locate(frames)
        in_clip = source.media[files] >= int(Media.STACK)
        count = (
            self._same_keyframe(frames, int(files[0]), int(numbers[0])) if in_clip[0] else _leading(~in_clip)
        )
        kept = (
            resources.cache.sizes[self._input][frames[:count]]
            if resources.cache
            else np.zeros(count, np.int64)
        )
        frame_bytes, absent = kept.copy(), (kept == 0).nonzero()[0]
        if len(absent) and in_clip[0]:
            frame_bytes[absent] = self._bytes_of_clip(int(files[0]))
        elif len(absent):
            paths = [source.paths[file] for file in files[absent].tolist()]
            allocate = partial(host_bytes, device=resources.device)
            encoded = next(
                storage.read_files(paths, allocate, limit, min(resources.threads, _MOST_READ_THREADS))
            )
            frame_bytes[absent[: len(encoded)]] = sizes.of_files(encoded, self._input.stream)
            count = int(absent[len(encoded)]) if len(encoded) < len(absent) else count
        self._input.frame_bytes = int(frame_bytes[:count].max()) or self._input.frame_bytes
        return _Read(slots[:count], frame_bytes[:count], kept[:count] > 0, encoded)

    def _assign(
        self,
        task: DecodeTask,
        read: _Read,
        part: slice,
        decoders: Callable[[Request], list[Decoder]],
        lanes: int,
    ) -> None:
        """Give the task its work: the cached frames, and a request for each kind of file."""
        slots, cached = read.slots[part], read.cached[part]
        if cached.any():
            task.restore(slots[cached])
            slots = slots[~cached]
        frames, before = task.span.order.frames[slots], part.start - int(read.cached[: part.start].sum())
        kinds = self._source.media[self._source.locate(frames)[0]]
        for kind in self._input.media:
            if len(rows := (kinds == int(kind)).nonzero()[0]):
                request = self._input.request(frames[rows], read.encoded and read.encoded.take(before + rows))
                chain = decoders(request)
                own_lanes = lanes if request.video else chain[0].capacity(None).lanes
                task.decode(request, slots[rows], chain, own_lanes)

    def _decoders(self, wanted: str, request: Request) -> list[Decoder]:
        chain = self._resources.decoders.chain(wanted, request.media)
        return chain[1:] if self._lone and len(chain) > 1 and not chain[0].pays(request) else chain

    def _sooner_on_host(self, media: Media, urgent: int) -> bool:
        """A few frames come from the host before kernels have loaded. Not JPEG, whose pixels would differ."""
        exact = self._input.decoder == "auto" and not {Media.JPEG, Media.VIDEO} & {*self._input.media}
        few = 0 < urgent <= _FEW_A_THREAD * self._resources.threads
        return exact and few and (self._lone or not self._resources.decoders.has_opened_gpu(media))

    def _same_keyframe(self, frames: NDArray[np.int64], file: int, number: int) -> int:
        """How many of the leading frames ascend within the first one's clip, and follow its keyframe."""
        first, video = self._source.first, self._source.videos.get(file)
        end = (
            first[file] + bisect_right(video.keyframe_of, video.keyframe_of[number], number)
            if video
            else first[file + 1]
        )
        return _leading((frames < end) & (np.diff(frames, prepend=-1) > 0))

    def _bytes_of_clip(self, file: int) -> int:
        if self._clip_bytes[0] != file:
            streams = list(self._input.streams.values())
            self._clip_bytes = (
                file,
                sizes.of_clip(self._source.paths[file], self._source.videos.get(file), streams),
            )
        return self._clip_bytes[1]


def _leading(flags: NDArray[np.bool_]) -> int:
    return len(flags) if flags.all() else int(flags.argmin())


def _keyframe(request: Request) -> int:
    return int(request.video.keyframe_of[request.numbers[0]]) if request.video else 0


def _keyframe_interval(video: VideoIndex | None) -> int:
    if video is None:
        return 0
    keyframe = video.keyframe_of[len(video) // 2]
    return int(bisect_right(video.keyframe_of, keyframe) - keyframe)
