"""How a frame lies in a `.npy` or `.npz` file."""

import io
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.catalog.stacks import LEAD, MAX_CHANNELS, Header, header_length, open_array, parse_header
from framepipe.config.stream import Stream
from framepipe.decode.block import Block
from framepipe.decode.stills.picture import check_size

NPY_SIGNATURE, NPZ_SIGNATURE = b"\x93NUM", b"PK"
BLOCK_FORMATS: dict[np.dtype[Any], tuple[torch.dtype, int]] = {
    np.dtype("u1"): (torch.uint8, 8),
    np.dtype("u2"): (torch.int16, 16),
    np.dtype("i4"): (torch.int32, 0),
    np.dtype("f2"): (torch.float16, 0),
    np.dtype("f4"): (torch.float32, 0),
    np.dtype("f8"): (torch.float64, 0),
}
"""The types that a `Block` holds as they are stored, with its dtype and bits for each."""

_CHANNEL_LETTERS = frozenset("RGBAYrgbay")


def block_format(stored: np.dtype[Any]) -> tuple[torch.dtype, int]:
    """The dtype and bits of a `Block` of any numbers."""
    if stored.kind == "b":
        return torch.uint8, 1
    return BLOCK_FORMATS.get(stored.newbyteorder("="), (torch.int32, 0))


class Layout(NamedTuple):
    """A frame's values as `[C,H,W]`. Strides are in values."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def planes(self, values: bytes | memoryview) -> NDArray[Any]:
        if len(values) < self.nbytes:
            raise ValueError("it is cut short")
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, values, strides=strides)

    def block(self, values: Tensor, step: int, start: int = 0) -> Block:
        """A view of flat values of `BLOCK_FORMATS`, with a frame at byte `start` of each `step` bytes."""
        size = self.dtype.itemsize
        shape, strides = (values.nbytes // step, *self.shape), (step // size, *self.strides)
        return Block(values.as_strided(shape, strides, start // size), BLOCK_FORMATS[self.dtype][1])


def frame_layout(header: Header, shape: tuple[int, ...]) -> Layout:
    """For frames of this shape, which is the end of the header's."""
    shape = shape if len(shape) == 3 else (*shape, 1)
    strides = [math.prod(shape[:axis] if header.fortran else shape[axis + 1 :]) for axis in range(3)]
    axes = (2, 0, 1) if shape[2] <= MAX_CHANNELS or shape[2] < shape[0] else (0, 1, 2)
    channels, height, width = (shape[axis] for axis in axes)
    check_size(width, height, 8 * channels * header.dtype.itemsize)
    return Layout(header.dtype, (channels, height, width), tuple(strides[axis] for axis in axes))


def check_channel(stream: Stream) -> None:
    if isinstance(stream.channel, str) and stream.channel not in _CHANNEL_LETTERS:
        raise ValueError(
            f"channel is {stream.channel!r}, but only EXR names its channels; give a number, "
            "or for an array of a .npz file set `key`"
        )


def single_frame(header: Header, stream: Stream) -> Layout:
    if header.is_stack(stream):
        raise ValueError(
            f"its shape is {header.shape}, a stack of frames, where one frame is wanted; "
            "name a stack by its own path, or choose a channel with `channel`"
        )
    return frame_layout(header, header.shape[-3:])


def header_of(data: memoryview) -> Header:
    """Of a `.npy` file."""
    return parse_header(bytes(data[: header_length(bytes(data[:LEAD]))]))


def read_npy(data: memoryview, stream: Stream) -> NDArray[Any]:
    """`[C,H,W]`, a view of `data`."""
    header = header_of(data)
    header.check_fits(len(data))
    return single_frame(header, stream).planes(data[len(header.text) :])


def read_npz(data: memoryview, stream: Stream) -> NDArray[Any]:
    """`[C,H,W]`."""
    with open_array(io.BytesIO(data), stream) as array:
        layout = single_frame(array.header, stream)
        return layout.planes(array.file.read(layout.nbytes))
