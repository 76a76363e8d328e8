"""The C code in this folder: work for each file or pixel on the host, outside the GIL."""

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from framepipe.errors import DeviceError

LIBRARY = Path(__file__).with_name("framepipe_native.bin")


def call(name: str, *arguments: int | NDArray[Any]) -> int:
    """Run a function whose parameters and any result are 64 bits wide. An array is passed as its address."""
    return _function(name, len(arguments))(*(a if isinstance(a, int) else a.ctypes.data for a in arguments))


@functools.cache
def _function(name: str, parameters: int) -> Callable[..., int]:
    try:
        library = ctypes.CDLL(str(LIBRARY))
    except OSError as error:
        raise DeviceError(
            f"framepipe's native library cannot be loaded: {error}.",
            "It is built as framepipe is installed. In a clone, run: pip install --editable .",
        ) from None
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * parameters)((name, library))
