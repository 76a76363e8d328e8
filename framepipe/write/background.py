"""The threads that encode while the loop goes on, and the bound on what waits for them."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.device.host_buffers import HOST_BUFFERS
from framepipe.device.transfer import download, mark
from framepipe.errors import OutputError
from framepipe.write.packing import Packed, PackedSample

DEFAULT_MEMORY_LIMIT = 1 << 29
_LEAST_COST = 1 << 16
"""What a waiting sample counts as, however small it is."""


class Staged:
    """A packed field on its way to the host."""

    def __init__(self, packed: Packed, field: str, files: Sequence[str]) -> None:
        self._field, self._files = field, files
        self._tensors = [_to_host(tensor) for tensor in packed.tensors]
        self._checks = [check._replace(values=_to_host(check.values)) for check in packed.checks]
        self._copied = mark(packed.tensors[0].device)

    def frame(self, row: int, shown: str) -> PackedSample:
        """Wait for one sample, and raise if it cannot be written to the path `shown`."""
        return PackedSample(tuple(array[row, ...] for array in self.arrays({row: shown})), self._files[row])

    def arrays(self, shown: Mapping[int, str]) -> list[NDArray[Any]]:
        """Wait for the whole batch, and raise if one of these rows cannot be written to its path."""
        if self._copied is not None:
            self._copied.synchronize()
        for values, fault, advice in self._checks:
            found = values.numpy()
            for row, path in shown.items():
                if not math.isnan(found[row]):
                    raise OutputError(
                        f"{self._field!r} of '{self._files[row]}' has the value {found[row]:g}, {fault}.",
                        f"It cannot be written to '{path}'.",
                        advice,
                    )
        return [tensor.numpy() for tensor in self._tensors]


class Background:
    """Runs tasks in pools of threads. The first failure is raised in the thread that gives the tasks."""

    def __init__(self, memory_limit: int) -> None:
        self._limit, self._held = memory_limit, 0
        self._changed = threading.Condition()
        self._pools: list[ThreadPoolExecutor] = []
        self._failure: BaseException | None = None
        self._cancelled = False

    def pool(self, threads: int) -> ThreadPoolExecutor:
        self._pools.append(ThreadPoolExecutor(threads, thread_name_prefix="framepipe-write"))
        return self._pools[-1]

    def stage(self, packed: Packed, field: str, files: Sequence[str]) -> tuple[Staged, int]:
        """Start copying a batch back, once there is room for it. Also gives each sample's cost."""
        cost = max(sum(tensor.nbytes for tensor in packed.tensors) // len(files), _LEAST_COST)
        with self._changed:
            # A batch larger than the limit goes alone. Windows cannot interrupt an endless wait.
            while self._held and self._held + cost * len(files) > self._limit and not self._failure:
                self._changed.wait(0.2)
        self.raise_failure()
        return Staged(packed, field, files), cost

    def submit(
        self, pool: ThreadPoolExecutor, cost: int, task: Callable[..., None], *arguments: Any
    ) -> Future[None]:
        with self._changed:
            self._held += cost
        return pool.submit(self._run, cost, task, *arguments)

    def cancel(self) -> None:
        """Drop the tasks that have not started."""
        self._cancelled = True

    def drain(self) -> None:
        """Wait for every task, and end the threads."""
        try:
            with self._changed:
                while self._held and not self._cancelled:
                    self._changed.wait(0.2)
        except BaseException:
            self.cancel()
            raise
        finally:
            for pool in self._pools:
                pool.shutdown()

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _run(self, cost: int, task: Callable[..., None], *arguments: Any) -> None:
        try:
            if not (self._cancelled or self._failure):
                task(*arguments)
        except BaseException as error:
            self._failure = self._failure or error
        finally:
            with self._changed:
                self._held -= cost
                self._changed.notify_all()


def _to_host(tensor: Tensor) -> Tensor:
    if tensor.is_cuda:
        return download(tensor)
    # The caller may change the batch as soon as it has it back. torch would copy on a team of threads,
    # which then spin beside the encoders.
    values = tensor.numpy(force=True)
    np.copyto(copy := HOST_BUFFERS.empty(values.shape, values.dtype), values)
    return torch.from_numpy(copy)
