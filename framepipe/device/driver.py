"""The one handle on the CUDA driver's library."""

import ctypes
import functools
import sys

import torch

from framepipe.errors import DeviceError

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_OUT_OF_MEMORY = 2


class Context:
    """PyTorch's context on one GPU. As a context manager, it is the thread's current one."""

    def __init__(self, device: torch.device) -> None:
        self.library, self._quick = _libraries()
        self._handle = ctypes.c_void_p()
        self._check(
            self.library.cuInit(0)
            or self.library.cuDevicePrimaryCtxRetain(ctypes.byref(self._handle), device.index)
        )

    def __enter__(self) -> None:
        self._quick.cuCtxPushCurrent_v2(self._handle)

    def __exit__(self, *exception: object) -> None:
        self._quick.cuCtxPopCurrent_v2(None)

    def call(self, name: str, *arguments: object) -> None:
        """Call a function of the driver, outside the GIL."""
        with self:
            self._check(getattr(self.library, name)(*arguments))

    def queue(self, name: str, *arguments: object) -> None:
        """Call one that only queues work. It keeps the GIL, which takes longer to get back than the call."""
        with self:
            self._check(getattr(self._quick, name)(*arguments))

    def _check(self, result: int) -> None:
        if result == _OUT_OF_MEMORY:
            raise torch.cuda.OutOfMemoryError("The CUDA driver ran out of memory")
        if result:
            text = ctypes.c_char_p()
            self._quick.cuGetErrorString(result, ctypes.byref(text))
            raise DeviceError(f"The CUDA driver failed with error {result}: {(text.value or b'').decode()}.")


context_of = functools.cache(Context)


def cuda_version() -> int:
    """The newest major version of CUDA that the driver runs."""
    version = ctypes.c_int()
    _libraries()[0].cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000


def stream_handle(device: torch.device) -> int:
    """The current stream, as the driver knows it. `torch.cuda.current_stream` takes twenty times as long."""
    return torch._C._cuda_getCurrentRawStream(device.index)


@functools.cache
def _libraries() -> tuple[ctypes.CDLL, ctypes.PyDLL]:
    try:
        return ctypes.CDLL(_LIBRARY), ctypes.PyDLL(_LIBRARY)
    except OSError as error:
        raise DeviceError(f"The NVIDIA driver could not be loaded: {error}", "Install it again.") from None
