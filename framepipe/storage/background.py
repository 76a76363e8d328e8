"""Threads for calls that wait on a server. Unlike an executor's, they hold up neither Ctrl-C nor the exit."""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from queue import Empty, SimpleQueue
from typing import Any, TypeVar
from weakref import WeakSet

T = TypeVar("T")

_AT_ONCE = 32
_IDLE_S = 2
_POLL_S = 0.1  # Windows cannot interrupt an endless wait
_NAME = "storage-read"
_abandoned: WeakSet[threading.Thread] = WeakSet()


class AbandonedError(Exception):
    """The loop that a thread read for has ended."""


class _Pool:
    """Starts a thread whenever none is idle, so callers bound how many calls they have under way."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, future: Future[Any], call: Callable[[], Any]) -> None:
        self._calls.put((future, call))
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name=_NAME, daemon=True).start()

    def _work(self) -> None:
        while True:
            try:
                _settle(*self._calls.get(timeout=_IDLE_S))
                self._idle.release()
            except Empty:
                if self._idle.acquire(blocking=False):
                    return


def _settle(future: Future[T], call: Callable[[], T]) -> None:
    try:
        future.set_result(call())
    except BaseException as error:
        future.set_exception(error)


@functools.cache
def _pool(process: int) -> _Pool:
    """A forked process has none of its parent's threads."""
    return _Pool()


def start(call: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    _pool(os.getpid()).submit(future, call)
    return future


def abandon(threads: Iterable[threading.Thread]) -> None:
    """From now on, these threads get an `AbandonedError` where they would wait for a server."""
    _abandoned.update(threads)


def result(future: Future[T]) -> T:
    while not future.done():
        if threading.current_thread() in _abandoned:
            raise AbandonedError
        wait([future], _POLL_S)
    return future.result()


def interruptibly(call: Callable[[], T]) -> T:
    """Neither Ctrl-C nor `abandon` reaches a thread that is inside a library."""
    return call() if threading.current_thread().name == _NAME else result(start(call))


def for_each(function: Callable[[T], object], items: Sequence[T]) -> None:
    """Several at a time."""
    for at in range(0, len(items), _AT_ONCE):
        for begun in [start(functools.partial(function, item)) for item in items[at : at + _AT_ONCE]]:
            result(begun)
