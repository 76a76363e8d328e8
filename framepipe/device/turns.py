"""Threads take turns at running Python, so that they do not fight over the GIL.

Every torch call gives the GIL up. While another thread wants it, that means waking that thread and
waiting to be woken in return: about 50 µs on a virtual machine, many times what the call takes. A thread
that waits for its turn here does not want the GIL, so the one whose turn it is runs undisturbed.

A turn protects nothing. Once one has lasted long, other threads go ahead without, so none can be stuck.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE_S = 0.03


class _ThisThread(threading.local):
    holds: "Turns | None" = None


_this_thread = _ThisThread()


class Turns:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._overdue = 0.0

    @contextmanager
    def take(self) -> Iterator[None]:
        """For a stretch of quick calls. Anything slow in it belongs inside `step_aside`."""
        with step_aside():
            self._begin()
            try:
                yield
            finally:
                _end()

    def _begin(self) -> None:
        # A long queue is no reason to give up: threads without a turn would make it slower still.
        while not self._lock.acquire(timeout=max(self._overdue - time.monotonic(), 0)):
            if time.monotonic() >= self._overdue:
                return
        self._overdue, _this_thread.holds = time.monotonic() + _PATIENCE_S, self


@contextmanager
def step_aside() -> Iterator[None]:
    """Give up this thread's turn, if it has one, while it waits for a disk, the GPU or another thread."""
    turns = _end()
    try:
        yield
    finally:
        if turns:
            turns._begin()


def _end() -> Turns | None:
    turns, _this_thread.holds = _this_thread.holds, None
    if turns:
        turns._lock.release()
    return turns
