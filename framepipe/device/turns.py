"""Threads take turns at running Python, so that they do not fight over the GIL.

Every torch call gives the GIL up. While another thread wants it, that means waking that thread and
waiting to be woken in return: about 50 µs on a virtual machine, many times what the call takes. A thread
that waits for its turn here does not want the GIL, so the one whose turn it is runs undisturbed.

A turn protects nothing. A thread that has waited long goes ahead without one, so none can be stuck.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE_S = 0.01


class _ThisThread(threading.local):
    holds: "Turns | None" = None


_this_thread = _ThisThread()


class Turns:
    def __init__(self) -> None:
        self._lock = threading.Lock()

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
        if self._lock.acquire(timeout=_PATIENCE_S):
            _this_thread.holds = self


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
