"""NumPy arrays and PLY point clouds, for one sample or for many."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np
import torch
from numpy.lib import format as npy
from numpy.typing import NDArray

from framepipe.batch import Batch
from framepipe.errors import ConfigError, OutputError
from framepipe.process.pictures import to_uint8
from framepipe.write.format import AddFrame, Joinable
from framepipe.write.packing import Frame, Packed, channels_last, field_of, frames_of
from framepipe.write.timeline import Timeline

_VERTEX_BYTES = 15
_PLY_HEADER = (
    "ply\nformat binary_little_endian 1.0\nelement vertex {}\n"
    "property float x\nproperty float y\nproperty float z\n"
    "property uchar red\nproperty uchar green\nproperty uchar blue\nend_header\n"
)


class Npy(Joinable):
    """A segment is its samples' files, one after another."""

    def pack(self, batch: Batch) -> Packed:
        values = field_of(batch, self.field)
        if values.ndim == 4 and values.shape[1] <= 4:
            values = channels_last(values)
        return Packed((values.float() if values.dtype == torch.bfloat16 else values,))

    def save(self, path: str, frame: Frame) -> None:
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


class Ply(Joinable):
    """Reads `<field>`, and `<field>_color` and `<field>_valid` if they exist. A segment is bare vertices."""

    def pack(self, batch: Batch) -> Packed:
        xyz = frames_of(batch, self.field, (3,), ".ply (see the points processor)").float()
        colour = to_uint8(self._companion(batch, "color", 3, xyz))
        keep = self._companion(batch, "valid", 1, xyz).bool() & xyz.isfinite().all(1, keepdim=True)
        vertices = torch.cat(
            [channels_last(xyz).contiguous().view(torch.uint8), channels_last(colour)], dim=-1
        )
        return Packed((vertices.flatten(1, 2), keep.flatten(1)))

    def save(self, path: str, frame: Frame) -> None:
        vertices = _vertices(frame)
        with open(path, "wb") as file:
            file.writelines([_PLY_HEADER.format(len(vertices) // _VERTEX_BYTES).encode(), vertices])

    @contextmanager
    def segment(self, path: str, rate: Fraction) -> Iterator[AddFrame]:
        with open(path, "wb") as file:
            yield lambda frame, _: file.writelines([_vertices(frame)])

    def join(self, path: str, segments: Sequence[str], timeline: Timeline) -> None:
        with open(path, "wb") as file:
            file.write(_PLY_HEADER.format(sum(map(os.path.getsize, segments)) // _VERTEX_BYTES).encode())
            for segment in segments:
                with open(segment, "rb") as part:
                    shutil.copyfileobj(part, file)

    def _companion(self, batch: Batch, role: str, channels: int, xyz: torch.Tensor) -> torch.Tensor:
        name = f"{self.field}_{role}"
        if batch.extra.get(name) is None:
            return torch.ones_like(xyz[:, :channels], dtype=torch.bool)
        values = frames_of(batch, name, (channels,), ".ply")
        if values.shape[2:] != xyz.shape[2:]:
            raise ConfigError(f"{name!r} is {list(values.shape)}, but {self.field!r} is {list(xyz.shape)}.")
        return values.to(xyz.device)


def _vertices(frame: Frame) -> bytes:
    vertices, keep = frame.arrays
    return vertices.compress(keep, axis=0).tobytes()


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
