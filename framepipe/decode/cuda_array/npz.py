"""`.npz` files: each one's array is inflated in place of its frame. `MEMBER` mirrors `npz.cuh`."""

import zipfile
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.stacks import READ_ERRORS
from framepipe.config.stream import Stream
from framepipe.decode.arrays import npz_directory
from framepipe.decode.arrays.npy_file import BLOCK_FORMATS, Layout
from framepipe.decode.arrays.npz_directory import Directory, Members
from framepipe.decode.block import Block
from framepipe.decode.cuda_array.group import DAMAGED, MAX_INFLATED, Group, Rows, Workspace, aligned
from framepipe.decode.cuda_array.npy import layout_of
from framepipe.decode.cuda_inflate import MAX_HEADS, THREADS
from framepipe.device.transfer import device_empty

_FIELDS = "file start packed_size deflated crc out size heads header_offset header_size fault other_header"
MEMBER = np.dtype([(name, np.int64) for name in _FIELDS.split()])

_OVERREAD = 4
_MAX_ROUNDS = 4


class _Alike(NamedTuple):
    """Files that are expected to have one header."""

    rows: Rows
    header: bytes
    block: Block
    members: NDArray[np.void]


def decode(group: Group) -> None:
    """Arrays of one length almost always have one shape, so only the GPU looks at each one's header.

    Those that turn out to have another, such as upright frames among lying ones, go round again.
    """
    for _ in range(_MAX_ROUNDS):
        if not len(others := _decode_as_expected(group)):
            return
        group = group.take(others)
    group.decline(np.arange(len(group.files)), "arrays of its length have too many different shapes")


def _decode_as_expected(group: Group) -> Rows:
    """Gives the rows that have another header."""
    sets = list(_sort(group))
    if not sets:
        return np.zeros(0, np.int64)
    members = _extract(group, sets)
    others, first = [], 0
    for each in sets:
        found = members[first : (first := first + len(each.rows))]
        damaged, other = found["fault"] != 0, found["other_header"] != 0
        group.add(each.block, each.rows, ~damaged & ~other)
        group.decline(each.rows[damaged], DAMAGED)
        others.append(each.rows[other & ~damaged])
    return np.sort(np.concatenate(others))


def _sort(group: Group) -> Iterator[_Alike]:
    """The files that are for the GPU. Declines the others."""
    left = np.ones(len(group.files), bool)
    while len(rows := np.flatnonzero(left)):
        try:
            directory = npz_directory.read(group.files.view(int(rows[0])), group.stream)
            layout = _layout_of(directory, group.stream)
        except READ_ERRORS as error:
            group.decline(rows[:1], str(error) or DAMAGED)
            left[rows[0]] = False
            continue
        rows = npz_directory.alike_to(directory, group.files, rows)
        left[rows] = False
        places = npz_directory.locate(group.files, rows, directory)
        group.decline(rows[~places.found], "its zip structure is unusual or damaged")
        if places.found.any():
            yield _prepare(group, directory, layout, rows[places.found], places)


def _layout_of(directory: Directory, stream: Stream) -> Layout:
    header = directory.header
    layout = layout_of(header, stream)
    if directory.member.file_size != header.file_size or len(header.text) % layout.dtype.itemsize:
        raise ValueError("its array is not padded as numpy pads it")
    if header.file_size > MAX_INFLATED:
        raise ValueError(f"its array is over {MAX_INFLATED:,} bytes long")
    return layout


def _prepare(group: Group, directory: Directory, layout: Layout, rows: Rows, places: Members) -> _Alike:
    header, member = directory.header, directory.member
    (dtype, _), step = BLOCK_FORMATS[layout.dtype], aligned(header.file_size + _OVERREAD)
    values = device_empty((len(rows) * step // dtype.itemsize,), dtype, group.device)
    members = np.zeros(len(rows), MEMBER)
    members["file"], members["start"] = group.files.offsets[rows], places.starts[places.found]
    members["packed_size"], members["crc"] = places.packed_sizes[places.found], places.crcs[places.found]
    members["out"], members["size"] = values.data_ptr() + step * np.arange(len(rows)), header.file_size
    members["deflated"], members["header_size"] = (
        member.compress_type == zipfile.ZIP_DEFLATED,
        len(header.text),
    )
    return _Alike(rows, header.text, layout.block(values, step, len(header.text)), members)


def _extract(group: Group, sets: list[_Alike]) -> NDArray[np.void]:
    """One launch for all, since a file takes milliseconds however few there are."""
    prepared = np.frombuffer(b"".join(each.members.tobytes() for each in sets), MEMBER)
    heads = 2 * np.minimum((prepared["size"] + 15) // 16 * 16, MAX_HEADS) * prepared["deflated"]
    table = prepared.tobytes() + b"".join(each.header for each in sets)
    space = Workspace(group, len(table), int(heads.sum()))
    space.on_host.data[:] = table

    members = space.on_host[: prepared.nbytes].view(MEMBER)
    header_offsets = np.cumsum([prepared.nbytes, *(len(each.header) for each in sets[:-1])])
    members["header_offset"] = header_offsets.repeat([len(each.rows) for each in sets])
    members["file"] += space.files
    members["heads"] = space.scratch + heads.cumsum() - heads
    space.upload()
    for kernel in ("extract_members", "verify_members"):
        group.kernels.launch(kernel, len(members), THREADS, space.table)
    space.download()
    return members
