"""Frames and stacks in HDF5 files."""

import io
import math
from io import BufferedIOBase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.stacks import open_array
from framepipe.config.stream import Stream
from framepipe.decode.arrays.npy_file import frame_layout, single_frame
from framepipe.decode.block import MAX_FRAME_BYTES

_MOST_KEPT_BYTES = 32 << 20


def read_hdf5(data: memoryview, stream: Stream) -> NDArray[Any]:
    """`[C,H,W]`."""
    with open_array(io.BytesIO(data), stream) as array:
        return single_frame(array.header, stream).planes(_bytes_of(array.dataset, ()).data)


class Hdf5Stack:
    """A chunk that spans frames is inflated whole for any of them, so its other frames are kept."""

    def __init__(self, file: BufferedIOBase, stream: Stream) -> None:
        with open_array(file, stream) as array:
            self.layout = frame_layout(array.header, array.header.shape[1:])
            spanned = (array.dataset.chunks or (1,))[0]
            # Without a key, every read would search the whole file for its data set.
            self._stream = stream.model_copy(update={"key": array.dataset.name})
        self._spanned = spanned
        self._together = max(min(spanned, _MOST_KEPT_BYTES // self.layout.nbytes), 1)
        self._first, self._kept = 0, np.empty((0, 0), np.uint8)

    def read(self, file: BufferedIOBase, number: int, into: memoryview) -> None:
        """One frame's bytes, as they are stored."""
        if not 0 <= number - self._first < len(self._kept):
            first = number - number % self._spanned % self._together
            with open_array(file, self._stream) as array:
                frames = _bytes_of(array.dataset, slice(first, first + self._together))
            self._first, self._kept = first, frames.reshape(-1, len(into))
        if number - self._first >= len(self._kept):
            raise ValueError("it is cut short")
        into[:] = self._kept[number - self._first].data

    def forget_place(self, file: BufferedIOBase) -> None:
        """An error leaves what is kept as it was."""


def _bytes_of(dataset: Any, part: slice | tuple[()]) -> NDArray[np.uint8]:
    size = math.prod(dataset.chunks or ()) * dataset.dtype.itemsize
    if size > MAX_FRAME_BYTES:
        raise ValueError(f"its chunks hold {size:,} bytes each, and the limit is {MAX_FRAME_BYTES:,}")
    return np.ascontiguousarray(dataset[part]).reshape(-1).view(np.uint8)
