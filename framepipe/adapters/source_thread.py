"""A thread that runs a user's source, and is out of torch before the interpreter ends.

It is a daemon, because a source may block for ever. But Python ends a daemon by unwinding its stack when
it next asks for the GIL, and inside torch that aborts the process.
"""

import ctypes
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import psutil

_IDLE_S = 1.0  # a source that uses no processor time for this long is blocked, not computing
_LONGEST_S = 60.0  # a call may spin for ever, as one that waits for a dead rank does

_started: set["SourceThread"] = set()


class SourceThread(threading.Thread):
    def __init__(self, work: Callable[[], None]) -> None:
        super().__init__(target=work, name="framepipe-prefetch", daemon=True)
        self._in_source = False

    def start(self) -> None:
        super().start()
        _started.difference_update([thread for thread in list(_started) if not thread.is_alive()])
        _started.add(self)

    def read(self, items: Iterator[Any]) -> Any:
        """`next(items)`, called on this thread."""
        self._in_source = True
        try:
            return next(items)
        finally:
            self._in_source = False

    def finish(self) -> None:
        """Wait for the thread's end, unless its source is blocked. A slow source is interrupted."""
        deadline, used = time.monotonic() + _LONGEST_S, self._processor_seconds()
        self.join(_IDLE_S)
        if self._in_source and self.ident is not None:
            # Raised once the present call returns, so even a blocked source will not go on into torch.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(self.ident), ctypes.py_object(SystemExit)
            )
            self.join(_IDLE_S)
        while self.is_alive() and time.monotonic() < deadline:
            before, used = used, self._processor_seconds()
            if self._in_source and used == before:
                return
            self.join(_IDLE_S)

    def _processor_seconds(self) -> float:
        threads = psutil.Process().threads()
        return sum(each.user_time + each.system_time for each in threads if each.id == self.native_id)


def finish_all() -> None:
    """For the program's end, once every thread has been told to stop."""
    for thread in list(_started):
        if thread.is_alive():
            thread.finish()
