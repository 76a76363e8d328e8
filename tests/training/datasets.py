"""What DataLoader workers run. A spawned worker has to import it, so it can't be in a test file."""

import ctypes
import sys

import torch
from torch.utils.data import IterableDataset, get_worker_info

from framepipe import Error, Pipeline, prefetch


def holds_cuda_context():
    """Asks the driver, since a context may exist that torch knows nothing of."""
    if not torch.cuda.device_count():
        return False
    driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    flags, active = ctypes.c_uint(), ctypes.c_int()
    failed = driver.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(active))
    return not failed and bool(active.value)


class Rows:
    """Eight rows, each passed through the tensor method named `finish`."""

    def __init__(self, finish="clone"):
        self.finish = finish

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return {"x": getattr(torch.tensor(index), self.finish)(), "context": holds_cuda_context()}


class Batches(IterableDataset):
    """A pipeline's batches, or the error that looping over it gives."""

    def __init__(self, pipe):
        self.pipe = pipe

    def source(self):
        return self.pipe

    def __iter__(self):
        try:
            for batch in self.source():
                yield batch, holds_cuda_context()
        except Error as error:
            yield error


class Prefetched(Batches):
    def source(self):
        return prefetch(self.pipe, "cuda")


class ShardedByHand(Batches):
    def source(self):
        worker = get_worker_info()
        return Pipeline(
            **self.pipe, shard={"rank": worker.id, "world_size": worker.num_workers, "even": False}
        )
