"""Reading many whole files into one buffer, which a GPU can take in one copy."""

import bisect
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from framepipe.decode import uring
from framepipe.decode.block import MAX_FRAME_BYTES
from framepipe.device.transfer import host_empty
from framepipe.device.turns import step_aside
from framepipe.errors import DecodeError

ALIGNMENT = 32
"""Each file starts at a multiple of this, and at least this many spare bytes follow it."""
STAGING_BYTES = 32 << 20
"""A good `limit`: one part is copied to the GPU while the next is read."""
_CHEAP_TO_PIN = 2 << 20
_LARGEST = MAX_FRAME_BYTES + MAX_FRAME_BYTES // 8


@dataclass(frozen=True)
class Files:
    """Consecutive files. Those that could not be read have size 0 and an entry in `errors`."""

    paths: Sequence[str]
    data: NDArray[np.uint8]
    pinned: torch.Tensor | None
    """The same memory, if it is bound for a GPU. The host does without: a tensor's calls give up the GIL."""
    offsets: NDArray[np.int64]
    sizes: NDArray[np.int64]
    errors: dict[int, DecodeError]

    def tensor(self) -> torch.Tensor:
        return torch.from_numpy(self.data) if self.pinned is None else self.pinned

    def contents(self) -> list[NDArray[np.uint8]]:
        """Each file's bytes, as a view of `data`."""
        return [
            self.data[at : at + size]
            for at, size in zip(self.offsets.tolist(), self.sizes.tolist(), strict=True)
        ]


def read_files(
    paths: Sequence[str], device: torch.device, limit: int, largest: int = _LARGEST
) -> Iterator[Files]:
    """The files in order, in parts of at most `limit` bytes (or of one file, if that is larger)."""
    names = uring.Names.of(paths)
    sizes, errors = _sizes(paths, names, largest)
    room = (sizes + 2 * ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
    for part in parts_within(room, limit):
        offsets = np.cumsum(room[part]) - room[part]
        own_errors = {row - part.start: errors[row] for row in errors if part.start <= row < part.stop}
        size = int(room[part].sum())
        pinned = _pinned(size, limit, device) if device.type == "cuda" else None
        data = np.empty(size, np.uint8) if pinned is None else pinned.numpy()
        files = Files(paths[part], data, pinned, offsets, sizes[part], own_errors)
        _fill(files, names.part(part))
        yield files


def parts_within(costs: NDArray[np.int64], limit: int) -> Iterator[slice]:
    """Consecutive slices that each cost at most `limit`, or hold one item."""
    totals, start = [0, *itertools.accumulate(costs.tolist())], 0
    while start < len(costs):
        stop = max(bisect.bisect_right(totals, totals[start] + limit) - 1, start + 1)
        yield slice(start, stop)
        start = stop


def unreadable(path: str, error: OSError) -> DecodeError:
    return DecodeError(
        f"'{path}' cannot be read: {error.strerror or error}.",
        "Check that it is still there and readable, or set on_error: skip",
    )


def _pinned(size: int, limit: int, device: torch.device) -> torch.Tensor:
    """Pinning is slow and stalls the GPU's other users, so all large buffers are of one reusable size."""
    if _CHEAP_TO_PIN < size < STAGING_BYTES <= limit:
        return host_empty((STAGING_BYTES,), torch.uint8, device)[:size]
    return host_empty((size,), torch.uint8, device)


def _sizes(
    paths: Sequence[str], names: uring.Names, largest: int
) -> tuple[NDArray[np.int64], dict[int, DecodeError]]:
    sizes, errors = uring.sizes(names), {}
    if rows := np.flatnonzero(sizes < 0).tolist():
        with step_aside():
            for row in rows:
                try:
                    sizes[row] = os.stat(paths[row]).st_size
                except OSError as error:
                    errors[row] = unreadable(paths[row], error)
    for row in np.flatnonzero(sizes > largest).tolist():
        errors[row] = DecodeError(
            f"'{paths[row]}' holds {sizes[row]:,} bytes; the limit for one frame is {largest:,}.",
            "Check that it is a single image.",
        )
    for row in errors:
        sizes[row] = 0
    return sizes, errors


def _fill(files: Files, names: uring.Names) -> None:
    got = uring.read(names, files.data.ctypes.data + files.offsets, files.sizes)
    rows = np.flatnonzero((got != files.sizes) & (files.sizes > 0)).tolist()
    if not rows:
        return
    view = files.data.data
    with step_aside():
        for row in rows:
            at = int(files.offsets[row])
            try:
                files.sizes[row] = _read_into(files.paths[row], view[at : at + int(files.sizes[row])])
            except OSError as error:
                files.sizes[row], files.errors[row] = 0, unreadable(files.paths[row], error)


def _read_into(path: str, target: memoryview) -> int:
    filled = 0
    with open(path, "rb", buffering=0) as file:
        while filled < len(target) and (count := file.readinto(target[filled:])):
            filled += count
    return filled
