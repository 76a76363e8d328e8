"""Loading and launching our own kernels through the CUDA driver."""

import ctypes
import functools
import struct
import threading
from pathlib import Path

import torch
from torch import Tensor

from framepipe.device.driver import context_of, stream_handle
from framepipe.device.nvrtc import compile_kernels
from framepipe.errors import DeviceError

_MOST_PARAMETERS = 32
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
        self._device, self._context, self._module = device, context_of(device), ctypes.c_void_p()
        self._functions: dict[str, ctypes.c_void_p] = {}
        self._context.call("cuModuleLoadData", ctypes.byref(self._module), image)

    def launch(
        self, name: str, blocks: int | tuple[int, ...], threads: int, *arguments: Tensor | int
    ) -> None:
        """Queue a kernel on the current stream. A tensor is passed as its address."""
        function = self._functions.get(name) or self._find(name)
        grid = (blocks, 1, 1) if isinstance(blocks, int) else (*blocks, 1, 1)[:3]
        values = [
            each if type(each) is int or not isinstance(each, Tensor) else each.data_ptr()
            for each in arguments
        ]
        struct.pack_into(f"{len(values)}q", _parameters.values, 0, *values)
        stream = ctypes.c_void_p(stream_handle(self._device))
        self._context.queue(
            "cuLaunchKernel", function, *grid, threads, 1, 1, 0, stream, _parameters.addresses, None
        )

    def _find(self, name: str) -> ctypes.c_void_p:
        function = ctypes.c_void_p()
        self._context.call("cuModuleGetFunction", ctypes.byref(function), self._module, name.encode())
        self._functions[name] = function
        return function


class _Parameters(threading.local):
    """The driver takes the address of each parameter, and has copied them when it returns."""

    def __init__(self) -> None:
        self.values = (ctypes.c_int64 * _MOST_PARAMETERS)()
        first = ctypes.addressof(self.values)
        self.addresses = (ctypes.c_void_p * _MOST_PARAMETERS)(*range(first, first + 8 * _MOST_PARAMETERS, 8))


_parameters = _Parameters()
_load = functools.cache(Kernels)
