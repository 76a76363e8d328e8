"""Sizing and reading many files in one Linux system call, through io_uring.

Python's own calls give up and retake the GIL four times a file, and that, not the disk, is what
limits a loader on many threads. This is only a short cut: whatever it reports as failed, for any
reason (another system, an old kernel, a container that forbids io_uring), is done the plain way.
"""

import contextlib
import ctypes
import errno
import itertools
import mmap
import os
import platform
import sys
import threading
import weakref
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from framepipe.device.turns import step_aside

_SETUP, _ENTER, _REGISTER = 425, 426, 427
_OPEN, _CLOSE, _STATX, _READ = 18, 19, 21, 22
_FIXED_FILE, _HARD_LINK = 1, 8
_GET_EVENTS, _REGISTER_FILES, _ENTRIES_OFFSET = 1, 2, 0x10000000
_LINKED_FILE_FEATURE = 1 << 12  # Linux 5.18: a read may use the file that the entry before it opens
_WORKING_DIRECTORY, _STATX_SIZE, _SIZE_FIELD = -100, 0x200, 5
_ENTRY = np.dtype(
    {
        "names": ["operation", "flags", "file", "offset", "address", "length", "tag", "slot"],
        "formats": ["u1", "u1", "i4", "u8", "u8", "u4", "u8", "u4"],
        "offsets": [0, 1, 4, 8, 16, 24, 32, 44],
        "itemsize": 64,
    }
)
_COMPLETION = np.dtype([("tag", "u8"), ("result", "i4"), ("flags", "u4")])
# Positions in io_uring_params, counted in 32-bit words.
_SQ_SIZE, _CQ_SIZE, _FEATURES, _SQ_TAIL, _SQ_ARRAY, _CQ_HEAD, _CQ_TAIL, _CQ_ENTRIES = (
    0,
    1,
    5,
    11,
    16,
    20,
    21,
    25,
)

_SUPPORTED = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")
_FILES = 160  # in one call
_FEWEST = 2  # one file is not worth setting a ring up for
_this_thread = threading.local()


def sizes(paths: Sequence[str]) -> NDArray[np.int64]:
    """Each file's size; negative where that failed."""
    names, addresses = _c_strings(paths)
    records = np.empty((len(paths), 32), np.int64)
    entries = _entries(len(paths), 1)
    entries["operation"], entries["file"], entries["length"] = _STATX, _WORKING_DIRECTORY, _STATX_SIZE
    entries["address"][:, 0] = addresses
    entries["offset"][:, 0] = records.ctypes.data + records.strides[0] * np.arange(len(paths))
    results = _run(entries)
    del names
    return np.where(results[:, 0] < 0, -1, records[:, _SIZE_FIELD])


def read(paths: Sequence[str], targets: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Read each file to its target address. Gives the bytes read; negative where that failed."""
    names, addresses = _c_strings(paths)
    entries = _entries(len(paths), 3)
    opens, reads, closes = entries.T
    slots = np.arange(len(paths)) % _FILES  # in the ring's own table, so no descriptor is used
    opens["operation"], opens["flags"], opens["file"] = _OPEN, _HARD_LINK, _WORKING_DIRECTORY
    opens["address"], opens["slot"] = addresses, slots + 1
    reads["operation"], reads["flags"], reads["file"] = _READ, _HARD_LINK | _FIXED_FILE, slots
    reads["address"], reads["length"] = targets, lengths
    closes["operation"], closes["slot"] = _CLOSE, slots + 1
    results = _run(entries)
    del names
    return results[:, 1]


def _entries(files: int, each: int) -> NDArray[np.void]:
    # Not np.zeros, which gives up the GIL.
    return np.frombuffer(bytearray(files * each * _ENTRY.itemsize), _ENTRY).reshape(files, each)


def _c_strings(paths: Sequence[str]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The memory, which must outlive the call that uses it, and each string's address."""
    names = [os.fsencode(path) + b"\0" for path in paths]
    text = np.frombuffer(b"".join(names), np.uint8)
    return text, np.array([*itertools.accumulate(map(len, names), initial=text.ctypes.data)][:-1], np.int64)


def _run(entries: NDArray[np.void]) -> NDArray[np.int64]:
    """The result of each file's entries, once all have completed."""
    results = np.full(entries.shape, -1, np.int64)
    for at in range(0, len(entries) if _SUPPORTED and len(entries) >= _FEWEST else 0, _FILES):
        if ring := _ring():
            ring.run(entries[at : at + _FILES].ravel(), results[at : at + _FILES].ravel())
    return results


def _ring() -> "_Ring | None":
    """This thread's ring, which is closed when the thread ends."""
    if getattr(_this_thread, "pid", None) != os.getpid():  # a fork must not use its parent's
        _this_thread.pid, _this_thread.ring = os.getpid(), None
        with contextlib.suppress(OSError):
            _this_thread.ring = _Ring()
    ring: _Ring | None = _this_thread.ring
    return ring


class _Ring:
    def __init__(self) -> None:
        params, table = np.zeros(30, np.uint32), np.full(_FILES, -1, np.int32)
        self._ring = _call(_SETUP, 3 * _FILES, params.ctypes.data)
        if self._ring < 0:
            raise OSError("io_uring is not allowed")
        weakref.finalize(self, os.close, self._ring).atexit = False  # threads may be using it until later
        self._at = at = params.tolist()
        usable = at[_FEATURES] & _LINKED_FILE_FEATURE
        if not usable or _call(_REGISTER, self._ring, _REGISTER_FILES, table.ctypes.data, _FILES):
            raise OSError("io_uring is too old")
        shared = mmap.mmap(self._ring, at[_SQ_ARRAY] + 4 * at[_SQ_SIZE])
        self._queue = mmap.mmap(self._ring, _ENTRY.itemsize * at[_SQ_SIZE], offset=_ENTRIES_OFFSET)
        self._words = memoryview(shared).cast("I")
        self._order = np.frombuffer(shared, np.uint32, at[_SQ_SIZE], at[_SQ_ARRAY])
        self._completions = np.frombuffer(shared, _COMPLETION, at[_CQ_SIZE], at[_CQ_ENTRIES])

    def run(self, entries: NDArray[np.void], results: NDArray[np.int64]) -> None:
        words, count = self._words, len(entries)
        sq_tail, cq_head, cq_tail = (self._at[field] // 4 for field in (_SQ_TAIL, _CQ_HEAD, _CQ_TAIL))
        entries["tag"] = numbers = np.arange(count)
        self._queue[: entries.nbytes] = entries.tobytes()
        self._order[(words[sq_tail] + numbers) % len(self._order)] = numbers
        words[sq_tail] = (words[sq_tail] + count) % 2**32
        submitted = max(_call(_ENTER, self._ring, count, count, _GET_EVENTS, 0, 0), 0)
        if submitted < count:  # what is left in the queue must never run
            _this_thread.ring = None
        # The kernel writes to the caller's memory until the last completion, so a signal must not end this.
        while (words[cq_tail] - words[cq_head]) % 2**32 < submitted:
            failed = _call(_ENTER, self._ring, 0, submitted, _GET_EVENTS, 0, 0) < 0
            if failed and ctypes.get_errno() != errno.EINTR:
                raise RuntimeError(f"io_uring failed with reads in flight: {os.strerror(ctypes.get_errno())}")
        places = (words[cq_head] + numbers[:submitted]) % len(self._completions)
        results[self._completions["tag"][places]] = self._completions["result"][places]
        words[cq_head] = words[cq_tail]


def _call(*arguments: int) -> int:
    with step_aside():
        return int(_LIBC.syscall(*map(ctypes.c_long, arguments)))


if _SUPPORTED:
    _LIBC = ctypes.CDLL(None, use_errno=True)
