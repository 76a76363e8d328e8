"""Many files' bytes in one buffer, which a GPU can take in one copy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from framepipe import native
from framepipe.errors import DecodeError

ALIGNMENT = 32
"""Each file starts at a multiple of this, and at least this many spare bytes follow it."""
MAX_FILE_BYTES = (1 << 31) - 1
"""Twice the largest frame, since a TIFF may hold more than its one."""
_LONGEST_HEADER = 2048  # of those worth comparing in bulk

_Sizes = TypeVar("_Sizes", int, NDArray[np.int64])


@dataclass(frozen=True, eq=False)
class Encoded:
    """Files in ascending places. Those that could not be read have size 0, and by row an error.

    The arrays are contiguous, since native code reads them.
    """

    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]
    sizes: NDArray[np.int64]
    errors: dict[int, DecodeError]

    def __len__(self) -> int:
        return len(self.sizes)

    def view(self, row: int) -> memoryview:
        """One file's bytes."""
        return self.data.data[self.offsets.item(row) :][: self.sizes.item(row)]

    def views(self) -> list[memoryview]:
        """Each file's bytes."""
        data = self.data.data
        return [
            data[at : at + size] for at, size in zip(self.offsets.tolist(), self.sizes.tolist(), strict=True)
        ]

    def take(self, rows: Sequence[int] | NDArray[np.int64]) -> "Encoded":
        """These ascending rows, in a view of as little of the buffer as holds them."""
        if len(rows) == len(self):
            return self
        index = slice(rows.start, rows.stop) if isinstance(rows, range) else np.asarray(rows)
        offsets, sizes, errors = self.offsets[index], self.sizes[index], self.errors
        first, end = offsets.item(0), offsets.item(-1) + sizes.item(-1)
        if errors:
            errors = {new: errors[row] for new, row in enumerate(map(int, rows)) if row in errors}
        return Encoded(self.data[first : end + -end % ALIGNMENT + ALIGNMENT], offsets - first, sizes, errors)

    @cached_property
    def addresses(self) -> tuple[int, int, int]:
        """Of `data`, `offsets` and `sizes`, for native code."""
        return self.data.ctypes.data, self.offsets.ctypes.data, self.sizes.ctypes.data

    def checksums(self) -> list[int]:
        """Each file's CRC-32, taken outside the GIL."""
        crcs = np.empty(len(self), np.uint32)
        native.call("crc_files", native.crc_tables(), *self.addresses, len(self), crcs)
        return list(crcs.tolist())

    def start_alike(self, length: int) -> bool:
        """Whether all are known to have the same first `length` bytes, as in most folders."""
        return 0 < length <= self._common_start

    @cached_property
    def _common_start(self) -> int:
        return native.quick("common_start", 5)(*self.addresses, len(self), _LONGEST_HEADER)

    def by_start(self, length: int) -> list[tuple[bytes, NDArray[np.int64]]]:
        """Each distinct start of up to `length` bytes, and the rows that have it. Errors are left out."""
        if self.start_alike(length):
            return [(bytes(self.view(0)[:length]), np.arange(len(self)))]
        rows: dict[bytes, list[int]] = {}
        for row, view in enumerate(self.views()):
            if row not in self.errors:
                rows.setdefault(bytes(view[:length]), []).append(row)
        return [(start, np.array(alike, np.int64)) for start, alike in rows.items()]


def room_for(sizes: _Sizes) -> _Sizes:
    """What each file takes of a buffer."""
    return (sizes + 2 * ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT


def unreadable(path: str, reason: OSError | str) -> DecodeError:
    return DecodeError(
        f"'{path}' cannot be read: {getattr(reason, 'strerror', None) or reason}.",
        "Check that it is still there and readable, or set on_error: skip",
    )


def too_large(path: str, size: int) -> DecodeError:
    return DecodeError(
        f"'{path}' holds {size:,} bytes; the limit for one frame is {MAX_FILE_BYTES:,}.",
        "Check that it is a single image.",
    )
