"""NumPy arrays, for one sample or for many."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np
import torch
from numpy.lib import format as npy
from numpy.typing import NDArray

from framepipe.batch import Batch
from framepipe.errors import OutputError
from framepipe.write.format import AddFrame, Joinable
from framepipe.write.packing import Packed, PackedSample, channels_last, field_of
from framepipe.write.timeline import Timeline

_MATRICES = ("pose", "intrinsics", "depth_intrinsics", "depth_to_img")
"""In a short window these have the shape of frames."""


class Npy(Joinable):
    """A segment is its samples' files, one after another."""

    def pack(self, batch: Batch) -> Packed:
        values = field_of(batch, self.field)
        if values.ndim == 4 and values.shape[1] <= 4 and self.field not in _MATRICES:
            values = channels_last(values)
        return Packed((values.float() if values.dtype == torch.bfloat16 else values,))

    def save(self, path: str, frame: PackedSample) -> None:
        with open(path, "wb") as file:
            _write_array(file, frame.arrays[0])

    @contextmanager
    def segment(self, path: str, rate: Fraction) -> Iterator[AddFrame]:
        with open(path, "wb") as file:
            yield lambda frame, _: _write_array(file, frame.arrays[0])

    def join(self, path: str, segments: Sequence[str], timeline: Timeline) -> None:
        first = next(_read_arrays(segments))
        with open(path, "wb") as file:
            _write_header(file, (0, *first.shape), first.dtype)
            for count, array in enumerate(_read_arrays(segments), 1):  # noqa: B007
                if (array.shape, array.dtype) != (first.shape, first.dtype):
                    raise OutputError(
                        f"{self.field!r} changes from {first.dtype}{list(first.shape)} to"
                        f" {array.dtype}{list(array.shape)}, so it does not fit one .npy file.",
                        "Put {name} in the output's path, or add a resize transform.",
                    )
                file.write(array.tobytes())
            # NumPy pads a header so that its first axis can grow in place.
            file.seek(0)
            _write_header(file, (count, *first.shape), first.dtype)


def _write_header(file: BinaryIO, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    npy.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})


def _write_array(file: BinaryIO, array: NDArray[Any]) -> None:
    # np.save would lose the reason for a failed write.
    _write_header(file, array.shape, array.dtype)
    file.write(array.tobytes())


def _read_arrays(segments: Sequence[str]) -> Iterator[NDArray[Any]]:
    for segment in segments:
        with open(segment, "rb") as file:
            while file.peek(1):
                yield npy.read_array(file)
