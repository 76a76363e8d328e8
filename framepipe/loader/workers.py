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
    tasks: list[tuple[int, int, int, Callable[[], None]]] = field(default_factory=list)
    """Position, arrival, lanes and work."""
    threads: list[threading.Thread] = field(default_factory=list)
    running: int = 0

    def can_start(self) -> bool:
        return bool(self.tasks) and self.running < self.tasks[0][2]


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

    def submit(self, crew_name: str, lanes: int, position: int, task: Callable[[], None]) -> None:
        """Queue a task, which must not raise, to run as one of at most `lanes`. Low positions run first."""
        with self._lock:
            if self.stopping:
                return
            crew = self._crews[crew_name]
            heapq.heappush(crew.tasks, (position, next(self._arrival), lanes, task))
            if len(crew.threads) < min(crew.running + len(crew.tasks), lanes):
                thread = threading.Thread(target=self._work, args=(crew,), name=f"framepipe-{crew_name}")
                thread.daemon = True
                thread.start()
                crew.threads.append(thread)
            if crew.can_start():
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
        ended = 0
        while task := self._next_task(crew, ended):
            task()
            ended = 1
            del task  # or an idle thread would keep its last job's frames alive

    def _next_task(self, crew: _Crew, ended: int) -> Callable[[], None] | None:
        with self._lock:
            crew.running -= ended
            crew.wake.wait_for(lambda: self.stopping or crew.can_start())
            if self.stopping:
                return None
            crew.running += 1
            task = heapq.heappop(crew.tasks)[3]
            if crew.can_start():  # it may have stood behind a task with fewer lanes
                crew.wake.notify()
            return task
