"""The processor time and memory that this process and its workers use."""

import threading
import time

import psutil
import torch

MB = 1e6


class PeakMemory:
    """The largest resident size seen inside a `with` block."""

    def __init__(self, interval_s: float = 0.05) -> None:
        self.mb = resident_mb()
        self._stop = threading.Event()
        self._watcher = threading.Thread(target=self._watch, args=(interval_s,), daemon=True)

    def __enter__(self) -> "PeakMemory":
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._watcher.join()
        self.mb = max(self.mb, resident_mb())

    def _watch(self, interval_s: float) -> None:
        while not self._stop.wait(interval_s):
            self.mb = max(self.mb, resident_mb())


def resident_mb() -> float:
    return float(psutil.Process().memory_info().rss / MB)


def workers_mb() -> float:
    """A lower bound: pages that workers share, and batches waiting in their queues, are left out."""
    return float(sum(worker.memory_full_info().uss for worker in psutil.Process().children()) / MB)


def device_mb() -> float | None:
    """Asked of the driver, because DALI and NVDEC do not allocate through torch."""
    if not torch.cuda.is_initialized():
        return None
    free, total = torch.cuda.mem_get_info()
    return (total - free) / MB


def processor_seconds() -> float:
    process = psutil.Process()
    own, workers = process.cpu_times(), [worker.cpu_times() for worker in process.children()]
    finished = own.children_user + own.children_system
    return float(time.process_time() + finished + sum(times.user + times.system for times in workers))
