"""The one handle on the CUDA driver's library."""

import ctypes
import functools
import struct
import sys
from collections.abc import Sequence

import torch

from framepipe import native
from framepipe.errors import DeviceError

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_OUT_OF_MEMORY, _NOT_READY = 2, 600
_BLOCKING_WITHOUT_TIMING = 3


class Context:
    """PyTorch's context on one GPU. As a context manager, it is the thread's current one.

    Calls that only queue work keep the GIL, which takes longer to get back than they do.
    """

    def __init__(self, device: torch.device) -> None:
        self.library, self._quick = _libraries()
        self._handle = ctypes.c_void_p()
        self._check(
            self.library.cuInit(0)
            or self.library.cuDevicePrimaryCtxRetain(ctypes.byref(self._handle), device.index)
        )
        functions = map(_address, ("cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuLaunchKernel"))
        self._native = struct.pack("4P", self._handle.value, *functions)  # see native/cuda_calls.c
        self._queue, self._launch = native.quick("call_cuda", 6), native.quick("launch_kernel", 3)
        self._spare_events: list[int] = []

    def __enter__(self) -> None:
        self._quick.cuCtxPushCurrent_v2(self._handle)

    def __exit__(self, *exception: object) -> None:
        self._quick.cuCtxPopCurrent_v2(None)

    def call(self, name: str, *arguments: object) -> None:
        """Call a function of the driver, outside the GIL."""
        with self:
            self._check(getattr(self.library, name)(*arguments))

    def queue(self, name: str, a: int, b: int = 0, c: int = 0, d: int = 0) -> bool:
        """Call one that returns at once. False if it answers that the work is not yet done."""
        result = self._queue(self._native, _address(name), a, b, c, d)
        if result and result != _NOT_READY:
            self._check(result)
        return not result

    def launch(
        self, function: int, stream: int, grid: Sequence[int], threads: int, parameters: Sequence[int]
    ) -> None:
        launch = _words(6 + len(parameters)).pack(function, stream, *grid, threads, *parameters)
        if result := self._launch(self._native, launch, len(parameters)):
            self._check(result)

    def take_event(self) -> int:
        """An event whose waiters sleep, to be handed to `return_event`."""
        try:
            return self._spare_events.pop()
        except IndexError:
            handle = ctypes.c_void_p()
            self.call("cuEventCreate", ctypes.byref(handle), _BLOCKING_WITHOUT_TIMING)
            return handle.value or 0

    def return_event(self, event: int) -> None:
        self._spare_events.append(event)

    def _check(self, result: int) -> None:
        if result == _OUT_OF_MEMORY:
            raise torch.cuda.OutOfMemoryError("The CUDA driver ran out of memory")
        if result:
            text = ctypes.c_char_p()
            self._quick.cuGetErrorString(result, ctypes.byref(text))
            raise DeviceError(f"The CUDA driver failed with error {result}: {(text.value or b'').decode()}.")


context_of = functools.cache(Context)


class Event:
    """The place that the current stream's queued work has reached. A tenth of the cost of torch's."""

    def __init__(self, device: torch.device) -> None:
        self._context = context_of(device)
        self._handle = self._context.take_event()
        self._context.queue("cuEventRecord", self._handle, stream_handle(device))

    def __del__(self) -> None:
        if hasattr(self, "_handle"):
            self._context.return_event(self._handle)

    def synchronize(self) -> None:
        if not self._context.queue("cuEventQuery", self._handle):
            self._context.call("cuEventSynchronize", ctypes.c_void_p(self._handle))


def cuda_version() -> int:
    """The newest major version of CUDA that the driver runs."""
    version = ctypes.c_int()
    _libraries()[0].cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000


def stream_handle(device: torch.device) -> int:
    """The current stream, as the driver knows it. `torch.cuda.current_stream` takes twenty times as long."""
    return torch._C._cuda_getCurrentRawStream(device.index)


@functools.cache
def _words(count: int) -> struct.Struct:
    return struct.Struct(f"{count}q")


@functools.cache
def _address(name: str) -> int:
    return ctypes.cast(getattr(_libraries()[0], name), ctypes.c_void_p).value or 0


@functools.cache
def _libraries() -> tuple[ctypes.CDLL, ctypes.PyDLL]:
    try:
        return ctypes.CDLL(_LIBRARY), ctypes.PyDLL(_LIBRARY)
    except OSError as error:
        raise DeviceError(f"The NVIDIA driver could not be loaded: {error}", "Install it again.") from None
