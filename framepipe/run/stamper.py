"""Stamping the inputs in threads, a little ahead of the loop. It reads each file again, from the cache."""

from bisect import bisect_right
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from framepipe.run.inputs import Inputs
from framepipe.run.stamps import Stamp

_THREADS, _FILES_A_TASK, _SAMPLES_AHEAD = 8, 16, 128


class Stamper:
    """For those files of some ascending samples that have no stamp yet."""

    def __init__(self, inputs: Inputs, samples: NDArray[np.int64]) -> None:
        self._inputs, self._taken, self._begun = inputs, 0, 0
        self._files, self._first_samples = inputs.unstamped(samples)
        self._pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="framepipe-stamp")
        self._tasks: deque[Future[list[Stamp]]] = deque()
        self._ready: deque[Stamp] = deque()
        self._begin_near(samples.item(0))

    def up_to(self, sample: int) -> dict[str, Stamp]:
        """By name, the stamps that no earlier call gave, of the files that are read up to this sample."""
        self._begin_near(sample)
        files = self._files[self._taken : bisect_right(self._first_samples, sample)]
        while len(self._ready) < len(files):
            self._ready += self._tasks.popleft().result()
        self._taken += len(files)
        self._inputs.stamped[files] = True
        return {self._inputs.names[file]: self._ready.popleft() for file in files}

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _begin_near(self, sample: int) -> None:
        soon, near = (bisect_right(self._first_samples, sample + each * _SAMPLES_AHEAD) for each in (1, 2))
        while self._begun < soon:
            files = self._files[self._begun : min(self._begun + _FILES_A_TASK, near)]
            self._tasks.append(self._pool.submit(self._inputs.stamps, files))
            self._begun += len(files)
