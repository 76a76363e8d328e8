"""Threads that run the most urgent work first, and stop at once when told to."""

import heapq
import itertools
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class _Queue:
    wake: threading.Condition
    work: list[tuple[int, int, int, Callable[[], None]]] = field(default_factory=list)
    """Position, arrival, lanes and what to do."""
    threads: int = 0
    running: int = 0

    def can_start(self) -> bool:
        return bool(self.work) and self.running < self.work[0][2]


class PriorityPool:
    """A queue and threads for each decoder, so that none waits behind another's work.

    Threads start on demand. They are daemons, since Python joins other threads before it runs
    the exit handler that would stop them.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._queues: defaultdict[str, _Queue] = defaultdict(lambda: _Queue(threading.Condition(self._lock)))
        self._arrival = itertools.count()
        self.threads: list[threading.Thread] = []
        self.stopping = False

    def submit(self, name: str, lanes: int, position: int, work: Callable[[], None]) -> None:
        """Queue `work`, which must not raise, to run as one of at most `lanes`. Low positions run first."""
        with self._lock:
            if self.stopping:
                return
            queue = self._queues[name]
            if queue.threads < min(queue.running + len(queue.work) + 1, lanes):
                self._add_thread(name, queue)
            heapq.heappush(queue.work, (position, next(self._arrival), lanes, work))
            if queue.can_start():
                queue.wake.notify()

    def stop(self) -> None:
        """Drop the queued work. Each of `threads` ends once its running work has."""
        with self._lock:
            self.stopping = True
            for queue in self._queues.values():
                queue.work.clear()
                queue.wake.notify_all()

    def _add_thread(self, name: str, queue: _Queue) -> None:
        thread = threading.Thread(target=self._run, args=(queue,), name=f"framepipe-{name}", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # the system allows no more, which only leaves more work for the others
            if not queue.threads:
                raise
        else:
            self.threads.append(thread)
            queue.threads += 1

    def _run(self, queue: _Queue) -> None:
        ended = 0
        while work := self._next(queue, ended):
            work()
            ended = 1
            del work  # or an idle thread would keep its last task's files alive

    def _next(self, queue: _Queue, ended: int) -> Callable[[], None] | None:
        with self._lock:
            queue.running -= ended
            queue.wake.wait_for(lambda: self.stopping or queue.can_start())
            if self.stopping:
                return None
            queue.running += 1
            work = heapq.heappop(queue.work)[3]
            if queue.can_start():  # it may have stood behind work with fewer lanes
                queue.wake.notify()
            return work
