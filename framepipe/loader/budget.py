"""The one account of a loop's memory."""

import threading
from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray

from framepipe.decode.protocol import Capacity
from framepipe.errors import Error
from framepipe.loader.inputs import Input


class StoppedError(Error):
    def __init__(self) -> None:
        super().__init__("The pipeline was closed during this loop.", "Start a new loop to go on.")


@dataclass(eq=False)
class _Account:
    frame_cost: int = 0
    """Of a frame like the last ones, with its scratch."""
    decoder: str = ""
    allowance: int = 0
    held: int = 0
    lane_bytes: int = 0
    returning: deque[tuple[torch.cuda.Event, int]] = field(default_factory=deque)
    """Bytes that are free once the consumer's stream has reached an event."""


class MemoryBudget:
    """Divides `memory_limit` among the inputs, and makes their readers wait for room.

    A task is charged for its frames and their scratch before it starts, at the sizes that their headers
    state. Only the batch that the consumer waits for may go past the limit.
    """

    def __init__(self, limit: int, inputs: list[Input]) -> None:
        self._limit = limit
        self._accounts = {each: _Account() for each in inputs}
        self._changed = threading.Condition()
        self._needed = 0
        self._stopped = False

    def allot(
        self, input: Input, decoder: str, capacity: Capacity, least: int, run: int
    ) -> tuple[Capacity, int]:
        """Renew an input's allowance. Gives what it can afford of `capacity`, and the bytes of one task.

        It should get `least` frames ahead, and each lane works on a `run` of frames that no other can take.
        """
        own, others = self._accounts[input], list(self._accounts.values())
        own.decoder, own.frame_cost = decoder, int(costs(np.array(input.frame_bytes), capacity))
        weights = [each.frame_cost or own.frame_cost for each in others]
        share = own.frame_cost / sum(weights)
        room, lanes = int(self._limit * share), capacity.lanes
        if capacity.lane_bytes:
            lanes = max(min(lanes, room // 2 // capacity.lane_bytes), 1)
        own.lane_bytes = max(own.lane_bytes, lanes * capacity.lane_bytes)
        # Twice what the lanes work on keeps them busy. More would only lie finished, and take memory.
        busy = min(2 * lanes * max(capacity.group, run) * own.frame_cost, int(capacity.useful_bytes * share))
        own.allowance = min(room - own.lane_bytes, max(busy, max(least, lanes + 1) * own.frame_cost))
        rivals = sum(each.decoder in ("", decoder) for each in others)
        task_bytes = own.allowance * rivals // (lanes + rivals)
        group = max(min(capacity.group, task_bytes // own.frame_cost), 1)
        return replace(capacity, group=group, lanes=lanes), task_bytes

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

    def release(self, input: Input, size: int, after: torch.cuda.Event | None = None) -> None:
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


def costs(
    frame_bytes: NDArray[np.int64], capacity: Capacity, file_bytes: NDArray[np.int64] | int = 0
) -> NDArray[np.int64]:
    """What frames take while they are decoded. Their files are held that long, so they count as scratch."""
    scratch = (frame_bytes * capacity.scratch).astype(np.int64) + capacity.frame_scratch
    return np.asarray(frame_bytes + np.maximum(scratch, file_bytes))
