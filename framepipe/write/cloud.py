"""PLY point clouds, for one sample or for many."""

import os
import shutil
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from framepipe.batch import Batch
from framepipe.errors import ConfigError, OutputError
from framepipe.process.pictures import colours
from framepipe.write.format import AddFrame, Joinable
from framepipe.write.packing import Packed, PackedSample, channels_last, field_of, frames_of
from framepipe.write.timeline import Timeline
from framepipe.write.voxels import CELL, VERTEX, Voxels

_HEADER = (
    "ply\nformat binary_little_endian 1.0\nelement vertex {}\n"
    "property float x\nproperty float y\nproperty float z\n"
    "property uchar red\nproperty uchar green\nproperty uchar blue\nend_header\n"
)
_MERGED = b"\xff\xff\xff\xff"
"""Opens a segment of voxels. It is NaN, with which no vertex starts."""
_MERGED_HEADER = struct.Struct("<4sd")


class Ply(Joinable):
    """Reads `<field>`, and `<field>_color`, `<field>_valid` and `<field>_voxel` if they exist.

    A segment is bare vertices; or a header with the voxels' size, and their cells.
    """

    def pack(self, batch: Batch) -> Packed:
        xyz = frames_of(batch, self.field, (3,), ".ply (see the points processor)").float()
        colour = colours(self._companion(batch, "color", 3, xyz), "A .ply output")
        keep = self._companion(batch, "valid", 1, xyz).bool() & xyz.isfinite().all(1, keepdim=True)
        vertices = torch.cat(
            [channels_last(xyz).contiguous().view(torch.uint8), channels_last(colour)], dim=-1
        )
        voxel = f"{self.field}_voxel"
        sizes = [] if batch.extra.get(voxel) is None else [field_of(batch, voxel).to(xyz.device)]
        return Packed((vertices.flatten(1, 2), keep.flatten(1), *sizes))

    def save(self, path: str, frame: PackedSample) -> None:
        vertices, size = _unpacked(frame)
        if size:
            voxels = Voxels(size)
            voxels.add_vertices(vertices)
            vertices = voxels.vertices()
        _write(path, vertices)

    @contextmanager
    def segment(self, path: str, rate: Fraction) -> Iterator[AddFrame]:
        voxels: Voxels | None = None

        def add(frame: PackedSample, number: int) -> None:
            nonlocal voxels
            vertices, size = _unpacked(frame)
            if voxels is None and size and not file.tell():
                voxels = Voxels(size)
            if size != (voxels.size if voxels else 0):
                raise self._changes()
            if voxels:
                voxels.add_vertices(vertices)
            else:
                file.write(vertices.tobytes())

        with open(path, "wb") as file:
            yield add
            if voxels:
                file.writelines([_MERGED_HEADER.pack(_MERGED, voxels.size), voxels.cells().tobytes()])

    def join(self, path: str, segments: Sequence[str], timeline: Timeline) -> None:
        size, *others = set(map(_voxel_size, segments)) or {0.0}
        if others:
            raise self._changes()
        if size:
            voxels = Voxels(size)
            for segment in segments:
                voxels.add_cells(np.fromfile(segment, CELL, offset=_MERGED_HEADER.size))
            _write(path, voxels.vertices())
            return
        with open(path, "wb") as file:
            file.write(_HEADER.format(sum(map(os.path.getsize, segments)) // VERTEX.itemsize).encode())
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

    def _changes(self) -> OutputError:
        return OutputError(f"The voxel of {self.field!r} changes within one cloud.", "Keep to one size.")


def _unpacked(frame: PackedSample) -> tuple[NDArray[Any], float]:
    """The valid vertices, and the size of the voxels to merge them in, or 0."""
    vertices, keep, *size = frame.arrays
    return vertices.compress(keep, axis=0).ravel().view(VERTEX), float(size[0]) if size else 0


def _voxel_size(segment: str) -> float:
    with open(segment, "rb") as file:
        head = file.read(_MERGED_HEADER.size)
    return float(_MERGED_HEADER.unpack(head)[1]) if head.startswith(_MERGED) else 0


def _write(path: str, vertices: NDArray[Any]) -> None:
    with open(path, "wb") as file:
        file.writelines([_HEADER.format(len(vertices)).encode(), vertices.tobytes()])
