"""A batch of pictures, encoded in strips that are then joined into files. See strips.cuh."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.device.kernels import Kernels
from framepipe.device.transfer import copy_bytes, device_empty, host_bytes, side_stream

_JOIN_THREADS = 256


class Strips:
    """Each strip has a slot that holds the most it can come to, since no size is known in advance."""

    def __init__(self, kernels: Kernels, pixels: Tensor, header: bytes, strips: int, slot_bytes: int) -> None:
        self._kernels, self._header, self._strips = kernels, np.frombuffer(header, np.uint8), strips
        self._slots = pixels.new_empty((len(pixels) * strips, -(-slot_bytes // 4)), dtype=torch.int32)
        self.sizes = pixels.new_empty((len(pixels), strips), dtype=torch.int64)
        self.arguments = (self._slots, self._slots.shape[1], strips, self.sizes)
        """For the kernels that fill the slots and note their sizes."""

    def files(self, sizes: NDArray[np.int64]) -> list[NDArray[np.uint8]]:
        """Bring the files to the host, and free the GPU's memory. A copy of `sizes` is used up for that."""
        header, device = self._header, self._slots.device
        sums = np.cumsum(sizes, out=sizes.reshape(-1))
        totals = sums[self._strips - 1 :: self._strips].tolist()
        ends = [end + count * len(header) for count, end in enumerate(totals, 1)]
        on_host = host_bytes(ends[-1], device)
        with side_stream(device):
            joined = device_empty((ends[-1],), torch.uint8, device)
            copy_bytes(self.sizes.data_ptr(), sums.ctypes.data, sums.nbytes, device)
            self._kernels.launch(
                "join", len(self._slots), _JOIN_THREADS, *self.arguments, len(header), joined
            )
            copy_bytes(on_host.ctypes.data, joined.data_ptr(), len(on_host), device)
        del self._slots, self.sizes, self.arguments
        files = [on_host[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        for file in files:
            file[: len(header)] = header
        return files


def pictures(pixels: Tensor) -> tuple[Tensor | int, ...]:
    """`[B,C,H,W]` as the kernels' `PICTURES_PARAMETERS`."""
    return pixels, *(stride * pixels.itemsize for stride in pixels.stride()), *pixels.shape[1:]
