"""What the kernels built on `walk.cuh`, and the plain code that stands in for them, have in common."""

import functools
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.device.driver import stream_handle
from framepipe.device.kernels import Kernels, load_kernels
from framepipe.device.transfer import upload
from framepipe.errors import DeviceError

MAX_ELEMENTS = 1 << 31
THREADS = 256
_RUN = 4
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@functools.cache
def kernels_if_possible(path: Path, device: torch.device) -> Kernels | None:
    """None where torch's own operators must do the work: they give the same bits, in more passes."""
    try:
        return load_kernels(path, device) if device.type == "cuda" else None
    except DeviceError:
        return None


def blocks_for(elements: int) -> int:
    return -(-elements // (THREADS * _RUN))


def as_bits(tensor: Tensor) -> Tensor:
    """A view as integers, which every operator and NumPy take; not so uint16 and bfloat16."""
    return tensor.view(_INTEGERS[tensor.dtype.itemsize])


def as_array(tensor: Tensor) -> NDArray[Any]:
    return as_bits(tensor).numpy()


class Constants:
    """Small host tensors, uploaded once for each stream that reads them, so that none waits for another."""

    def __init__(self, *tensors: Tensor) -> None:
        self._on_host = tensors
        self._uploaded: dict[tuple[int, int], tuple[Tensor, ...]] = {}

    def on(self, device: torch.device) -> tuple[Tensor, ...]:
        if device.type != "cuda":
            return tuple(tensor.to(device) for tensor in self._on_host)
        stream = device.index, stream_handle(device)
        tensors = self._uploaded.get(stream)
        if tensors is None:
            tensors = self._uploaded[stream] = tuple(upload(tensor, device) for tensor in self._on_host)
        return tensors
