"""One supply's frames, decoded ahead of the samples that use them."""

from bisect import bisect_right
from collections import defaultdict, deque
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.source import Media, Source
from framepipe.decode.block import Frame
from framepipe.decode.protocol import Request
from framepipe.errors import DecodeError
from framepipe.loader.job import Job
from framepipe.loader.route import Router
from framepipe.loader.supply import Supply
from framepipe.loader.workers import Workers

if TYPE_CHECKING:
    from framepipe.catalog.video.index import VideoIndex
    from framepipe.loader.engine import Engine

_Strand = tuple[Media, int, int]
"""Frames that can share a request: a kind of still, or a clip and the keyframe that they follow."""
_SMALLEST_COST = 1 << 14  # a decoder's scratch for a tiny frame is mostly a fixed part
_CACHED_PORTION = 16


class Feed:
    """Plans jobs for stretches of samples. A frame that several samples use is decoded once."""

    def __init__(
        self, engine: "Engine", workers: Workers, supply: Supply, router: Router, lone: bool
    ) -> None:
        self._engine, self._workers, self._router, self._lone = engine, workers, router, lone
        self.supply = supply
        self.planned = 0
        """The position of the first sample that has no jobs yet."""
        self.depth = 0
        """How many frames ahead it pays to plan."""
        self.portion = 1
        """How many frames the next stretch had best hold."""
        self.decoder, self.lanes = "", 1
        """Who takes the next stretch, and in how many jobs at once."""
        self.to_keyframe = 0
        """In a video, how many frames lie from the next one up to a keyframe."""
        self._jobs: list[Job] = []
        self._unfinished: deque[Job] = deque()
        self._unfinished_frames = self._largest_job = 0
        self._job_of: dict[int, Job] = {}
        self._latest: dict[_Strand, Job] = {}
        self._next_release = 0
        self._on_host = self._urgent = False

    def held_bytes(self, more: int = 0) -> int:
        """The most that the planned jobs hold at once, if `more` frames are planned too."""
        self._forget_finished()
        frames, unfinished = more + len(self._job_of), more + self._unfinished_frames
        # A stretch beyond one portion is a shuffled pool, whose jobs are like those before it.
        largest = max(self._largest_job, more if more <= self.portion else 0)
        scratch = int(self._router.scratch * min(unfinished, self._router.lanes * largest))
        return (frames + scratch) * self.frame_cost() + self._router.lane_bytes

    def frame_cost(self) -> int:
        return max(self.supply.frame_bytes, _SMALLEST_COST)

    def prepare(self, next_frame: int, frames_needed: int, urgent: bool) -> None:
        """Choose the route of the stretch that starts with this frame, and set `portion` and `depth`.

        It is `urgent` if the consumer is waiting for it.
        """
        source = self.supply.source
        file, number = (int(each[0]) for each in source.locate(np.array([next_frame])))
        video = source.videos.get(file)
        self.to_keyframe = bisect_right(video.keyframe_of, video.keyframe_of[number]) - number if video else 0
        if video and self.supply.frame_bytes:  # a later clip may be much larger
            self.supply.frame_bytes = max(self.supply.frame_bytes, video.width * video.height)
        self._on_host, self._urgent = self._router.hosts_turn(frames_needed, urgent), urgent
        step = self._router.steps(Media(source.media[file]), video, self._on_host, urgent)[0]
        appetite = step.appetite
        self.decoder, self.lanes = step.decoder.name, appetite.lanes
        self.portion = appetite.group * (appetite.lanes if self._on_host else 1)
        # A video's lanes work on different keyframes, so they lie that far apart.
        self.depth = max(self.depth, 2 * appetite.lanes * max(appetite.group, _keyframe_interval(video)))

    def plan(self, frames: NDArray[np.int64], stop: int, frames_per_sample: int) -> None:
        """Start the jobs that samples from `planned` up to `stop` need for these frames."""
        start, self.planned = self.planned, stop
        wanted = dict.fromkeys(frames.tolist())
        for job in {self._job_of[frame] for frame in wanted.keys() & self._job_of.keys()}:
            job.until = stop
        fresh = [frame for frame in wanted if frame not in self._job_of]
        if self.supply.cached:
            kept = dict.fromkeys(frame for frame in fresh if frame in self.supply.cached)
            fresh = [frame for frame in fresh if frame not in kept]
            for part in _portions(list(kept), _CACHED_PORTION):
                self._add(part, start, stop).restore()
        self._router.took(len(fresh), self._on_host)
        for strand, members in _strands(self.supply.source, fresh).items():
            media, file, _ = strand
            steps = self._router.steps(
                media, self.supply.source.videos.get(file), self._on_host, self._urgent
            )
            if self._lone and len(steps) > 1 and not steps[0].decoder.pays(self._request(strand, members)):
                steps = steps[1:]
            group = steps[0].appetite.group
            if self._urgent and media < Media.STACK and not steps[0].decoder.on_gpu:  # every core takes some
                group = min(group, -(-len(members) // steps[0].appetite.lanes))
            for part in _portions(members, group):
                job = self._add(part, start, stop)
                job.frames_per_sample = frames_per_sample
                job.decode(self._request(strand, part), steps, after=self._latest.get(strand))
                if media >= Media.STACK:
                    self._latest[strand] = job

    def take(self, frames: list[int]) -> tuple[dict[str, list[Frame]], dict[int, DecodeError]]:
        """Wait for planned frames. Gives them by stream, and by place the errors of those not to be used."""
        streams: dict[str, list[Frame]] = {name: [] for name in self.supply.streams}
        errors: dict[int, DecodeError] = {}
        for job, neighbours in groupby(frames, self._job_of.__getitem__):
            self._workers.wait_for(job.done)
            if job.failure:
                raise job.failure
            run = list(neighbours)
            errors |= job.errors
            for name, taken in streams.items():
                taken += job.shelf.get(name, run)
        self._workers.check()  # another thread may just have discarded them
        return streams, {place: errors[frame] for place, frame in enumerate(frames) if frame in errors}

    def release(self, position: int) -> bool:
        """Let go of what only samples before `position` used. Says whether there was any."""
        if position < self._next_release:
            return False
        spent = [job for job in self._jobs if job.until <= position]
        for job in spent:
            for frame in job.frames:
                del self._job_of[frame]
        self._jobs = [job for job in self._jobs if job.until > position]
        self._forget_finished()
        self._latest = {strand: job for strand, job in self._latest.items() if job.until > position}
        self._next_release = min((job.until for job in self._jobs), default=0)
        return bool(spent)

    def discard(self) -> None:
        for job in self._jobs:
            job.discard()

    def _forget_finished(self) -> None:
        while self._unfinished and self._unfinished[0].done.is_set():
            self._unfinished_frames -= len(self._unfinished.popleft().frames)

    def _add(self, frames: list[int], start: int, stop: int) -> Job:
        job = Job(self._engine, self._workers, self.supply, frames, start)
        job.until = stop
        self._jobs.append(job)
        self._unfinished.append(job)
        self._unfinished_frames += len(frames)
        self._largest_job = max(self._largest_job, len(frames))
        self._job_of.update(dict.fromkeys(frames, job))
        return job

    def _request(self, strand: _Strand, frames: list[int]) -> Request:
        source = self.supply.source
        files, numbers = source.locate(np.array(frames))
        scratch = int(len(frames) * self._router.scratch * self.frame_cost())
        return Request(
            paths=[source.paths[file] for file in files.tolist()],
            numbers=numbers.tolist(),
            media=strand[0],
            stream=next(iter(self.supply.streams.values())),
            video=source.videos.get(strand[1]),
            scratch_limit=scratch if self.supply.frame_bytes else self._router.budget // 2,
        )


def _strands(source: Source, frames: list[int]) -> dict[_Strand, list[int]]:
    """Stills stay in the order of their use; a clip's frames are put in its own order."""
    files, numbers = source.locate(np.array(frames, np.int64))
    kinds = source.media[files]
    if len(frames) and kinds.min() == kinds.max() < Media.STACK:
        return {(Media(kinds[0]), -1, 0): frames}
    strands: defaultdict[_Strand, list[int]] = defaultdict(list)
    for frame, kind, file, number in zip(
        frames, kinds.tolist(), files.tolist(), numbers.tolist(), strict=True
    ):
        keyframe = int(source.videos[file].keyframe_of[number]) if kind == Media.VIDEO else 0
        strands[Media(kind), file if kind >= Media.STACK else -1, keyframe].append(frame)
    return {strand: sorted(members) if strand[1] >= 0 else members for strand, members in strands.items()}


def _portions(frames: list[int], size: int) -> list[list[int]]:
    return [frames[at : at + size] for at in range(0, len(frames), size)]


def _keyframe_interval(video: "VideoIndex | None") -> int:
    if video is None:
        return 0
    middle = len(video) // 2
    keyframe = video.keyframe_of[middle]
    return int(np.searchsorted(video.keyframe_of, keyframe, "right") - keyframe)
