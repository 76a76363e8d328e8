"""The C code in this folder: work for each file or pixel on the host, outside the GIL."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framepipe.errors import DeviceError

LIBRARY = Path(__file__).with_name("framepipe_native.bin")


def call(name: str, *arguments: int | bytes | NDArray[Any]) -> int:
    """Run a function whose parameters and any result are 64 bits wide. An array is passed as its address."""
    function = _function(ctypes.CFUNCTYPE, name, len(arguments))
    return function(*[each if isinstance(each, int | bytes) else each.ctypes.data for each in arguments])


def quick(name: str, parameters: int) -> Callable[..., int]:
    """A function of numbers and bytes. It keeps the GIL, which takes longer to get back than it runs."""
    return _function(ctypes.PYFUNCTYPE, name, parameters)


def c_strings(paths: Sequence[str]) -> bytes:
    """The paths as the system takes them, end to end."""
    text = "\0".join(paths) + "\0"
    if text.count("\0") > len(paths):
        raise ValueError("a path holds a null character")
    return text.encode("utf-16-le", "surrogatepass") if sys.platform == "win32" else os.fsencode(text)


@functools.cache
def crc_tables() -> NDArray[np.uint32]:
    """What the functions that take a CRC need."""
    tables = np.empty((16, 256), np.uint32)
    call("fill_crc_tables", tables)
    return tables


@functools.cache
def _function(kind: Callable[..., Any], name: str, parameters: int) -> Callable[..., int]:
    try:
        library = ctypes.CDLL(str(LIBRARY))
    except OSError as error:
        raise DeviceError(
            f"framepipe's native library cannot be loaded: {error}.",
            "It is built as framepipe is installed. In a clone, run: pip install --editable .",
        ) from None
    function: Callable[..., int] = kind(ctypes.c_int64, *[ctypes.c_void_p] * parameters)((name, library))
    return function
