"""One input's thread: it reads files in the order of their use, and starts tasks as memory allows."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import partial

from framepipe import storage
from framepipe.catalog.source import Media
from framepipe.catalog.video.index import VideoIndex
from framepipe.decode import sizes
from framepipe.decode.protocol import Request
from framepipe.device.transfer import host_bytes
from framepipe.loader.budget import Allowance, MemoryBudget
from framepipe.loader.inputs import Input
from framepipe.loader.pool import PriorityPool
from framepipe.loader.progress import Progress
from framepipe.loader.resources import Resources
from framepipe.loader.span import Span, ascending_sections, pool_sections
from framepipe.loader.task import DecodeTask
from framepipe.schedule.plan import Plan
from framepipe.schedule.schedule import Schedule
from framepipe.storage.encoded import Encoded

_SPAN_USES = 1 << 15  # are put in order at a time, so that a long epoch starts as soon as a short one
_LEAST_FILES = 64  # in one read, where memory allows
_MOST_READ_BYTES = 256 << 20
_MOST_READ_THREADS = 12
_FEW_A_THREAD = 4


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
        self._cached = resources.cache.sizes[input] if resources.cache else {}
        self._allocate = partial(host_bytes, device=resources.device)
        self._least_ahead = 0
        """The frames of two batches, or of two pools."""
        self._allotted: tuple[object, Allowance] | None = None
        self._measured_clip = -1

    def run(self, schedule: Schedule, plan: Plan) -> None:
        for span in self._spans(schedule, plan):
            self._progress.add_span(span)
            # The consumer has nothing to do until it has its first batch.
            at, urgent = 0, int(span.due[:-1].searchsorted(plan.ends[0]))
            while at < len(span.frames):
                at = self._advance(span, at, max(urgent - at, 0))

    def _spans(self, schedule: Schedule, plan: Plan) -> Iterator[Span]:
        window, batch = self._resources.config.window, 0
        length = window.length if window else 1
        while batch < len(plan.ends):
            start = int(plan.ends[batch - 1]) if batch else 0
            last = max(int(plan.ends.searchsorted(start + _SPAN_USES // length, "right")), batch + 1)
            ends, stop, batch = plan.ends[batch:last] - start, int(plan.ends[last - 1]), last
            uses = self._input.frames[schedule.rows(plan.samples[start:stop])[0]]
            if not self._input.frame_bytes:
                self._read(self._source.locate(uses[0, :1])[0].tolist(), 0)
            if plan.pool_size:
                fresh = min(length, window.stride) if window else 1
                most = max(self._budget.frames_within_half(self._input) // fresh, int(ends[0]))
                sections = pool_sections(plan.positions[start:stop] // plan.pool_size, most)
                self._least_ahead = 2 * min(most, plan.pool_size) * fresh
            else:
                sections, self._least_ahead = ascending_sections(uses[:, 0], ends), 2 * int(ends[0]) * length
            yield Span(self._input, start, uses, sections)

    def _advance(self, span: Span, at: int, urgent: int) -> int:
        """Read from slot `at` on, and start the tasks for what was read. Gives the next slot."""
        file = span.files[at]
        media, video = self._media(file), self._source.videos.get(file)
        wanted = "cpu" if urgent and self._sooner_on_host(media, urgent) else self._input.decoder
        decoder = self._resources.decoders.chain(wanted, media)[0]
        allot = partial(
            self._budget.allot, self._input, decoder, video, self._least_ahead, _keyframe_interval(video)
        )
        allowed = self._allotted[1] if self._allotted and self._allotted[0] == (decoder, video) else allot()

        stills_on_host = not decoder.on_gpu and media < Media.STACK
        tasks = min(-(-_LEAST_FILES // allowed.group), allowed.lanes) if stills_on_host else 1
        stop = self._end_of_kind(
            span, at, at + (urgent if urgent and stills_on_host else tasks * allowed.group)
        )
        absent: Sequence[int] = range(at, stop)
        if self._cached:
            absent = [slot for slot in absent if span.frames[slot] not in self._cached]
        limit = min(tasks * allowed.group * allowed.frame_cost, _MOST_READ_BYTES)
        encoded = self._read(_pick(span.files, absent), limit) if absent else None
        if encoded and len(encoded) < len(absent):
            stop = absent[len(encoded)]
        if len(absent) < stop - at:
            kept = max(self._cached.get(frame, 0) for frame in span.frames[at:stop])
            self._input.frame_bytes = max(kept, self._input.frame_bytes if absent else 0)

        self._allotted = (decoder, video), (allowed := allot())  # the frames may have grown
        group = (
            min(allowed.group, -(-urgent // allowed.lanes)) if urgent and stills_on_host else allowed.group
        )
        # The frames of a video or stack come from one open decoder, so the tasks of a keyframe take turns.
        in_turn = media in (Media.STACK, Media.VIDEO)
        turn = (file, video and video.keyframe_of.item(span.numbers[at])) if in_turn else None
        for start in range(at, stop, group):
            slots = range(start, min(start + group, stop))
            task = DecodeTask(self._resources, self._pool, span, slots, self._progress.finish)
            task.reserved = len(slots) * allowed.frame_cost
            self._budget.reserve(self._input, task.reserved, span.due.item(start))
            rows = range(bisect_left(absent, slots.start), bisect_left(absent, slots.stop))
            if len(rows) < len(slots):
                task.restore(sorted({*slots} - {*absent[rows.start : rows.stop]}))
            for kind, alike in self._by_kind(span, absent, rows).items():
                request = self._request(span, _pick(absent, alike), kind, encoded and encoded.take(alike))
                chain = self._resources.decoders.chain(wanted, kind)
                if self._lone and len(chain) > 1 and not chain[0].pays(request):
                    chain = chain[1:]
                lanes = allowed.lanes if chain[0] is decoder else chain[0].capacity(video).lanes
                task.decode(request, _pick(absent, alike), chain, lanes)
            self._progress.start(task, span.due.item(slots.stop), turn)
        return stop

    def _read(self, files: Sequence[int], limit: int) -> Encoded | None:
        """The leading stills that fit `limit`; nothing of a clip. Notes the size of their largest frame."""
        input, paths = self._input, self._source.paths
        if self._media(files[0]) >= Media.STACK:
            if self._measured_clip != files[0]:
                self._measured_clip, video = files[0], self._source.videos.get(files[0])
                input.frame_bytes, input.file_bytes = (
                    sizes.of_clip(paths[files[0]], video, [*input.streams.values()]),
                    0,
                )
            return None
        threads = min(
            self._resources.threads - self._resources.threads // 4, _MOST_READ_THREADS
        )  # Python needs the rest
        encoded = next(storage.read_files([paths[file] for file in files], self._allocate, limit, threads))
        self._measured_clip = -1
        input.frame_bytes = sizes.of_largest(encoded, input.stream) or input.frame_bytes
        # Only a real change counts, so that groups keep one size, and their buffers serve again.
        if not 0.7 < len(encoded.data) / len(encoded) / (input.file_bytes or 1) < 1.3:
            input.file_bytes = len(encoded.data) // len(encoded)
        return encoded

    def _end_of_kind(self, span: Span, at: int, stop: int) -> int:
        """Where, up to `stop`, the stills from `at` on end; or the ascending frames after its keyframe."""
        stop, file = min(stop, len(span.frames)), span.files[at]
        if max(self._input.media) < Media.STACK:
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

    def _by_kind(self, span: Span, absent: Sequence[int], rows: range) -> dict[Media, Sequence[int]]:
        if len(self._input.media) == 1 and rows:
            return {self._input.media[0]: rows}
        kinds: dict[Media, list[int]] = {}
        for row in rows:
            kinds.setdefault(self._media(span.files[absent[row]]), []).append(row)
        return dict(kinds)

    def _request(self, span: Span, slots: Sequence[int], media: Media, encoded: Encoded | None) -> Request:
        files, paths = _pick(span.files, slots), self._source.paths
        video, numbers = self._source.videos.get(files[0]), list(_pick(span.numbers, slots))
        return Request([paths[file] for file in files], numbers, media, self._input.stream, video, encoded)

    def _sooner_on_host(self, media: Media, urgent: int) -> bool:
        """A few frames come from the host before kernels have loaded. Not JPEG, whose pixels would differ."""
        exact = self._input.decoder == "auto" and not {Media.JPEG, Media.VIDEO} & {*self._input.media}
        few = urgent <= _FEW_A_THREAD * self._resources.threads
        return exact and few and (self._lone or not self._resources.decoders.has_opened_gpu(media))

    def _media(self, file: int) -> Media:
        return Media(self._source.media.item(file))


def _pick(items: Sequence[int], places: Sequence[int]) -> Sequence[int]:
    return items[places.start : places.stop] if isinstance(places, range) else [items[at] for at in places]


def _keyframe_interval(video: VideoIndex | None) -> int:
    if video is None:
        return 0
    keyframe = video.keyframe_of[len(video) // 2]
    return int(bisect_right(video.keyframe_of, keyframe) - keyframe)
