"""Loading and launching our own kernels through the CUDA driver."""

import ctypes
import functools
import threading
from pathlib import Path

import torch
from torch import Tensor

from framepipe.device.driver import context_of, stream_handle
from framepipe.device.nvrtc import compile_kernels
from framepipe.errors import DeviceError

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
        self._functions: dict[str, int] = {}
        self._context.call("cuModuleLoadData", ctypes.byref(self._module), image)

    def launch(
        self, name: str, blocks: int | tuple[int, ...], threads: int, *arguments: Tensor | int
    ) -> None:
        """Queue a kernel on the current stream. A tensor is passed as its address."""
        function = self._functions.get(name) or self._find(name)
        grid = (blocks, 1, 1) if isinstance(blocks, int) else (*blocks, 1, 1)[:3]
        # Asking whether a number is a tensor is slow.
        values = [
            each if type(each) is int or not isinstance(each, Tensor) else each.data_ptr()
            for each in arguments
        ]
        self._context.launch(function, stream_handle(self._device), grid, threads, values)

    def _find(self, name: str) -> int:
        function = ctypes.c_void_p()
        self._context.call("cuModuleGetFunction", ctypes.byref(function), self._module, name.encode())
        return self._functions.setdefault(name, function.value or 0)


_load = functools.cache(Kernels)
