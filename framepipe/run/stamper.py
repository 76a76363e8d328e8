"""Stamping the inputs in threads, a little ahead of the loop. It reads each file again, from the cache."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from framepipe.run.inputs import Inputs
from framepipe.run.stamps import Stamp

_THREADS, _SAMPLES_A_TASK = 6, 8


class Stamper:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="framepipe-stamp")
        self._begun: dict[int, tuple[Future[list[Stamp]], int]] = {}
        self._furthest = -1

    def take(self, samples: NDArray[np.int64]) -> dict[str, Stamp]:
        """By name, the stamps of those files of these samples that had none."""
        self._begin(files := self._inputs.unstamped(samples))
        self._inputs.stamped[files] = True
        begun = {self._inputs.names[file]: self._begun.pop(file) for file in files}
        return {name: task.result()[place] for name, (task, place) in begun.items()}

    def expect(self, samples: NDArray[np.int64], batch_size: int) -> None:
        """Make a start on the first of these ascending samples."""
        near = samples[: batch_size + 2 * _THREADS * _SAMPLES_A_TASK]
        new = near[near.searchsorted(self._furthest, "right") :]
        while len(new) >= _SAMPLES_A_TASK:
            self._begin(self._inputs.unstamped(new[:_SAMPLES_A_TASK]))
            self._furthest, new = new.item(_SAMPLES_A_TASK - 1), new[_SAMPLES_A_TASK:]

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _begin(self, files: list[int]) -> None:
        if files := [file for file in files if file not in self._begun]:
            task = self._pool.submit(self._inputs.stamps, files)
            self._begun |= {file: (task, place) for place, file in enumerate(files)}
