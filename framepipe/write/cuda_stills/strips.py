"""A batch of pictures, encoded in strips that are then joined into files. See strips.cuh."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.device.kernels import Kernels
from framepipe.device.transfer import device_empty, download, side_stream

_JOIN_THREADS = 256


class Strips:
    """Each strip has a slot that holds the most it can come to, since no size is known in advance."""

    def __init__(self, kernels: Kernels, pixels: Tensor, header: bytes, strips: int, slot_bytes: int) -> None:
        self._kernels, self._header, self._strips = kernels, np.frombuffer(header, np.uint8), strips
        self._slots = pixels.new_empty((len(pixels) * strips, -(-slot_bytes // 4)), dtype=torch.int32)
        self._ends = pixels.new_empty((len(pixels) * strips,), dtype=torch.int64)
        self.arguments = (self._slots, self._slots.shape[1], strips, self._ends)
        """For the kernels that fill the slots and note their sizes."""

    def sum_sizes(self) -> Tensor:
        """Once those kernels are queued. Gives the running sum of the files' sizes, without their headers."""
        return self._ends.cumsum_(0)[self._strips - 1 :: self._strips]

    def files(self, sums: NDArray[np.int64]) -> list[NDArray[np.uint8]]:
        """Bring the files to the host, given the result of `sum_sizes`, and free the GPU's memory."""
        header, device = self._header, self._slots.device
        ends = [end + count * len(header) for count, end in enumerate(sums.tolist(), 1)]
        with side_stream(device):
            joined = device_empty((ends[-1],), torch.uint8, device)
            self._kernels.launch(
                "join", len(self._slots), _JOIN_THREADS, *self.arguments, len(header), joined
            )
            on_host = download(joined).numpy()
        del self._slots, self._ends, self.arguments
        files = [on_host[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        for file in files:
            file[: len(header)] = header
        return files


def pictures(pixels: Tensor) -> tuple[Tensor | int, ...]:
    """`[B,C,H,W]` as the kernels' `PICTURES_PARAMETERS`."""
    return pixels, *(stride * pixels.itemsize for stride in pixels.stride()), *pixels.shape[1:]
