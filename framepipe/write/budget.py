"""How many video encoders run at once, and with how many threads, within a bound on their memory.

An encoder leaves cores idle while it starts and while it drains, so neighbouring segments overlap. But each
holds about a hundred frames' worth of memory, and more with each thread.
"""

import ctypes
import sys
from typing import NamedTuple

WAITING = 160 << 20
"""Bytes of frames that wait for the encoders, unless `memory_limit` is given."""
MOST_AT_ONCE = 3
_BYTES_A_CORE, _LEAST_CORES = 86_000_000, 16
_SHORT = 100
"""Frames in a segment of which starting and draining are so large a part that two must overlap."""
_MOST_X264_THREADS = 34
# In frames' worth of memory, measured at 3840x1080 with the preset veryfast.
_X264_FIXED, _X264_A_THREAD, _X265 = 53, 5.6, 140


class Share(NamedTuple):
    at_once: int
    threads: int
    """Of each encoder. They decide its bytes, so no `memory_limit` or number of workers changes them."""


def share(frame_bytes: int, segment_frames: int | None, cores: int, *, hevc: bool, limit: int = 0) -> Share:
    """`limit` may allow more encoders than the usual budget does."""
    budget = _BYTES_A_CORE * max(cores, _LEAST_CORES)

    def fitting(threads: int, room: int) -> int:
        return int(room / frame_bytes / (_X265 if hevc else _X264_FIXED + _X264_A_THREAD * threads))

    threads, fewer = min(max(cores * 3 // 2, 1), _MOST_X264_THREADS), max(cores // 2, 1)
    short = segment_frames and segment_frames <= _SHORT
    if hevc:
        threads = cores
    elif short and fitting(threads, budget) < 2 <= fitting(fewer, budget):
        threads = fewer
    return Share(min(max(fitting(threads, max(budget, limit)), 1), MOST_AT_ONCE), threads)


def release_freed_memory() -> None:
    """glibc keeps a closed encoder's frames in the arena of each thread that ever ran one."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
