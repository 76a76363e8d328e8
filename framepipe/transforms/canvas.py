"""A batch in the course of being transformed."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.batch import Batch
from framepipe.config.stream import Kind
from framepipe.device.transfer import upload
from framepipe.transforms.gather import gather, upload_maps
from framepipe.transforms.grid import Axis, Grid

FILLED = "img_valid"
_DIRECTED = ("points", "normals")
"""What the processors of these names add, when they stand among the transforms."""


class Canvas:
    """Geometry collects in each tensor's grid, and pixels move only when their values are needed."""

    def __init__(self, batch: Batch, kinds: Mapping[str, Kind]) -> None:
        self.batch, self.kinds = batch, kinds
        self.start()

    def start(self) -> None:
        """Take the batch as it is now, with nothing left to apply."""
        self._has_moved = False
        self.grids: dict[str, Grid] = {}
        self._maps: dict[tuple[Grid, torch.device], Tensor] = {}
        by_size: dict[tuple[int, ...], Grid] = {}
        for name, value in self.batch.pixel_fields().items():
            *_, height, width = value.shape
            if (height, width) not in by_size:
                by_size[height, width] = Grid(Axis(height), Axis(width))
            self.grids[name] = by_size[height, width]
        self.images = [name for name in self.grids if self.kinds.get(name) == "image"]

    @property
    def size(self) -> tuple[int, int]:
        """The image's, as it would now be delivered."""
        return self.grids["img"].size

    def move(self, change: Callable[[Grid], Grid]) -> None:
        self._has_moved = True
        changed = {grid: change(grid) for grid in set(self.grids.values())}
        self.grids = {name: changed[grid] for name, grid in self.grids.items()}

    def pixels(self, name: str, table: Tensor | None = None) -> Tensor:
        """The tensor with the geometry so far applied, and then the table."""
        frames: Tensor = self.batch[name]
        grid = self.grids[name]
        if grid.is_pending or table is not None:
            key = grid, frames.device
            if key not in self._maps:
                self._maps[key] = upload_maps(grid, len(frames), frames.device)
            frames = gather(frames, self._maps[key], grid.y.length, table)
            self.set_pixels(name, frames)
        return frames

    def set_pixels(self, name: str, frames: Tensor) -> None:
        """Take `frames` as what the tensor's grid describes."""
        self.batch[name], self.grids[name] = frames, self.grids[name].gathered()

    def mark_picture(self) -> None:
        """Give the image a validity, which then follows it."""
        if FILLED not in self.grids:
            img, (height, width) = self.batch.img, self.size
            self.batch[FILLED] = img.new_ones((*img.shape[:-3], 1, height, width), dtype=torch.bool)
            self.grids[FILLED] = Grid(Axis(height), Axis(width))

    def finish(self) -> None:
        """Bring the batch up to date: pixels, flow vectors and camera."""
        if not self._has_moved:
            return
        for name, grid in self.grids.items():
            frames = self.pixels(name)
            if self.kinds.get(name) == "flow" and grid.is_pending:
                self.batch[name] = _scale_vectors(frames, grid)
            elif name in _DIRECTED and name not in self.kinds and f"{name}_valid" in self.grids:
                self.batch[name] = _mirror_vectors(frames, grid, self.pixels(f"{name}_valid"))
        self._move_cameras()
        self.start()

    def _move_cameras(self) -> None:
        batch, grid = self.batch, self.grids["img"]
        if batch.intrinsics is None and batch.pose is None:
            return
        terms = _camera_terms(grid, batch.img)
        if batch.intrinsics is not None:
            batch.intrinsics = _moved(batch.intrinsics, terms)
        if batch.depth_intrinsics is not None and "depth" in self.grids:
            batch.depth_intrinsics = _moved(
                batch.depth_intrinsics, _camera_terms(self.grids["depth"], batch.img)
            )
        if min(np.min(grid.x.scale), np.min(grid.y.scale)) > 0:
            return
        if batch.pose is not None:
            batch.pose = batch.pose * _aligned(terms, batch.pose)[2]
        if batch.depth_to_img is not None:
            batch.depth_to_img = batch.depth_to_img * _aligned(terms, batch.depth_to_img)[2]
        if batch.distortion is not None:
            batch.distortion = _mirrored(batch.distortion, batch.is_fisheye, terms)
        if batch.depth_distortion is not None:
            batch.depth_distortion = _mirrored(batch.depth_distortion, None, terms)


def _camera_terms(grid: Grid, img: Tensor) -> Tensor:
    """`[3,B,4,4]`: what multiplies the intrinsics, what is added to them, and what multiplies a pose."""
    scale = _per_sample(len(img), grid.x.scale, grid.y.scale, 1, 1)
    # A flipped picture is a true one of the mirrored world: focal lengths stay positive,
    # and the pose, mirrored on both sides, stays a rotation.
    mirror = np.sign(scale)
    terms = np.zeros((3, len(scale), 4, 4), np.float32)
    terms[0] = scale[:, :, None] * mirror[:, None, :]
    terms[1, :, 0, 2], terms[1, :, 1, 2] = grid.x.shift, grid.y.shift
    terms[2] = mirror[:, :, None] * mirror[:, None, :]
    return upload(torch.from_numpy(terms), img.device)


def _moved(intrinsics: Tensor, terms: Tensor) -> Tensor:
    times, plus, _ = _aligned(terms[..., :3, :3], intrinsics)
    return torch.add(intrinsics * times, plus)  # No matrix product, which autocast or TF32 would round.


def _mirrored(distortion: Tensor, is_fisheye: Tensor | None, terms: Tensor) -> Tensor:
    """p1 changes its sign with y, and p2 with x. A fisheye has neither."""
    signs = terms[2, :, 2, :2].flip(-1).view(-1, *[1] * (distortion.ndim - 2), 2)
    mirrored = distortion.clone()
    mirrored[..., 2:4] *= signs if is_fisheye is None else signs.where(~is_fisheye[..., None], 1)
    return mirrored


def _aligned(terms: Tensor, matrices: Tensor) -> Tensor:
    return terms[:, :, None] if matrices.ndim == 4 else terms


def _per_sample(samples: int, *columns: NDArray[np.float64] | float) -> NDArray[np.float32]:
    table = np.empty((samples, len(columns)), np.float32)
    for number, column in enumerate(columns):
        table[:, number] = column
    return table


def _mirror_vectors(vectors: Tensor, grid: Grid, valid: Tensor) -> Tensor:
    flipped = _per_sample(len(vectors), grid.x.scale, grid.y.scale, 1) < 0
    if vectors.shape[-3] != 3 or not flipped.any():
        return vectors
    on_device = upload(torch.from_numpy(flipped), vectors.device).view(-1, *[1] * (vectors.ndim - 4), 3, 1, 1)
    opposite = 255 - vectors if vectors.dtype == torch.uint8 else -vectors  # bytes are a normal map
    return torch.where(on_device & valid.bool(), opposite, vectors)


def _scale_vectors(flow: Tensor, grid: Grid) -> Tensor:
    scale = _per_sample(len(flow), grid.x.scale, grid.y.scale)
    if (scale == 1).all():
        return flow
    on_device = upload(torch.from_numpy(scale), flow.device)
    return (flow * on_device.view(-1, *[1] * (flow.ndim - 4), 2, 1, 1)).to(flow.dtype)
