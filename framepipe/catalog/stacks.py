"""The headers of `.npy` and `.npz` files: whether one is a frame or a whole clip. Nothing is unpickled."""

import ast
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from typing import IO, Any

import numpy as np

from framepipe import storage
from framepipe.config.stream import Stream
from framepipe.errors import DecodeError

READ_ERRORS = (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, struct.error)
"""What reading a damaged, encrypted or missing array may raise."""
MAX_CHANNELS = 4

_MAGIC = b"\x93NUMPY"
_MAX_HEADER = 4096
_MAX_DEFLATE_RATIO = 1040
_NUMBERS = re.compile(r"[<>|=]?(b1|[iu][1248]|f[248])")
_USUAL_KEYS = {
    "image": ("img", "image", "images", "rgb", "frames"),
    "depth": ("depth", "depths"),
    "flow": ("flow", "flows"),
    "mask": ("mask", "masks"),
}


@dataclass(frozen=True)
class Array:
    """An open array, of which only the header has been read."""

    file: IO[bytes] | BufferedIOBase
    start: int
    """Where the values begin in `file`."""
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran: bool
    member: zipfile.ZipInfo | None

    def is_stack(self, stream: Stream) -> bool:
        """Three axes are one frame if the first or the last can be the stream's channels."""
        if len(self.shape) != 3:
            return len(self.shape) == 4 and self.shape[0] > 1  # models save a frame as a batch of one
        first, _, last = self.shape
        if last <= MAX_CHANNELS:
            return False
        if stream.kind == "flow" or stream.channel is not None:
            return first > MAX_CHANNELS
        return first not in ((1, 3) if stream.kind == "image" else (1,))


def stack_length(path: str, stream: Stream) -> int | None:
    """The number of frames in a whole clip, or None if the file is one frame."""
    try:
        with open_array(path, stream) as array:
            if not array.is_stack(stream):
                return None
            if array.fortran:
                raise ValueError(
                    "its frames are interleaved (Fortran order), so they cannot be read one at a time; "
                    "save numpy.ascontiguousarray(frames)"
                )
            return array.shape[0]
    except READ_ERRORS as error:
        raise unreadable(path, error) from None


def unreadable(name: str, error: BaseException) -> DecodeError:
    reason = getattr(error, "strerror", None) or str(error) or "it is cut short"
    return DecodeError(f"Cannot read '{name}': {reason}.")


@contextmanager
def open_array(path: str, stream: Stream) -> Iterator[Array]:
    """The stream's array in a `.npy` or `.npz` file, going by its content. Raises one of `READ_ERRORS`."""
    with storage.open_file(path) as file:
        size, zipped = storage.stat(path).size, file.read(2) == b"PK"
        file.seek(0)
        if not zipped:
            yield _read_header(file, size, None)
            return
        with zipfile.ZipFile(file) as archive:
            member = archive.getinfo(_choose(archive.namelist(), stream) + ".npy")
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("its compression is not one that numpy writes; save it with numpy.savez")
            most = size * (_MAX_DEFLATE_RATIO if member.compress_type else 1)
            with archive.open(member) as inner:
                yield _read_header(inner, min(member.file_size, most), member)


def _choose(members: list[str], stream: Stream) -> str:
    keys = [name.removesuffix(".npy") for name in members if name.endswith(".npy")]
    if stream.key is None and len(keys) == 1:
        return keys[0]
    found = [key for key in ([stream.key] if stream.key else _USUAL_KEYS[stream.kind]) if key in keys]
    if len(found) == 1:
        return found[0]
    if not keys:
        raise ValueError("it holds no array")
    fault = f"it has no array {stream.key!r}" if stream.key else "it holds several arrays"
    raise ValueError(f"{fault}; set `key` to one of {', '.join(keys[:20])}")


def _read_header(file: IO[bytes] | BufferedIOBase, size: int, member: zipfile.ZipInfo | None) -> Array:
    # numpy's own reader takes a header of any claimed length into memory before it checks that length.
    lead = file.read(8)
    if len(lead) < 8 or lead[:6] != _MAGIC or lead[6] not in (1, 2, 3):
        raise ValueError("it is not a .npy or .npz file")
    width = 2 if lead[6] == 1 else 4
    length = int.from_bytes(file.read(width), "little")
    if length > _MAX_HEADER:
        raise ValueError(f"its header claims to be {length:,} bytes long")
    try:
        header = ast.literal_eval(file.read(length).decode("latin-1").strip())
        descr, shape, fortran = header["descr"], tuple(header["shape"]), bool(header["fortran_order"])
    except (SyntaxError, ValueError, TypeError, KeyError, IndexError, MemoryError, RecursionError):
        raise ValueError("its header is damaged") from None
    if descr == "|O":
        raise ValueError("it holds pickled Python objects, which are never loaded; save a plain array")
    if not isinstance(descr, str) or not _NUMBERS.fullmatch(descr):
        raise ValueError(f"it holds values of type {descr!r}; save integers or floats")
    if not 2 <= len(shape) <= 4 or not all(type(side) is int and side > 0 for side in shape):
        raise ValueError(
            f"its shape is {shape}, but a frame is [H,W], [H,W,C] or [C,H,W], and a stack adds N"
        )
    dtype, start = np.dtype(descr), 8 + width + length
    needed = math.prod(shape) * dtype.itemsize
    if needed > size - start:
        raise ValueError(
            f"it is cut short: shape {shape} needs {needed:,} bytes, not {max(size - start, 0):,}"
        )
    return Array(file, start, dtype, shape, fortran, member)
