"""Finding the array in many `.npz` files at once: `zipfile` reads one, and NumPy compares the rest."""

import io
import struct
import zipfile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.stacks import MAX_DEFLATE_RATIO, Header, open_array
from framepipe.config.stream import Stream
from framepipe.storage.encoded import Encoded

_ENTRY, _END, _LOCAL = (
    46,
    22,
    30,
)  # the fixed bytes of a directory's entry, its end, and a member's own header
_TIME, _CRC, _PACKED_SIZE, _SIZE, _LENGTHS, _OFFSET = 12, 16, 20, 24, 28, 42  # in an entry
_DIRECTORY_OFFSET = 16  # in the end
_LOCAL_VERSION, _LOCAL_NAME_LENGTH, _LOCAL_EXTRA_LENGTH = 4, 26, 28


class Directory(NamedTuple):
    """What files have in common that were saved alike."""

    header: Header
    """Of the first file's array. The others' arrays are as long, but may have another shape or type."""
    member: zipfile.ZipInfo
    tail: bytes
    """The first file, from the start of its directory."""
    entries: list[int]
    """Where each entry starts in `tail`; the array's comes first."""
    local: bytes
    """The member's own header and name."""


class Members(NamedTuple):
    """For each file: whether its array's member was found whole, where its packed bytes lie, and its CRC."""

    found: NDArray[np.bool_]
    starts: NDArray[np.int64]
    packed_sizes: NDArray[np.int64]
    crcs: NDArray[np.int64]


def read(view: memoryview, stream: Stream) -> Directory:
    """Raises one of `READ_ERRORS`."""
    data = bytes(view)
    with open_array(io.BytesIO(data), stream) as array:
        header, member, archive = array.header, array.member, array.archive
    assert member and archive
    tail, at = data[archive.start_dir :], 0
    entries: list[int] = []
    for each in archive.infolist():
        entries.insert(0 if each is member else len(entries), at)
        at += _ENTRY + sum(struct.unpack_from("<3H", tail, at + _LENGTHS))
    (name_length,) = struct.unpack_from("<H", data, member.header_offset + _LOCAL_NAME_LENGTH)
    local = data[member.header_offset : member.header_offset + _LOCAL + name_length]
    return Directory(header, member, tail, entries, local)


def alike_to(directory: Directory, files: Encoded, rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """Those of `rows` that were saved as the directory's own file was."""
    rows = rows[files.sizes[rows] >= len(directory.tail)]
    differs = _tails(files, rows, directory) != np.frombuffer(directory.tail, np.uint8)
    alike: NDArray[np.int64] = rows[~(differs & _fixed_bytes(directory)).any(1)]
    return alike


def locate(files: Encoded, rows: NDArray[np.int64], directory: Directory) -> Members:
    """Makes the checks that `zipfile` would, of what may differ from the first file."""
    tails, entries, local = _tails(files, rows, directory), directory.entries, directory.local
    end = files.sizes[rows] - len(directory.tail)
    offset, packed_sizes = _field(tails, entries[0] + _OFFSET), _field(tails, entries[0] + _PACKED_SIZE)
    found = (_field(tails, _DIRECTORY_OFFSET - _END) == end) & (offset + len(local) <= end)
    found &= directory.tail[-_END:].startswith(b"PK\5\6")

    heads = _gather(files, files.offsets[rows] + offset * found, len(local))
    fixed = np.ones(len(local), bool)
    fixed[_LOCAL_VERSION:_LOCAL_NAME_LENGTH] = fixed[_LOCAL_EXTRA_LENGTH:_LOCAL] = False
    found &= ~((heads != np.frombuffer(local, np.uint8)) & fixed).any(1)
    starts = offset + len(local) + _field(heads, _LOCAL_EXTRA_LENGTH, 2)
    found &= (starts + packed_sizes <= end) & (packed_sizes * MAX_DEFLATE_RATIO >= directory.member.file_size)
    for entry in entries[1:]:
        other = _field(tails, entry + _OFFSET)
        found &= (other < offset) | (other >= starts + packed_sizes)
    return Members(found, starts, packed_sizes, _field(tails, entries[0] + _CRC))


def _fixed_bytes(directory: Directory) -> NDArray[np.bool_]:
    """Which bytes of the tail do not depend on the values, or on when they were saved."""
    fixed = np.ones(len(directory.tail), bool)
    for entry in directory.entries:
        fixed[entry + _TIME : entry + _LENGTHS] = fixed[entry + _OFFSET : entry + _ENTRY] = False
    fixed[directory.entries[0] + _SIZE :][:4] = True
    fixed[_DIRECTORY_OFFSET - _END :][:4] = False
    return fixed


def _tails(files: Encoded, rows: NDArray[np.int64], directory: Directory) -> NDArray[np.uint8]:
    return _gather(files, (files.offsets + files.sizes)[rows] - len(directory.tail), len(directory.tail))


def _gather(files: Encoded, places: NDArray[np.int64], length: int) -> NDArray[np.uint8]:
    every: NDArray[np.uint8] = np.ndarray(
        (len(files.data) - length + 1, length), np.uint8, files.data, strides=(1, 1)
    )
    return every[places]


def _field(records: NDArray[np.uint8], at: int, size: int = 4) -> NDArray[np.int64]:
    return records[:, at : at + size].view(f"<u{size}")[:, 0].astype(np.int64)
