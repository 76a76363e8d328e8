"""Moving tensors between the host, side streams and the consumer's stream."""

import ctypes
import functools
import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.device.driver import Event, context_of, stream_handle
from framepipe.device.host_buffers import HOST_BUFFERS

Mark: TypeAlias = Event | torch.cuda.Event
_NON_BLOCKING = 1

# torch caches memory per stream, so using the same few streams again keeps that cache small.
_idle_streams: defaultdict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_streams.clear)


class _ThisThread(threading.local):
    side: tuple[torch.cuda.Stream, list[Tensor]] | None = None
    """Inside `side_stream`: that stream, and what `device_empty` has given out."""
    adopted: torch.device | None = None


_this_thread = _ThisThread()


def host_empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A host tensor bound for `device`: pinned if that is a GPU.

    torch hands a pinned buffer out again only once the copies queued from it have run.
    """
    if device.type == "cpu":
        return torch.from_numpy(HOST_BUFFERS.empty(shape, _numpy_type(dtype)))
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")


@functools.cache
def _numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    return torch.empty(0, dtype=dtype, device="cpu").numpy().dtype


def host_bytes(size: int, device: torch.device) -> NDArray[np.uint8]:
    """As `host_empty`, for `copy_bytes`. The caller keeps it until those copies have run."""
    return (
        host_empty((size,), torch.uint8, device).numpy()
        if device.type == "cuda"
        else HOST_BUFFERS.empty((size,))
    )


def copy_bytes(target: int, source: int, size: int, device: torch.device) -> None:
    """Queue a copy between addresses, on the host or on an NVIDIA GPU, without giving up the GIL."""
    if device.type != "cuda":
        ctypes.memmove(target, source, size)
        return
    context_of(device).queue("cuMemcpyAsync", target, source, size, stream_handle(device))


def device_empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A tensor for the current stream. Inside `side_stream`, it is from a pool that all side streams share.

    torch would keep a pool for each stream: several times the memory, and as many calls to
    `cudaMalloc`, each of which stalls every thread.
    """
    side = _this_thread.side
    # In deterministic mode torch fills new tensors, which would happen on the pool's stream, out of order.
    if side is None or torch.are_deterministic_algorithms_enabled() or not _allocator_is_native():
        return torch.empty(shape, dtype=dtype, device=device)
    stream, in_use = side
    torch.cuda.set_stream(_pool_stream(device))
    try:
        tensor = torch.empty(shape, dtype=dtype, device=device)
    finally:
        torch.cuda.set_stream(stream)
    # With `record_stream` it could not be used again until the stream had run its later work too.
    in_use.append(tensor)
    return tensor


@functools.cache
def _allocator_is_native() -> bool:
    """Memory from the other, `cudaMallocAsync`, is only valid in the order of its own stream."""
    return torch.cuda.get_allocator_backend() == "native"


def _private_stream(device: torch.device) -> torch.cuda.Stream:
    """torch hands out the same 32 streams in turn, so one of those may be the program's or NCCL's too."""
    if torch.version.hip:
        return torch.cuda.Stream(device)
    handle = ctypes.c_void_p()
    context_of(device).call("cuStreamCreate", ctypes.byref(handle), _NON_BLOCKING)
    return torch.cuda.ExternalStream(handle.value or 0, device)


_pool_stream = functools.cache(_private_stream)  # only a name for the pool: nothing ever runs on it


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor`, with any strides, on `device`. The copy is queued on the current stream."""
    if tensor.device.type == "cpu" and device.type == "cuda" and not tensor.is_pinned():
        tensor = host_empty(tensor.shape, tensor.dtype, device).copy_(tensor)
    return tensor.to(device, non_blocking=device.type == "cuda")


def upload_shared(tensor: Tensor, device: torch.device) -> Tensor:
    """As `upload`, but into the pool of `device_empty`."""
    if tensor.device == device:
        return tensor
    if (
        not tensor.is_contiguous()
        and tensor.ndim == 4
        and tensor.is_contiguous(memory_format=torch.channels_last)
    ):
        return upload_shared(tensor.permute(0, 2, 3, 1), device).permute(0, 3, 1, 2)
    if not (tensor.is_contiguous() and tensor.is_pinned()):
        tensor = host_empty(tensor.shape, tensor.dtype, device).copy_(tensor)
    return device_empty(tensor.shape, tensor.dtype, device).copy_(tensor, non_blocking=True)


def download(tensor: Tensor) -> Tensor:
    """`tensor` on the host. From a GPU the copy is only queued: `wait` before reading it."""
    if not tensor.is_cuda:
        return tensor
    return host_empty(tensor.shape, tensor.dtype, tensor.device).copy_(tensor, non_blocking=True)


def mark(device: torch.device) -> Mark | None:
    """An event after the current stream's queued work. Waiting for it does not spin a core."""
    if device.type != "cuda":
        return None
    if torch.version.hip:
        (event := torch.cuda.Event(blocking=True)).record(torch.cuda.current_stream(device))
        return event
    return Event(device)


def wait(device: torch.device) -> None:
    """Sleep until the current stream's queued work has run."""
    idle = device.type != "cuda" or (
        not torch.version.hip and context_of(device).queue("cuStreamQuery", stream_handle(device))
    )
    if not idle and (event := mark(device)):
        event.synchronize()


def adopt(device: torch.device) -> None:
    """Make `device` the default of a thread of ours, or it would open a context on GPU 0 as well."""
    if device.type == "cuda" and _this_thread.adopted != device:  # the call holds the GIL in the driver
        torch.cuda.set_device(device.index)
        _this_thread.adopted = device


@contextmanager
def side_stream(device: torch.device) -> Iterator[None]:
    """Run the body's GPU work beside the consumer's, and wait for it at the end.

    What the body made is then complete for every stream, but needs `hand_over` before use.
    """
    if device.type != "cuda":
        yield
        return
    idle = _idle_streams[device]
    try:
        stream = idle.pop()
    except IndexError:
        stream = _private_stream(device)
    outer, before = _this_thread.side, torch.cuda.current_stream(device.index)
    with torch.cuda.device(device.index):
        try:
            _this_thread.side = stream, []
            torch.cuda.set_stream(stream)
            try:
                yield
            finally:
                wait(device)
        finally:
            torch.cuda.set_stream(before)
            _this_thread.side = outer
            idle.append(stream)


def hand_over(tensor: Tensor) -> None:
    """Keep a side stream's tensor from reuse until the current stream has run all that reads it."""
    if tensor.is_cuda:
        tensor.record_stream(torch.cuda.current_stream(tensor.device))
