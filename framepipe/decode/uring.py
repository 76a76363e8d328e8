"""Sizing and reading many files in one Linux system call, through io_uring.

Python's own calls give up and retake the GIL four times a file, and that, not the disk, is what
limits a loader on many threads. This is only a short cut: whatever it reports as failed, for any
reason (another system, an old kernel, a container that forbids io_uring), is done the plain way.

NumPy's `zeros`, `arange` and indexing by arrays give up the GIL too, so they are avoided here.
"""

import contextlib
import ctypes
import errno
import functools
import mmap
import os
import platform
import sys
import threading
import weakref
from collections.abc import Sequence
from typing import NamedTuple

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
_COMPLETION = np.dtype([("tag", "i8"), ("result", "i4"), ("flags", "u4")])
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
_FILES = 160  # read in one call
_ENTRIES = 3 * _FILES
_NUMBERS = np.arange(_ENTRIES)
_FEWEST = 4  # fewer files are not worth setting a ring up for
_this_thread = threading.local()


class Names(NamedTuple):
    """Paths as C strings."""

    text: NDArray[np.uint8]
    addresses: NDArray[np.int64]

    @classmethod
    def of(cls, paths: Sequence[str]) -> "Names":
        joined = "\0".join([*paths, ""])
        text = np.frombuffer(os.fsencode(joined), np.uint8)
        lengths = np.fromiter(map(len, paths if joined.isascii() else map(os.fsencode, paths)), np.int64) + 1
        return cls(text, text.ctypes.data + lengths.cumsum() - lengths)

    def part(self, rows: slice) -> "Names":
        return Names(self.text, self.addresses[rows])


def sizes(names: Names) -> NDArray[np.int64]:
    """Each file's size; negative where that failed."""
    found = np.empty_like(names.addresses)
    for at in range(0, len(found), _ENTRIES):
        part = slice(at, at + _ENTRIES)
        count = len(found[part])
        entries, records = _first(_sizing(), count), np.empty((count, 32), np.int64)
        entries["address"] = names.addresses[part]
        entries["offset"] = records.ctypes.data + records.strides[0] * _NUMBERS[:count]
        found[part] = np.where(_run(entries) < 0, -1, records[:, _SIZE_FIELD])
    return found


def read(names: Names, targets: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Read each file to its target address. Gives the bytes read; negative where that failed."""
    got = np.empty_like(lengths)
    for at in range(0, len(got), _FILES):
        part = slice(at, at + _FILES)
        entries = _first(_reading(), 3 * len(got[part]))
        addresses = entries["address"]
        addresses[::3], addresses[1::3] = names.addresses[part], targets[part]
        entries["length"][1::3] = lengths[part]
        got[part] = _run(entries, each=3)[1::3]
    return got


@functools.cache
def _sizing() -> bytes:
    """What all calls of `sizes` have in common."""
    entries = np.zeros(_ENTRIES, _ENTRY)
    entries["operation"], entries["file"], entries["length"] = _STATX, _WORKING_DIRECTORY, _STATX_SIZE
    entries["tag"] = _NUMBERS
    return entries.data.tobytes()


@functools.cache
def _reading() -> bytes:
    """What all calls of `read` have in common."""
    entries = np.zeros(_ENTRIES, _ENTRY)
    opens, reads, closes = entries.reshape(_FILES, 3).T
    slots = _NUMBERS[:_FILES]  # in the ring's own table, so no descriptor is used
    opens["operation"], opens["flags"], opens["file"] = _OPEN, _HARD_LINK, _WORKING_DIRECTORY
    reads["operation"], reads["flags"], reads["file"] = _READ, _HARD_LINK | _FIXED_FILE, slots
    closes["operation"], opens["slot"], closes["slot"] = _CLOSE, slots + 1, slots + 1
    entries["tag"] = _NUMBERS
    return entries.data.tobytes()


def _first(entries: bytes, count: int) -> NDArray[np.void]:
    return np.frombuffer(bytearray(entries[: count * _ENTRY.itemsize]), _ENTRY)


def _run(entries: NDArray[np.void], each: int = 1) -> NDArray[np.int32]:
    """The result of each entry, once all have completed. A file has `each` entries."""
    results = np.full(len(entries), -1, np.int32)
    if _SUPPORTED and len(entries) >= each * _FEWEST and (ring := _ring()):
        completed = ring.run(entries)
        results.put(completed["tag"], completed["result"])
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
        self._ring = _call(_SETUP, _ENTRIES, params.ctypes.data)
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
        self._order = self._words[at[_SQ_ARRAY] // 4 :]
        self._in_order = memoryview(np.arange(at[_SQ_SIZE], dtype=np.uint32).tobytes()).cast("I")
        self._completions = memoryview(shared)[at[_CQ_ENTRIES] :][: _COMPLETION.itemsize * at[_CQ_SIZE]]

    def run(self, entries: NDArray[np.void]) -> NDArray[np.void]:
        """The completions, in any order."""
        words, count = self._words, len(entries)
        sq_tail, cq_head, cq_tail = (self._at[field] // 4 for field in (_SQ_TAIL, _CQ_HEAD, _CQ_TAIL))
        self._queue[: entries.nbytes] = entries.tobytes()
        left = -words[sq_tail] % len(self._order) or len(self._order)  # before the queue wraps round
        self._order[-left:], self._order[:-left] = self._in_order[:left], self._in_order[left:]
        words[sq_tail] = (words[sq_tail] + count) % 2**32
        submitted = max(self._enter(count, count), 0)
        if submitted < count:  # what is left in the queue must never run
            _this_thread.ring = None
        # The kernel writes to the caller's memory until the last completion, so a signal must not end this.
        while (words[cq_tail] - words[cq_head]) % 2**32 < submitted:
            failed = self._enter(0, submitted) < 0
            if failed and ctypes.get_errno() != errno.EINTR:
                raise RuntimeError(f"io_uring failed with reads in flight: {os.strerror(ctypes.get_errno())}")
        first = words[cq_head] * _COMPLETION.itemsize % len(self._completions)
        completed = bytes(self._completions[first:]) + self._completions[:first]
        words[cq_head] = words[cq_tail]
        return np.frombuffer(completed, _COMPLETION, submitted)

    def _enter(self, submit: int, wait_for: int) -> int:
        with step_aside():
            return _call(_ENTER, self._ring, submit, wait_for, _GET_EVENTS, 0, 0)


def _call(*arguments: int) -> int:
    return int(_LIBC.syscall(*map(ctypes.c_long, arguments)))


if _SUPPORTED:
    _LIBC = ctypes.CDLL(None, use_errno=True)
