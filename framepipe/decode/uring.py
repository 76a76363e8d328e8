"""Sizing and reading many files in one Linux system call, through io_uring.

Python's own calls give up and retake the GIL four times a file, and that, not the disk, is what
limits a loader on many threads. This is only a short cut: whatever it reports as failed, for any
reason (another system, an old kernel, a container that forbids io_uring), is done the plain way.
"""

import ctypes
import errno
import mmap
import os
import platform
import sys
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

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
_FEATURES, _SQ_TAIL, _SQ_ARRAY, _CQ_TAIL, _CQ_ENTRIES = 5, 11, 16, 21, 25

_SUPPORTED = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")
_FEWEST = 8  # below this, setting a ring up costs more than it saves


def sizes(paths: Sequence[str]) -> NDArray[np.int64]:
    """Each file's size; negative where that failed."""
    names, addresses = _c_strings(paths)
    records = np.zeros((len(paths), 32), np.int64)
    entries = np.zeros(len(paths), _ENTRY)
    entries["operation"], entries["file"], entries["length"] = _STATX, _WORKING_DIRECTORY, _STATX_SIZE
    entries["address"], entries["offset"] = addresses, records.ctypes.data + 256 * np.arange(len(paths))
    results = _run(entries, len(paths))
    del names
    return np.where(results < 0, -1, records[:, _SIZE_FIELD])


def read(paths: Sequence[str], targets: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Read each file to its target address. Gives the bytes read; negative where that failed."""
    names, addresses = _c_strings(paths)
    entries = np.zeros((len(paths), 3), _ENTRY)
    opens, reads, closes = entries.T
    slots = np.arange(len(paths))  # in the ring's own table, so no descriptor is used
    opens["operation"], opens["flags"], opens["file"] = _OPEN, _HARD_LINK, _WORKING_DIRECTORY
    opens["address"], opens["slot"] = addresses, slots + 1
    reads["operation"], reads["flags"], reads["file"] = _READ, _HARD_LINK | _FIXED_FILE, slots
    reads["address"], reads["length"] = targets, lengths
    closes["operation"], closes["slot"] = _CLOSE, slots + 1
    results = _run(entries.ravel(), len(paths))
    del names
    return results[1::3]


def _c_strings(paths: Sequence[str]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The memory, which must outlive the call that uses it, and each string's address."""
    text = np.frombuffer(os.fsencode("\0" + "\0".join(paths) + "\0"), np.uint8)
    return text, text.ctypes.data + 1 + np.flatnonzero(text == 0)[:-1]


def _run(entries: NDArray[np.void], files: int) -> NDArray[np.int64]:
    """Each entry's result, once all have completed."""
    results = np.full(len(entries), -1, np.int64)
    if not _SUPPORTED or files < _FEWEST:
        return results
    params = np.zeros(30, np.uint32)
    ring = _call(_SETUP, len(entries), params.ctypes.data)
    if ring < 0:
        return results
    try:
        table = np.full(files, -1, np.int32)
        usable = params[_FEATURES] & _LINKED_FILE_FEATURE
        if usable and _call(_REGISTER, ring, _REGISTER_FILES, table.ctypes.data, files) == 0:
            entries["tag"] = np.arange(len(entries))
            done = _submit(ring, params.tolist(), entries)
            results[done["tag"]] = done["result"]
    except OSError:  # mapping the ring takes descriptors, and nothing was submitted before that
        pass
    finally:
        os.close(ring)
    return results


def _submit(ring: int, params: list[int], entries: NDArray[np.void]) -> NDArray[np.void]:
    count = len(entries)
    size = params[_SQ_ARRAY] + 4 * params[0]
    shared = np.frombuffer(mmap.mmap(ring, size), np.uint8)
    words = shared.view(np.uint32)
    queue = np.frombuffer(mmap.mmap(ring, _ENTRY.itemsize * params[0], offset=_ENTRIES_OFFSET), np.uint8)
    queue[: entries.nbytes] = entries.view(np.uint8)
    words[params[_SQ_ARRAY] // 4 :][:count] = np.arange(count)
    words[params[_SQ_TAIL] // 4] = count
    submitted = max(_call(_ENTER, ring, count, count, _GET_EVENTS, 0, 0), 0)
    # The kernel writes to the caller's memory until the last completion, so a signal must not end this.
    while words[params[_CQ_TAIL] // 4] < submitted:
        if _call(_ENTER, ring, 0, submitted, _GET_EVENTS, 0, 0) < 0 and ctypes.get_errno() != errno.EINTR:
            raise RuntimeError(f"io_uring failed with reads in flight: {os.strerror(ctypes.get_errno())}")
    return shared[params[_CQ_ENTRIES] :][: submitted * _COMPLETION.itemsize].view(_COMPLETION).copy()


def _call(*arguments: int) -> int:
    return int(_LIBC.syscall(*map(ctypes.c_long, arguments)))


if _SUPPORTED:
    _LIBC = ctypes.CDLL(None, use_errno=True)
