"""Loading and launching our own kernels through the CUDA driver."""

import ctypes
import functools
import struct
import threading
from pathlib import Path

import torch
from torch import Tensor

from framepipe.device.nvrtc import compile_kernels
from framepipe.device.transfer import DRIVER
from framepipe.errors import DeviceError

_OUT_OF_MEMORY = 2
_loading = threading.Lock()


def load_kernels(path: Path, device: torch.device) -> "Kernels":
    """The kernels of a `.cu` file, ready on `device`. Raises a `DeviceError` if they cannot be."""
    with _loading:
        return _load(path, device)


class Kernels:
    """The `extern "C"` kernels of one source file. Each parameter is a pointer or a `long long`."""

    def __init__(self, path: Path, device: torch.device) -> None:
        if torch.version.hip:
            raise DeviceError("framepipe's kernels need an NVIDIA GPU.")
        major, minor = torch.cuda.get_device_capability(device)
        if (major, minor) < (7, 5):
            raise DeviceError(
                f"framepipe's kernels need compute capability 7.5; this GPU has {major}.{minor}."
            )
        image = compile_kernels(path, major * 10 + minor)
        # Calls that return at once keep the GIL: taking it back would cost more than they do.
        self._quick, self._driver = ctypes.PyDLL(DRIVER), ctypes.CDLL(DRIVER)
        self._device = device
        self._context, self._module = ctypes.c_void_p(), ctypes.c_void_p()
        self._functions: dict[str, ctypes.c_void_p] = {}
        self._check(self._driver.cuDevicePrimaryCtxRetain(ctypes.byref(self._context), device.index))
        self._call("cuModuleLoadData", ctypes.byref(self._module), image)

    def launch(
        self, name: str, blocks: int | tuple[int, ...], threads: int, *arguments: Tensor | int
    ) -> None:
        """Queue a kernel on the current stream. A tensor is passed as its address."""
        function = self._functions.get(name) or self._find(name)
        grid = (blocks, 1, 1) if isinstance(blocks, int) else (*blocks, 1, 1)[:3]
        count = len(arguments)
        values = (ctypes.c_int64 * count)(*(a.data_ptr() if isinstance(a, Tensor) else a for a in arguments))
        first = ctypes.addressof(values)
        addresses = struct.pack(f"{count}P", *range(first, first + 8 * count, 8))
        stream = ctypes.c_void_p(torch.cuda.current_stream(self._device).cuda_stream)
        self._call("cuLaunchKernel", function, *grid, threads, 1, 1, 0, stream, addresses, None)

    def _find(self, name: str) -> ctypes.c_void_p:
        function = ctypes.c_void_p()
        self._call("cuModuleGetFunction", ctypes.byref(function), self._module, name.encode())
        self._functions[name] = function
        return function

    def _call(self, name: str, *arguments: object) -> None:
        self._check(self._quick.cuCtxPushCurrent_v2(self._context))
        try:
            self._check(getattr(self._driver, name)(*arguments))
        finally:
            self._quick.cuCtxPopCurrent_v2(None)

    def _check(self, result: int) -> None:
        if result == _OUT_OF_MEMORY:
            raise torch.cuda.OutOfMemoryError("CUDA ran out of memory for framepipe's kernels")
        if result:
            text = ctypes.c_char_p()
            self._quick.cuGetErrorString(result, ctypes.byref(text))
            raise DeviceError(f"The CUDA driver failed with error {result}: {(text.value or b'').decode()}.")


_load = functools.cache(Kernels)
