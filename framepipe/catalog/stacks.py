"""Whether a `.npy`, `.npz` or HDF5 file is a frame or a whole clip, by its header. Nothing is unpickled."""

import functools
import io
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from framepipe import extras, storage
from framepipe.catalog import hdf5
from framepipe.config.stream import Stream
from framepipe.errors import DecodeError

READ_ERRORS = (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, struct.error)
"""What reading a damaged, encrypted or missing array may raise."""
STACK_SUFFIXES = (".npy", ".npz", *sorted(hdf5.HDF5_SUFFIXES))
MAX_CHANNELS = 4
MAX_DEFLATE_RATIO = 1040
LEAD = 12
"""The first bytes of a `.npy` file, which give the length of its header."""

_MAX_HEADER = 4096
_NUMBERS = re.compile(r"[<>|](b1|[iu][1248]|f[248])")
_USUAL_KEYS = {
    "image": ("img", "image", "images", "rgb", "frames"),
    "depth": ("depth", "depths"),
    "flow": ("flow", "flows", "flow_fwd"),
    "mask": ("mask", "masks"),
}


@dataclass(frozen=True)
class Header:
    text: bytes
    """All that precedes the values."""
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran: bool

    @property
    def file_size(self) -> int:
        return len(self.text) + math.prod(self.shape) * self.dtype.itemsize

    def check_fits(self, size: int) -> None:
        if self.file_size > size:
            needed, found = self.file_size - len(self.text), max(size - len(self.text), 0)
            raise ValueError(f"it is cut short: shape {self.shape} needs {needed:,} bytes, not {found:,}")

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


@dataclass(frozen=True)
class Array:
    """An open array, of which only the header has been read."""

    file: IO[bytes] | io.BufferedIOBase
    header: Header
    member: zipfile.ZipInfo | None = None
    archive: zipfile.ZipFile | None = None
    dataset: Any = None
    """In an HDF5 file, h5py's, through which alone its values can be read."""


def stack_length(path: str, stream: Stream) -> int | None:
    """The number of frames in a whole clip, or None if the file is one frame."""
    if path.lower().endswith(tuple(hdf5.HDF5_SUFFIXES)):
        extras.require("hdf5", path)
    try:
        with storage.open_file(path) as file, open_array(file, stream) as array:
            if not array.header.is_stack(stream):
                return None
            if array.header.fortran:
                raise ValueError(
                    "its frames are interleaved (Fortran order), so they cannot be read one at a time; "
                    "save numpy.ascontiguousarray(frames)"
                )
            return array.header.shape[0]
    except READ_ERRORS as error:
        raise unreadable(path, error) from None


def unreadable(name: str, error: BaseException) -> DecodeError:
    reason = getattr(error, "strerror", None) or str(error) or "it is cut short"
    return DecodeError(f"Cannot read '{name}': {reason}.")


@contextmanager
def open_array(file: io.BufferedIOBase, stream: Stream) -> Iterator[Array]:
    """The stream's array in a file, going by its content. Raises one of `READ_ERRORS`."""
    file.seek(0)
    lead, size = file.read(hdf5.LEAD), file.seek(0, io.SEEK_END)
    file.seek(0)
    if hdf5.is_hdf5(lead):
        with hdf5.open_hdf5(file) as opened:
            dataset = hdf5.dataset_at(opened, stream.key) if stream.key else None
            if dataset is None:
                dataset = hdf5.dataset_at(opened, _choose(hdf5.picture_keys(opened), stream))
            if dataset is None:
                raise ValueError("it is damaged")
            yield Array(
                file, _checked(Header(b"", dataset.dtype, dataset.shape or (), False)), dataset=dataset
            )
        return
    if not lead.startswith(b"PK"):
        yield Array(file, _read_header(file, size))
        return
    with zipfile.ZipFile(file) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        member = archive.getinfo(_choose(keys, stream) + ".npy")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("its compression is not one that numpy writes; save it with numpy.savez")
        most = size * (MAX_DEFLATE_RATIO if member.compress_type else 1)
        with archive.open(member) as inner:
            yield Array(inner, _read_header(inner, min(member.file_size, most)), member, archive)


def header_length(lead: bytes) -> int:
    """Checked here, since numpy takes a header of any claimed length into memory before it checks that."""
    if len(lead) < 8 or not lead.startswith(npy.MAGIC_PREFIX) or lead[6] not in (1, 2, 3):
        raise ValueError("it is not a .npy or .npz file, nor HDF5")
    start = 10 if lead[6] == 1 else 12
    length = int.from_bytes(lead[8:start], "little")
    if length > _MAX_HEADER:
        raise ValueError(f"its header claims to be {length:,} bytes long")
    return max(start + length, LEAD)


@functools.lru_cache(maxsize=256)
def parse_header(text: bytes) -> Header:
    """Of a `.npy` file's first `header_length` bytes."""
    # Version 3 differs from 2 only in how the fields of a record are spelled, and records are refused.
    read = npy.read_array_header_1_0 if text[6] == 1 else npy.read_array_header_2_0
    try:
        shape, fortran, dtype = read(io.BytesIO(text[npy.MAGIC_LEN :]))
    except (SyntaxError, TokenError, ValueError, TypeError, LookupError, MemoryError, RecursionError):
        raise ValueError("its header is damaged") from None
    if dtype.kind == "O":
        raise ValueError("it holds pickled Python objects, which are never loaded; save a plain array")
    return _checked(Header(text, dtype, shape, fortran))


def _checked(header: Header) -> Header:
    dtype, shape = header.dtype, header.shape
    if not _NUMBERS.fullmatch(dtype.str):
        raise ValueError(
            f"it holds values of type {dtype.descr if dtype.names else dtype.str!r}; save integers or floats"
        )
    if not 2 <= len(shape) <= 4 or not all(type(side) is int and side > 0 for side in shape):
        raise ValueError(
            f"its shape is {shape}, but a frame is [H,W], [H,W,C] or [C,H,W], and a stack adds N"
        )
    return header


def _choose(keys: list[str], stream: Stream) -> str:
    if stream.key is None and len(keys) == 1:
        return keys[0]
    usual = [key for key in keys if key in _USUAL_KEYS[stream.kind]] or [
        key for key in keys if key.rpartition("/")[2] in _USUAL_KEYS[stream.kind]
    ]
    found = {stream.key}.intersection(keys) if stream.key else set(usual)
    if len(found) == 1:
        return found.pop()
    if not keys:
        raise ValueError("it holds no array")
    fault = f"it has no array {stream.key!r}" if stream.key else "it holds several arrays"
    raise ValueError(f"{fault}; set `key` to one of {', '.join(keys[:20])}")


def _read_header(file: IO[bytes] | io.BufferedIOBase, size: int) -> Header:
    lead = file.read(LEAD)
    header = parse_header(lead + file.read(header_length(lead) - len(lead)))
    header.check_fits(size)
    return header
