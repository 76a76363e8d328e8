"""Moving tensors between the host, side streams and the consumer's stream."""

import ctypes
import functools
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

# torch caches memory per stream, so using the same few streams again keeps that cache small.
_idle_streams: defaultdict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_streams.clear)


def host_empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A host tensor bound for `device`: pinned if that is a GPU.

    torch hands a pinned buffer out again only once the copies queued from it have run.
    """
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")


def device_empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A tensor for the current stream, from a pool that all side streams share.

    torch would keep a pool for each stream: several times the memory, and as many calls to
    `cudaMalloc`, each of which stalls every thread.
    """
    if device.type != "cuda":
        return torch.empty(shape, dtype=dtype, device=device)
    stream = torch.cuda.current_stream(device)
    torch.cuda.set_stream(_pool_stream(device))
    try:
        tensor = torch.empty(shape, dtype=dtype, device=device)
    finally:
        torch.cuda.set_stream(stream)
    tensor.record_stream(stream)
    return tensor


@functools.cache
def _pool_stream(device: torch.device) -> torch.cuda.Stream:
    """Only a name for the pool: nothing ever runs on it. torch's own streams are shared with the program."""
    handle = ctypes.c_void_p()
    with torch.cuda.device(device):
        torch.cuda.check_error(torch.cuda.cudart().cudaStreamCreate(ctypes.addressof(handle)))
    return torch.cuda.ExternalStream(handle.value or 0, device)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor`, with any strides, on `device`. The copy is queued on the current stream."""
    if tensor.device.type == "cpu" and device.type == "cuda" and not tensor.is_pinned():
        tensor = host_empty(tensor.shape, tensor.dtype, device).copy_(tensor)
    return tensor.to(device, non_blocking=device.type == "cuda")


def upload_shared(tensor: Tensor, device: torch.device) -> Tensor:
    """As `upload`, but into the pool of `device_empty`."""
    if tensor.device == device:
        return tensor
    if not (tensor.is_contiguous() and tensor.is_pinned()):
        tensor = host_empty(tensor.shape, tensor.dtype, device).copy_(tensor)
    return device_empty(tensor.shape, tensor.dtype, device).copy_(tensor, non_blocking=True)


def download(tensor: Tensor) -> Tensor:
    """`tensor` on the host. From a GPU the copy is only queued: `wait` before reading it."""
    if not tensor.is_cuda:
        return tensor
    return host_empty(tensor.shape, tensor.dtype, tensor.device).copy_(tensor, non_blocking=True)


def wait(device: torch.device) -> None:
    """Sleep, without spinning a core, until the current stream's queued work has run."""
    if device.type == "cuda":
        done = torch.cuda.Event(blocking=True)
        done.record(torch.cuda.current_stream(device))
        done.synchronize()


@contextmanager
def side_stream(device: torch.device) -> Iterator[None]:
    """Run the body's GPU work beside the consumer's, and wait for it at the end.

    What the body made is then complete for every stream, but needs `hand_over` before use.
    """
    if device.type != "cuda":
        yield
        return
    torch.cuda.set_device(device)  # or this thread would open a context on GPU 0 as well
    idle = _idle_streams[device]
    try:
        stream = idle.pop()
    except IndexError:
        stream = torch.cuda.Stream(device)
    try:
        with torch.cuda.stream(stream):
            try:
                yield
            finally:
                wait(device)
    finally:
        idle.append(stream)


def hand_over(tensor: Tensor) -> None:
    """Keep a side stream's tensor from reuse until the current stream has run all that reads it."""
    if tensor.is_cuda:
        tensor.record_stream(torch.cuda.current_stream(tensor.device))
