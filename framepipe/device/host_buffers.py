"""Large buffers in plain host memory, used again while a loop runs, as torch does with pinned ones.

Fresh pages are slow, and a process's threads queue up for them. Left to the C library, each thread would
also keep a stock of its own.
"""

import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_LEAST_BYTES = 1 << 20
_SPARE = 1.25
"""How much larger a buffer may be than its use, and all buffers than the most that were in use at once."""
_PERIOD = 512
"""In buffers taken. A peak counts for up to two of these: a user may gather many batches just once."""


class HostBuffers:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.RLock()
        self._loops = 0
        self._stock: _Stock | None = None

    def loop_started(self) -> None:
        with self._lock:
            self._loops, self._stock = self._loops + 1, self._stock or _Stock()

    def loop_ended(self) -> None:
        """Its batches may be dropped later, and the loops that go on may never ask for such buffers."""
        with self._lock:
            self._loops -= 1
            self._stock = _Stock() if self._loops else None

    def empty(self, shape: Sequence[int], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """Its memory serves no one else until the array and all views of it are gone."""
        size, stock = math.prod(shape) * np.dtype(dtype).itemsize, self._stock
        if stock is None or size < _LEAST_BYTES:
            return np.empty(shape, dtype)
        with self._lock:
            buffer = stock.take(size)
        # Through a memoryview, so that every view has this array as its base, and not the buffer.
        array = np.frombuffer(buffer.data[:size], dtype)
        weakref.finalize(array, _give_back, weakref.ref(stock), buffer).atexit = False
        return array.reshape(shape)


class _Stock:
    def __init__(self) -> None:
        self.returned: deque[NDArray[np.uint8]] = deque()
        """Filled without a lock, since an array may die anywhere."""
        self._idle: list[NDArray[np.uint8]] = []  # the least recently used first
        self._taken = self._in_use = self._peak = self._earlier_peak = 0

    def take(self, size: int) -> NDArray[np.uint8]:
        while self.returned:
            self._idle.append(self.returned.popleft())
            self._in_use -= len(self._idle[-1])
        fitting = [at for at, each in enumerate(self._idle) if size <= len(each) <= _SPARE * size]
        # A little over, so that a group of slightly larger files fits too.
        buffer = self._idle.pop(fitting[-1]) if fitting else np.empty(size + size // 16, np.uint8)
        self._in_use += len(buffer)
        self._taken += 1
        if not self._taken % _PERIOD:
            self._earlier_peak, self._peak = self._peak, 0
        self._peak = max(self._peak, self._in_use)
        excess = self._in_use + sum(map(len, self._idle)) - _SPARE * max(self._peak, self._earlier_peak)
        while excess > 0:
            excess -= len(self._idle.pop(0))
        return buffer


def _give_back(stock: "weakref.ref[_Stock]", buffer: NDArray[np.uint8]) -> None:
    if living := stock():
        living.returned.append(buffer)


HOST_BUFFERS = HostBuffers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=HOST_BUFFERS.reset)
