"""Any iterable's batches, on the device ahead of use."""

import atexit
import os
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from copy import copy
from functools import partial
from typing import Any

import torch

from framepipe.adapters.arguments import check_count, check_device
from framepipe.adapters.copier import Copier, Transfer
from framepipe.adapters.nested import map_tensors
from framepipe.adapters.source_thread import SourceThread, finish_all
from framepipe.device.resolve import resolve_device
from framepipe.errors import ConfigError

# Not state_dict: the source's would count batches that were read ahead and never delivered.
_PASSED_THROUGH = frozenset({"batch_sampler", "batch_size", "dataset", "sampler", "set_epoch"})

# After a break, a source that takes longer than this over an item is left to finish it alone.
_PATIENCE_S = 1.0

_running: set["_Reader"] = set()


def prefetch(iterable: Iterable[Any], device: str | torch.device = "auto", *, ahead: int = 2) -> "Prefetch":
    """Loop over `iterable` with its tensors and arrays already on `device`.

    A thread of this process reads up to `ahead` items, pins them and copies them beside the
    model's work. Containers keep their types, arrays become tensors, and the rest is left as it is.
    """
    if not isinstance(iterable, Iterable) and not hasattr(iterable, "__getitem__"):
        raise ConfigError(
            f"prefetch got a {type(iterable).__name__}, which can't be looped over.",
            "Pass a DataLoader, a list or a generator; a generator function must be called first.",
        )
    return Prefetch(iterable, check_device(device), check_count("ahead", ahead))


class Prefetch:
    """What `prefetch` returns. It can be looped over as often as its source can."""

    def __init__(self, source: Iterable[Any], device: str, ahead: int) -> None:
        self._source, self._device, self._ahead = source, device, ahead
        self._kept: _Reader | None = None

    def __len__(self) -> int:
        return len(self._source)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return True  # or Python would ask len() of a generator

    def __getattr__(self, name: str) -> Any:
        if name not in _PASSED_THROUGH:
            raise AttributeError(f"prefetch(...) has no attribute {name!r}")
        return getattr(self._source, name)

    def __iter__(self) -> Iterator[Any]:
        reader = self._kept if self._kept and self._kept.process == os.getpid() else self._open()
        try:
            while reader.wait():
                yield reader.take()
        finally:
            # Persistent workers serve the loader's next loop too, so that read has to end first.
            reader.stop(None if getattr(self._source, "persistent_workers", False) else _PATIENCE_S)

    def _open(self) -> "_Reader":
        copier = Copier(resolve_device(self._device), self._ahead)
        for earlier in list(_running):
            if earlier.source is self._source and earlier.stopping:
                earlier.stop(None)
        reader = _Reader(self._source, copier, self._ahead)
        if isinstance(self._source, Iterator):
            self._kept = reader  # it won't give again what was read ahead of a break
        return reader


class _Reader:
    """Reads ahead on a thread, from the first `wait` until `stop`, and again at a later `wait`."""

    def __init__(self, source: Iterable[Any], copier: Copier, ahead: int) -> None:
        self.source, self._copier, self._ahead = source, copier, ahead
        # Here on the consumer's thread, where a DataLoader can watch for its workers' signals.
        self._items: Iterator[Any] | None = iter(source)
        self._ready: deque[tuple[Any, Transfer]] = deque()
        self._error: BaseException | None = None
        self._changed = threading.Condition()
        self._thread: SourceThread | None = None
        self.process = os.getpid()
        self.stopping = False

    def wait(self) -> bool:
        """Whether there is another item. The source's error is raised in its turn."""
        with self._changed:
            self._start()
            while not self._ready and self._items is not None:
                self._changed.wait(0.1)  # on Windows, Ctrl-C doesn't break an endless wait
                self._start()  # an earlier loop over the same iterator may have ended just now
            if not self._ready and self._error is not None:
                try:
                    raise self._error
                finally:
                    self._error = None
            return bool(self._ready)

    def take(self) -> Any:
        with self._changed:
            item, transfer = self._ready.popleft()
            self._copier.receive(transfer)
            self._changed.notify_all()
        return item

    def stop(self, patience_s: float | None) -> None:
        # A fork has the object but not the thread, and an interpreter that is ending no longer runs it.
        if self.process != os.getpid() or sys.is_finalizing():
            return
        with self._changed:
            self.stopping, thread = True, self._thread
            self._changed.notify_all()
        if thread is not None and thread is not threading.current_thread():
            thread.join(patience_s)

    def _start(self) -> None:
        self.stopping = False
        if self._thread is None and self._items is not None:
            self._thread = SourceThread(partial(self._work, grad=torch.is_grad_enabled()))
            _running.add(self)
            self._thread.start()

    def _work(self, grad: bool) -> None:
        torch.set_grad_enabled(grad)
        while self._await_room():
            try:
                self._read()
            except BaseException as error:
                with self._changed:
                    self._items, self._error = None, None if isinstance(error, StopIteration) else error
                    self._changed.notify_all()

    def _await_room(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self.stopping or len(self._ready) < self._ahead)
            if self.stopping or self._items is None:
                self._thread = None
                _running.discard(self)
                return False
            return True

    def _read(self) -> None:
        assert self._items is not None and self._thread is not None
        with self._copier.as_consumer():
            item = self._thread.read(self._items)
        with self._copier.transfer() as transfer:
            move, other = (
                partial(self._copier.copy, transfer=transfer),
                partial(self._move_itself, transfer=transfer),
            )
            item = map_tensors(item, move, other)
        with self._changed:
            self._ready.append((item, transfer))
            self._changed.notify_all()

    def _move_itself(self, value: Any, transfer: Transfer) -> Any:
        """An object of an unknown kind, such as a graph, through its own `to` if it has one."""
        if not callable(getattr(type(value), "to", None)):
            return value
        return self._copier.in_line(lambda: copy(value).to(self._copier.device), transfer)


@atexit.register
def _stop_all() -> None:
    for reader in list(_running):
        reader.stop(0)
    finish_all()  # a reader that has stopped may still be freeing its source and its tensors
