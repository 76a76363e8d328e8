"""The processor time and memory that this process and its workers use."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
import torch

MB = 1e6
_MACHINE, _STATUS = Path("/proc/meminfo"), Path("/proc/self/status")


class PeakMemory:
    """The largest figure that `measure` gives inside a `with` block."""

    def __init__(self, measure: Callable[[], float], interval_s: float = 0.05) -> None:
        self._measure = measure
        self.mb = measure()
        self._stop = threading.Event()
        self._watcher = threading.Thread(target=self._watch, args=(interval_s,), daemon=True)

    def __enter__(self) -> "PeakMemory":
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._watcher.join()
        self.mb = max(self.mb, self._measure())

    def _watch(self, interval_s: float) -> None:
        while not self._stop.wait(interval_s):
            self.mb = max(self.mb, self._measure())


def resident_mb() -> float:
    return float(psutil.Process().memory_info().rss / MB)


def loader_mb(others_mb: float | None) -> float:
    """What this process and its workers hold. `others_mb` is from before any of those started."""
    if others_mb is None:
        return resident_mb() + sum(worker.memory_info().rss for worker in psutil.Process().children()) / MB
    # Forked workers share pages, and a batch in their queue is in no process at all: only the machine knows.
    return _machine_mb() - others_mb + _sum_mb(_STATUS, "RssFile")


def others_mb() -> float | None:
    """What the rest of the machine holds, where the system tells."""
    return _machine_mb() - _sum_mb(_STATUS, "RssAnon", "RssShmem") if _STATUS.exists() else None


def _machine_mb() -> float:
    return _sum_mb(_MACHINE, "AnonPages", "Shmem")


def _sum_mb(table: Path, *keys: str) -> float:
    rows = (line.partition(":") for line in table.read_text().splitlines())
    return sum(int(value.split()[0]) for key, _, value in rows if key in keys) * 1024 / MB


def device_mb() -> float | None:
    """Asked of the driver, because DALI and NVDEC do not allocate through torch."""
    if not torch.cuda.is_initialized():
        return None
    free, total = torch.cuda.mem_get_info()
    return (total - free) / MB


@contextlib.contextmanager
def device_peak(device: str) -> Iterator[dict[str, float]]:
    """Gives figures that, after the block, hold the whole GPU's use before it and at its peak.

    Entered before any other use of CUDA, the first is what an idle CUDA process takes.
    """
    figures: dict[str, float] = {}
    if device == "cpu":
        yield figures
        return
    torch.cuda.synchronize()
    with PeakMemory(lambda: device_mb() or 0) as memory:
        figures["device_before_mb"] = memory.mb
        yield figures
    # torch knows its own peak, even one that came and went between two looks.
    given_back = (torch.cuda.max_memory_reserved() - torch.cuda.memory_reserved()) / MB
    figures["device_peak_mb"] = max(memory.mb, (device_mb() or 0) + given_back)
    figures["torch_reserved_mb"] = torch.cuda.max_memory_reserved() / MB
    figures["torch_allocated_mb"] = torch.cuda.max_memory_allocated() / MB


def processor_seconds() -> float:
    process = psutil.Process()
    own, workers = process.cpu_times(), [worker.cpu_times() for worker in process.children()]
    finished = own.children_user + own.children_system
    return float(time.process_time() + finished + sum(times.user + times.system for times in workers))
