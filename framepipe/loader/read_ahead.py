"""The threads of one loop: a reader for each input, and the decoders' pool."""

import threading
import time

from framepipe import storage
from framepipe.device.transfer import adopt
from framepipe.errors import DecodeError
from framepipe.loader.budget import MemoryBudget, StoppedError
from framepipe.loader.frames import BatchFrames
from framepipe.loader.pool import PriorityPool
from framepipe.loader.progress import Progress
from framepipe.loader.resources import Resources
from framepipe.loader.source_reader import SourceReader
from framepipe.schedule.plan import Plan
from framepipe.schedule.schedule import Schedule


class ReadAhead:
    """Decodes a plan's frames as far ahead of the consumer as the budget allows."""

    def __init__(self, resources: Resources, schedule: Schedule, plan: Plan, lone: bool) -> None:
        self._resources, self._schedule, self._plan, self._lone = resources, schedule, plan, lone
        self._pool = PriorityPool()
        self._budget = MemoryBudget(resources.memory_limit(), resources.inputs, resources.config)
        self._progress = {each: Progress(each, self._budget, resources.device) for each in resources.inputs}
        self._readers: list[threading.Thread] = []

    def start(self) -> None:
        self._budget.need(int(self._plan.ends[0]))
        for input, progress in self._progress.items():
            reader = SourceReader(self._resources, self._pool, self._budget, progress, input, self._lone)
            thread = threading.Thread(
                target=self._read, args=(reader, progress), name="framepipe-read", daemon=True
            )
            thread.start()
            self._readers.append(thread)

    def take(self, start: int, stop: int) -> tuple[BatchFrames, dict[int, DecodeError]]:
        """Wait for a batch's frames. Gives them by stream, and by sample any error."""
        if self._pool.stopping:
            raise StoppedError
        frames: BatchFrames = {}
        errors: dict[int, DecodeError] = {}
        for progress in self._progress.values():
            progress.take(start, stop, frames, errors)
        return frames, errors

    def release(self, position: int) -> None:
        """The samples before `position` have been collated."""
        for progress in self._progress.values():
            progress.release(position)

    def runs_on_this_thread(self) -> bool:
        return threading.current_thread() in (*self._readers, *self._pool.threads)

    def stop(self, patience_s: float | None) -> bool:
        """End the threads. False if one outlasts the patience."""
        self._pool.stop()
        self._budget.stop()
        storage.abandon((*self._readers, *self._pool.threads))
        for progress in self._progress.values():
            progress.fail(StoppedError(), 0)
        deadline = None if patience_s is None else time.monotonic() + patience_s
        for thread in (*self._readers, *self._pool.threads):
            thread.join(deadline and max(deadline - time.monotonic(), 0))
            if thread.is_alive():
                return False
        return True

    def discard(self) -> None:
        """Free the frames, once stopped."""
        for progress in self._progress.values():
            progress.discard()

    def _read(self, reader: SourceReader, progress: Progress) -> None:
        try:
            adopt(self._resources.device)
            reader.run(self._schedule, self._plan)
        except BaseException as error:
            progress.fail(error)
