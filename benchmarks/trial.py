"""What a contender is given, and what it hands back."""

import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.workloads import Sizes

NVDEC_ENGINES = 7  # of an H100 or H200
WINDOW = 8


@dataclass(frozen=True)
class Trial:
    work: Path
    sizes: Sizes
    workload: str
    batch_size: int
    device: str
    seconds: float  # the least that a repeat lasts
    repeats: int
    settings: tuple[str, ...] = ()  # KEY=VALUE, over the keys that a case gives framepipe
    constants: tuple[tuple[str, Any], ...] = ()  # by dotted name, values in place of the source's
    profile: Path | None = None  # a folder for the stacks of the timed repeats
    others_mb: float | None = None  # the rest of the machine's memory, as the contender's process starts

    @property
    def folder(self) -> Path:
        return self.work / self.workload

    def files(self, pattern: str) -> list[str]:
        return sorted(map(str, self.folder.glob(pattern)))


@dataclass(frozen=True)
class Spread:
    median: float
    min: float
    max: float
    repeats: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(statistics.median(values), min(values), max(values), len(values))


@dataclass
class Result:
    rate: Spread  # samples a second
    cores: float  # processor time over wall time, worker processes included
    host_mb: float  # the peak, worker processes and their queues included
    device_mb: float | None  # in use on the whole GPU at the end, when caching allocators hold their peak
    decoders: dict[str, dict[str, int]] = field(default_factory=dict)  # frames, by stream and decoder
    checked: int = 0  # frames of the timed run found equal to a plain CPU decode
    figures: dict[str, float] = field(default_factory=dict)  # whatever else the case's targets need


def usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
