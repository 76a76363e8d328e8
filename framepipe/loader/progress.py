"""Where one input's reader, its decoders and the consumer meet."""

import heapq
import itertools
import sys
import threading
from collections import deque
from collections.abc import Hashable

import torch

from framepipe.device.transfer import mark
from framepipe.errors import DecodeError
from framepipe.loader.budget import MemoryBudget, StoppedError
from framepipe.loader.frames import BatchFrames
from framepipe.loader.inputs import Input
from framepipe.loader.span import Span
from framepipe.loader.task import DecodeTask

_POLL_S = 0.1  # Windows cannot interrupt an endless wait with Ctrl-C
_MOST_SPANS = 3  # the consumer's last, the one that it may be waiting for, and the next


class Progress:
    """One input's tasks, from their start until the consumer has used their frames."""

    def __init__(self, input: Input, budget: MemoryBudget, device: torch.device) -> None:
        self._input, self._budget, self._device = input, budget, device
        self._changed = threading.Condition()
        self._spans: deque[Span] = deque()
        self._unfinished: dict[DecodeTask, Hashable] = {}
        self._earliest: list[tuple[int, int, DecodeTask]] = []
        """A heap of those, by their first samples. One that has finished stays until it comes to the top."""
        self._turns: dict[Hashable, deque[DecodeTask]] = {}
        self._unused: list[tuple[int, int, DecodeTask]] = []
        """A heap, by the position after each task's last sample."""
        self._arrival = itertools.count()
        self._started = self._ready = self._awaited = 0
        """The samples before these positions have their tasks, are decoded, and are waited for."""
        self._failure: tuple[int, BaseException | None] = (sys.maxsize, None)

    def add_span(self, span: Span) -> None:
        """Waits while the consumer is far behind. Cached frames cost nothing, so the budget would not."""
        with self._changed:
            self._changed.wait_for(lambda: len(self._spans) < _MOST_SPANS or not self._failure[0])
            if not self._failure[0]:
                raise StoppedError
            self._spans.append(span)
            self._started = span.due.item(0)  # in a mix, the first samples may need nothing of this input
            self._advance()

    def start(self, task: DecodeTask, started: int, turn: Hashable) -> None:
        """The samples before `started` now have all their tasks. Those of one `turn` run one by one."""
        with self._changed:
            self._started, self._unfinished[task] = started, turn
            heapq.heappush(self._unused, (task.until, next(self._arrival), task))
            heapq.heappush(self._earliest, (task.position, next(self._arrival), task))
            waiting = deque[DecodeTask]() if turn is None else self._turns.setdefault(turn, deque())
            waiting.append(task)
            self._advance()
            if len(waiting) > 1:
                return
        task.start()

    def finish(self, task: DecodeTask) -> None:
        if task.failure:
            self.fail(task.failure, task.position)
        else:
            self._budget.release(self._input, task.reserved - task.held)
        with self._changed:
            # A failed task stays unfinished, but gives up its turn: a later one may serve earlier samples.
            turn, following = self._unfinished[task] if task.failure else self._unfinished.pop(task), None
            if turn is not None:
                self._turns[turn].popleft()
                following = self._turns[turn][0] if self._turns[turn] else None
                if following is None:
                    del self._turns[turn]
            self._advance()
        if following:
            following.start()

    def fail(self, error: BaseException, position: int | None = None) -> None:
        """The consumer gets this for the sample at `position`: by default, the first without a task."""
        with self._changed:
            position = self._started if position is None else position
            if position < self._failure[0]:
                self._failure = position, error
            self._changed.notify_all()

    def take(self, start: int, stop: int, frames: BatchFrames, errors: dict[int, DecodeError]) -> None:
        """Wait for a batch's frames, and add them to `frames`. A sample's first error goes in `errors`."""
        if stop > self._ready:
            self._input.stalls += start > 0
            self._wait(stop)
        while self._spans[0].stop <= start:
            with self._changed:
                self._spans.popleft()
                self._changed.notify_all()
        span = self._spans[0]
        slots = span.slots[(start - span.start) * span.length : (stop - span.start) * span.length]
        for name, decoded in span.decoded.items():
            frames[name] = decoded, slots
        for use, slot in enumerate(slots) if span.errors else ():
            if slot in span.errors:
                errors.setdefault(use // span.length, span.errors[slot])

    def release(self, position: int) -> None:
        """Let go of the frames that only samples before `position` use."""
        if not self._unused or self._unused[0][0] > position:
            return
        freed = 0
        with self._changed:
            while self._unused and self._unused[0][0] <= position:
                task = heapq.heappop(self._unused)[2]
                freed += task.held
                for frames in task.span.decoded.values():
                    frames.put(task.slots, None, task.slots)
        if freed:
            self._budget.release(self._input, freed, after=mark(self._device))

    def discard(self) -> None:
        """Let go of everything now, since an error's traceback may hold this for long. No task is running."""
        with self._changed:
            for span in self._spans:
                span.errors.clear()
                for frames in span.decoded.values():
                    frames.blocks = []
            for task in self._unfinished:
                task.discard()
            self._unfinished, self._turns, self._unused, self._earliest = {}, {}, [], []
            self._ready, self._failure = 0, (0, None)

    def _advance(self) -> None:
        while self._earliest and self._earliest[0][2] not in self._unfinished:
            heapq.heappop(self._earliest)
        self._ready = min(self._started, self._earliest[0][0]) if self._earliest else self._started
        if self._ready >= self._awaited:
            self._changed.notify_all()

    def _wait(self, stop: int) -> None:
        if stop > self._started:
            self._budget.need(stop)
        with self._changed:
            self._awaited = stop
            while self._ready < stop:
                if self._failure[0] < stop:
                    raise self._failure[1] or StoppedError()
                self._changed.wait(_POLL_S)
