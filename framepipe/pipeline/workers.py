"""Threads that run the most urgent task first, and stop at once when told to."""

import heapq
import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from framepipe.device.turns import step_aside
from framepipe.errors import Error

_POLL_S = 0.1  # Windows cannot interrupt an endless wait with Ctrl-C


@dataclass
class _Crew:
    wake: threading.Condition
    tasks: list[tuple[int, int, Callable[[], None]]] = field(default_factory=list)
    threads: list[threading.Thread] = field(default_factory=list)
    idle: int = 0


class Workers:
    """A crew of threads for each kind of hardware, so that none waits behind another's work.

    Threads start on demand. They are daemons, since Python joins other threads before it runs
    the exit handler that would stop them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._crews: defaultdict[str, _Crew] = defaultdict(lambda: _Crew(threading.Condition(self._lock)))
        self._arrival = itertools.count()
        self.stopping = False

    def submit(self, crew_name: str, size: int, position: int, task: Callable[[], None]) -> None:
        """Queue a task, which must not raise, for a crew of up to `size` threads. Low positions run first."""
        with self._lock:
            if self.stopping:
                return
            crew = self._crews[crew_name]
            heapq.heappush(crew.tasks, (position, next(self._arrival), task))
            if len(crew.tasks) > crew.idle and len(crew.threads) < size:
                thread = threading.Thread(target=self._work, args=(crew,), name=f"framepipe-{crew_name}")
                thread.daemon = True
                thread.start()
                crew.threads.append(thread)
            crew.wake.notify()

    def share(self, tasks: Sequence[Callable[[], None]]) -> None:
        """Run the tasks at once, one of them on this thread, and raise what any of them raises."""
        failures: list[BaseException] = []

        def run(task: Callable[[], None], done: threading.Event) -> None:
            try:
                task()
            except BaseException as failure:
                failures.append(failure)
            done.set()

        others = [(task, threading.Event()) for task in tasks[1:]]
        for task, done in others:
            self.submit("assemble", len(others), 0, partial(run, task, done))
        tasks[0]()
        for _, done in others:
            self.wait_for(done)
        if failures:
            raise failures[0]

    def wait_for(self, done: threading.Event) -> None:
        """Wait for a task's event, unless the workers are stopped first."""
        if not done.is_set():
            with step_aside():
                while not done.wait(_POLL_S):
                    self.check()

    def check(self) -> None:
        if self.stopping:
            raise Error("The pipeline was closed during this loop.", "Start a new loop to go on.")

    def stop(self) -> None:
        """Drop the queued tasks, and wait for the running ones."""
        with self._lock:
            self.stopping = True
            for crew in self._crews.values():
                crew.tasks.clear()
                crew.wake.notify_all()
        for crew in self._crews.values():
            for thread in crew.threads:
                thread.join()

    def _work(self, crew: _Crew) -> None:
        while task := self._next_task(crew):
            task()
            del task  # or an idle thread would keep its last job's frames alive

    def _next_task(self, crew: _Crew) -> Callable[[], None] | None:
        with self._lock:
            crew.idle += 1
            while not crew.tasks and not self.stopping:
                crew.wake.wait()
            crew.idle -= 1
            return None if self.stopping else heapq.heappop(crew.tasks)[2]
