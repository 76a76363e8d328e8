"""Where the time went, and which decoder did what."""

import os
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any


class Stats:
    """Totals since the pipeline was made. Workers and the consumer add to them at once."""

    _lock = threading.RLock()  # a signal's handler may ask for a report

    def __init__(self) -> None:
        self._frames: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._declined: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self.skipped: list[dict[str, Any]] = []
        self.samples = self.batches = 0

    def __reduce__(self) -> tuple[type["Stats"], tuple[()]]:
        return Stats, ()

    def count(self, streams: Iterable[str], decoder: str, frames: int, declined: Iterable[str] = ()) -> None:
        reasons = [f"{decoder}: {reason}" for reason in declined]
        with self._lock:
            for stream in streams:
                self._frames[stream][decoder] += frames
                for reason in reasons:
                    self._declined[stream][reason] += 1

    def spend(self, stage: str, seconds: float) -> None:
        with self._lock:
            self._seconds[stage] += seconds

    def delivered(self, samples: int, assemble_s: float, transform_s: float) -> None:
        with self._lock:
            self.batches, self.samples = self.batches + 1, self.samples + samples
            self._seconds["assemble"] += assemble_s
            self._seconds["transform"] += transform_s

    def report(self, streams: Iterable[str]) -> dict[str, Any]:
        with self._lock:
            return {
                "samples": self.samples,
                "batches": self.batches,
                "frames": {stream: dict(+self._frames[stream]) for stream in streams},
                "declined": {stream: dict(self._declined[stream]) for stream in streams},
                "seconds": dict(self._seconds),
                "skipped": list(self.skipped),
            }


if hasattr(os, "register_at_fork"):  # a thread that the fork lacks may have held it
    os.register_at_fork(after_in_child=lambda: setattr(Stats, "_lock", threading.RLock()))
