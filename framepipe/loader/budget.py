"""The one account of a loop's memory."""

import threading
from bisect import bisect_right
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from framepipe.catalog.video.index import VideoIndex
from framepipe.config.schema import Config
from framepipe.decode.protocol import Decoder
from framepipe.device.transfer import Mark
from framepipe.errors import Error
from framepipe.loader.inputs import Input

_BEFORE_AN_ENCODER = 24
"""Frames in flight that outrun a video encoder. More would fill and pin memory, and then only wait."""


class Allowance(NamedTuple):
    """What an input can afford of its decoder's capacity."""

    bytes: int
    group: int
    lanes: int
    frame_cost: int
    """The bytes of a frame with its scratch."""


class StoppedError(Error):
    def __init__(self) -> None:
        super().__init__("The pipeline was closed during this loop.", "Start a new loop to go on.")


@dataclass(eq=False)
class _Account:
    decoder: str = ""
    allowance: int = 0
    held: int = 0
    lane_bytes: int = 0
    returning: deque[tuple[Mark, int]] = field(default_factory=deque)
    """Bytes that are free once the consumer's stream has reached an event."""


class MemoryBudget:
    """Divides `memory_limit` among the inputs, and makes their readers wait for room.

    A task is charged for its frames and their scratch before it starts, at the sizes that their headers
    state. Only the batch that the consumer waits for may go past the limit.
    """

    def __init__(self, limit: int, inputs: list[Input], config: Config) -> None:
        self._limit, self._feeds_encoder = limit, config.writes_video
        self._batch_frames = config.batch_size * config.fresh_frames
        self._accounts = {each: _Account() for each in inputs}
        self._changed = threading.Condition()
        self._needed = 0
        self._stopped = False

    def allot(
        self, input: Input, decoder: Decoder, video: VideoIndex | None, least: int, in_order: bool
    ) -> Allowance:
        """Renew an input's share, for frames like its last ones.

        It should get `least` frames ahead.
        Frames that are read `in_order` get more lanes only as the consumer waits for them.
        """
        own, capacity = self._accounts[input], decoder.capacity(video)
        own.decoder = decoder.name
        lanes, cost = capacity.for_frames(input.frame_bytes, input.file_bytes)
        if capacity.lane_bytes and in_order:
            # Such a lane is slow to open and to close, and behind a model two are enough.
            lanes = min(lanes, 2 << min(input.stalls, lanes))
        # A large file is slow to decode, so its frame holds memory for longer.
        weight = input.frame_bytes + input.file_bytes or 1
        weights = {
            account: each.frame_bytes + each.file_bytes or weight for each, account in self._accounts.items()
        }
        share = weight / sum(weights.values())
        room = int(self._limit * share)
        if capacity.lane_bytes:
            lanes = max(min(lanes, room // 2 // capacity.lane_bytes), 1)
        own.lane_bytes = max(own.lane_bytes, lanes * capacity.lane_bytes)
        at_once = max(capacity.group, _keyframe_interval(video))  # no other lane can take a keyframe's frames
        # Twice what the lanes work on keeps them busy. More would only lie finished, and take memory.
        busy = min(2 * lanes * at_once * cost, int(capacity.useful_bytes * share))
        if self._feeds_encoder:
            busy = min(busy, _BEFORE_AN_ENCODER * cost)
        own.allowance = min(room - own.lane_bytes, max(busy, max(least, lanes + 1) * cost))
        rivals = sum(each for account, each in weights.items() if account.decoder in ("", decoder.name))
        tasks = int(capacity.queued * lanes * weight / rivals) + 1
        group = max(min(capacity.group, own.allowance // (tasks * cost)), 1)
        if video is None and group > self._batch_frames:
            # A task that ended inside a batch would keep all its memory until the next task had ended too.
            group -= group % self._batch_frames
        return Allowance(own.allowance, group, lanes, cost)

    def frames_within_half(self, input: Input) -> int:
        """How many decoded frames like the last ones fit half of the input's even share."""
        return self._limit // (2 * len(self._accounts) * max(input.frame_bytes, 1))

    def reserve(self, input: Input, size: int, position: int) -> None:
        """Wait until `size` bytes fit, or the consumer waits for the sample at `position`."""
        own = self._accounts[input]
        while True:
            with self._changed:
                if self._stopped:
                    raise StoppedError
                total = sum(each.held + each.lane_bytes for each in self._accounts.values())
                fits = own.held + size <= own.allowance and total + size <= self._limit
                late = next((each for each in (own, *self._accounts.values()) if each.returning), None)
                if own.held + size > own.allowance and late is not own:
                    late = None
                if fits or (position < self._needed and not late):
                    own.held += size
                    return
                if not late:
                    self._changed.wait()
                    continue
                event, returned = late.returning.popleft()
            event.synchronize()
            self._give_back(late, returned)

    def release(self, input: Input, size: int, after: Mark | None = None) -> None:
        """A loop may run far ahead of its CUDA stream, whose work reads the frames until `after`."""
        own = self._accounts[input]
        if after is None:
            self._give_back(own, size)
            return
        with self._changed:
            own.returning.append((after, size))
            self._changed.notify_all()

    def need(self, stop: int) -> None:
        """The consumer waits for the samples before `stop`."""
        with self._changed:
            self._needed = stop
            self._changed.notify_all()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def _give_back(self, account: _Account, size: int) -> None:
        with self._changed:
            account.held -= size
            self._changed.notify_all()


def _keyframe_interval(video: VideoIndex | None) -> int:
    if video is None:
        return 0
    keyframe = video.keyframe_of[len(video) // 2]
    return int(bisect_right(video.keyframe_of, keyframe) - keyframe)
