"""One input's thread: it reads files in the order of their use, and starts tasks as memory allows."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from framepipe import storage
from framepipe.catalog.catalog import ABSENT
from framepipe.catalog.source import Media
from framepipe.catalog.video.index import VideoIndex
from framepipe.decode import sizes
from framepipe.decode.protocol import Decoder, Request
from framepipe.device.transfer import host_bytes
from framepipe.loader.budget import Allowance, MemoryBudget
from framepipe.loader.inputs import Input
from framepipe.loader.pool import PriorityPool
from framepipe.loader.progress import Progress
from framepipe.loader.resources import Resources
from framepipe.loader.span import Span, ascending_sections, batch_sections, pool_sections
from framepipe.loader.task import DecodeTask
from framepipe.schedule.plan import Plan
from framepipe.schedule.schedule import Schedule
from framepipe.storage.encoded import Encoded

_SPAN_USES = 1 << 15  # are put in order at a time, so that a long epoch starts as soon as a short one
_LEAST_FILES = 64  # in one read, where memory allows
_MOST_READ_BYTES = 256 << 20
_MOST_READ_THREADS = 12
_FEW_A_THREAD = 4
_MIXED_FRAMES = 768  # are sorted into their sets at a time, so that a task has hundreds of one set


class _Read(NamedTuple):
    slots: range
    absent: Sequence[int]
    """Those that the cache lacks."""
    encoded: Encoded | None
    """Their files, if they are stills."""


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
        self._part = input
        """In a mix, the set that is being read."""
        self._cached = resources.cache.sizes[input] if resources.cache else {}
        self._allocate = partial(host_bytes, device=resources.device)
        self._threads = min(resources.threads - resources.threads // 4, _MOST_READ_THREADS)
        """For reading. The other cores are left to Python."""
        self._least_ahead = 0
        """The frames of two batches, or of two pools."""
        self._measured_clip, self._clip_frame_bytes = -1, 0

    def run(self, schedule: Schedule, plan: Plan) -> None:
        for span in self._spans(schedule, plan):
            self._progress.add_span(span)
            # The consumer has nothing to do until it has its first batch.
            at, urgent = 0, int(span.due[:-1].searchsorted(plan.ends[0]))
            while at < len(span.frames):
                at = self._advance(span, at, max(urgent - at, 0))

    def _spans(self, schedule: Schedule, plan: Plan) -> Iterator[Span]:
        config, batch = self._resources.config, 0
        length, fresh = config.sample_frames or 1, config.fresh_frames
        while batch < len(plan.ends):
            start = int(plan.ends[batch - 1]) if batch else 0
            last = max(int(plan.ends.searchsorted(start + _SPAN_USES // length, "right")), batch + 1)
            ends, stop, batch = plan.ends[batch:last] - start, int(plan.ends[last - 1]), last
            uses = self._input.frames[schedule.rows_in(plan, slice(start, stop))[0]]
            if self._input.sets:
                self._measure_sets(uses[:, 0])
            elif not self._input.frame_bytes:
                self._read(self._source.locate(uses[0, :1])[0].tolist(), 0)
            if self._input.sets:
                # A section falls due all at once, so one must fit beside the next and its scratch.
                most = min(self._budget.frames_within_half(self._input) // 2, _MIXED_FRAMES) // length
                sections = batch_sections(ends, most)
                self._least_ahead = max(3 * most // 2, 2 * int(ends[0])) * length
            elif plan.pool_size:
                most = max(self._budget.frames_within_half(self._input) // fresh, int(ends[0]))
                sections = pool_sections(plan.positions[start:stop] // plan.pool_size, most)
                self._least_ahead = 2 * min(most, plan.pool_size) * fresh
            else:
                # A view's next use may be far off, and it would be kept until then.
                sections = batch_sections(ends, 0) if config.views else ascending_sections(uses[:, 0], ends)
                self._least_ahead = 2 * int(ends[0]) * length
            yield Span(self._input, start, uses, sections)

    def _measure_sets(self, frames: NDArray[np.int64]) -> None:
        """Learn the size of the sets that these frames are of, and take the largest as the next guess."""
        input, files = self._input, self._source.locate(frames[frames != ABSENT])[0]
        _, firsts = np.unique(np.searchsorted(input.set_first, files, "right"), return_index=True)
        for file in files[firsts].tolist():
            if not input.part_at(file).frame_bytes:
                self._turn_to_set(file)
                self._read([file], 0)
        input.frame_bytes = max(part.frame_bytes for part in input.sets.values())

    def _turn_to_set(self, file: int) -> range:
        """Go by the keys and sizes of this file's set. Gives all its files."""
        input, self._part = self._input, self._input.part_at(file)
        input.frame_bytes, input.file_bytes = self._part.frame_bytes, self._part.file_bytes
        number = bisect_right(input.set_first, file)
        return range(*input.set_first[number - 1 : number + 1])

    def _advance(self, span: Span, at: int, urgent: int) -> int:
        """Read from slot `at` on, and start the tasks for what was read. Gives the next slot."""
        input, file = self._input, span.files[at]
        own_files = self._turn_to_set(file) if input.sets else None
        media, video = self._media(file), self._source.videos.get(file)
        wanted = "cpu" if urgent and self._sooner_on_host(urgent) else self._part.decoder
        decoder = self._resources.decoders.chain(wanted, media)[0]
        allowed, expected = self._allot(decoder, video), (input.frame_bytes, input.file_bytes)

        # The host's groups are small, so one read serves several; and every core takes some of a first batch.
        stills_on_host, count = not decoder.on_gpu and media < Media.STACK, allowed.group
        if stills_on_host:
            count = urgent or count * min(-(-_LEAST_FILES // count), allowed.lanes)
        if own_files:
            count = next(
                (n for n, each in enumerate(span.files[at : at + count]) if each not in own_files), count
            )
        # Files are charged only as their tasks start, and stay until the last of those ends.
        most = allowed.bytes // (8 if stills_on_host else 2)
        read = self._read_slots(span, range(at, self._end_of_kind(span, at, at + count)), most)
        if (self._part.frame_bytes, self._part.file_bytes) != expected:
            input.frame_bytes, input.file_bytes = self._part.frame_bytes, self._part.file_bytes
            allowed = self._allot(decoder, video)
        group = min(allowed.group, -(-count // allowed.lanes)) if urgent and stills_on_host else allowed.group

        # The frames of a video or stack come from one open decoder, so the tasks of a keyframe take turns.
        in_turn = media in (Media.STACK, Media.VIDEO)
        turn = (file, video and video.keyframe_of.item(span.numbers[at])) if in_turn else None
        for start in read.slots[::group]:
            slots = range(start, min(start + group, read.slots.stop))
            task = DecodeTask(self._resources, self._pool, span, slots, self._progress.finish)
            task.reserved = len(slots) * allowed.frame_cost
            self._budget.reserve(input, task.reserved, span.due.item(start))
            requests = list(self._requests(task, read))
            for request, own_slots in requests:
                chain = self._chain(wanted, request)
                lanes = allowed.lanes if chain[0] is decoder else chain[0].capacity(video).lanes
                task.decode(request, own_slots, chain, lanes)
            self._progress.start(task, span.due.item(slots.stop), turn if requests else None)
        return read.slots.stop

    def _allot(self, decoder: Decoder, video: VideoIndex | None) -> Allowance:
        in_order = not (self._lone or self._resources.config.shuffle)
        return self._budget.allot(self._input, decoder, video, self._least_ahead, in_order)

    def _read_slots(self, span: Span, slots: range, limit: int) -> _Read:
        """As many of these as have their files within `limit` bytes."""
        cached, input = self._cached, self._part
        absent = [slot for slot in slots if span.frames[slot] not in cached] if cached else slots
        limit, upcoming = min(limit, _MOST_READ_BYTES), self._upcoming(span, slots.stop)
        encoded = self._read(_pick(span.files, absent), limit, upcoming) if absent else None
        if encoded and len(encoded) < len(absent):
            slots, absent = range(slots.start, absent[len(encoded)]), absent[: len(encoded)]
        if len(absent) < len(slots):
            kept = max(cached.get(frame, 0) for frame in _pick(span.frames, slots))
            input.frame_bytes = max(kept, input.frame_bytes if absent else 0)
        return _Read(slots, absent, encoded)

    def _upcoming(self, span: Span, at: int) -> Iterator[str]:
        """The stills that the next read will want. Only a slow store looks at them."""
        for slot in range(at, self._end_of_kind(span, at - 1, at + storage.MOST_REQUESTS)):
            if span.frames[slot] not in self._cached:
                yield self._source.paths[span.files[slot]]

    def _read(self, files: Sequence[int], limit: int, upcoming: Iterable[str] = ()) -> Encoded | None:
        """The leading stills that fit `limit`; nothing of a clip. Notes the size of their largest frame."""
        input, paths, file = self._part, self._source.paths, files[0]
        if self._media(file) >= Media.STACK:
            if self._measured_clip != file:
                streams, self._measured_clip = list(input.streams.values()), file
                self._clip_frame_bytes = sizes.of_clip(paths[file], self._source.videos.get(file), streams)
            input.frame_bytes, input.file_bytes = self._clip_frame_bytes, 0
            return None
        names = [paths[file] for file in files]
        encoded = next(storage.read_files(names, self._allocate, limit, self._threads, upcoming))
        input.frame_bytes = sizes.of_largest(encoded, input.stream) or input.frame_bytes
        # Only a real change counts, so that groups keep one size, and their buffers serve again.
        if not 0.7 < len(encoded.data) / len(encoded) / (input.file_bytes or 1) < 1.3:
            input.file_bytes = len(encoded.data) // len(encoded)
        return encoded

    def _end_of_kind(self, span: Span, at: int, stop: int) -> int:
        """Where, up to `stop`, the stills from `at` on end; or the ascending frames after its keyframe."""
        stop, file = min(stop, len(span.frames)), span.files[at]
        if max(self._part.media) < Media.STACK:
            return stop
        if self._media(file) < Media.STACK:
            return next(
                (slot for slot in range(at, stop) if self._media(span.files[slot]) >= Media.STACK), stop
            )
        first, video, frames = self._source.first, self._source.videos.get(file), span.frames
        end = first.item(file + 1)
        if video:
            end = first.item(file) + bisect_right(video.keyframe_of, video.keyframe_of[span.numbers[at]])
        return next((slot for slot in range(at + 1, stop) if not frames[slot - 1] < frames[slot] < end), stop)

    def _requests(self, task: DecodeTask, read: _Read) -> Iterator[tuple[Request, Sequence[int]]]:
        """Give the task its cached frames. For the others, a request and its slots for each kind of file."""
        span, absent, paths = task.span, read.absent, self._source.paths
        rows = range(bisect_left(absent, task.slots.start), bisect_left(absent, task.slots.stop))
        if len(rows) < len(task.slots):
            task.restore(sorted({*task.slots} - {*_pick(absent, rows)}))
        for media in self._part.media:
            alike: Sequence[int] = rows
            if len(self._part.media) > 1:
                alike = [row for row in rows if self._media(span.files[absent[row]]) == media]
            if slots := _pick(absent, alike):
                files, numbers = _pick(span.files, slots), list(_pick(span.numbers, slots))
                video, encoded = self._source.videos.get(files[0]), read.encoded and read.encoded.take(alike)
                yield (
                    Request(
                        [paths[file] for file in files], numbers, media, self._part.stream, video, encoded
                    ),
                    slots,
                )

    def _chain(self, wanted: str, request: Request) -> list[Decoder]:
        chain = self._resources.decoders.chain(wanted, request.media)
        return chain[1:] if self._lone and len(chain) > 1 and not chain[0].pays(request) else chain

    def _sooner_on_host(self, urgent: int) -> bool:
        """A few frames come from the host before kernels have loaded. Not JPEG, whose pixels would differ."""
        exact = self._part.decoder == "auto" and not {Media.JPEG, Media.VIDEO} & {*self._part.media}
        few = urgent <= _FEW_A_THREAD * self._resources.threads
        return exact and few and (self._lone or self._resources.loops_started == 1)

    def _media(self, file: int) -> Media:
        return Media(self._source.media.item(file))


def _pick(items: Sequence[int], places: Sequence[int]) -> Sequence[int]:
    return items[places.start : places.stop] if isinstance(places, range) else [items[at] for at in places]
