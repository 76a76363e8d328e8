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


class Canvas:
    """Geometry collects in each tensor's grid, and pixels move only when their values are needed."""

    def __init__(self, batch: Batch, kinds: Mapping[str, Kind]) -> None:
        self.batch, self._kinds = batch, kinds
        self.grids: dict[str, Grid] = {}
        self._maps: dict[tuple[Grid, torch.device], Tensor] = {}
        by_size: dict[tuple[int, ...], Grid] = {}
        frames = batch.img.shape[:-3]
        for name in ("img", "depth", "valid", *batch.extra):
            value = batch[name]
            # Going by shape lets validity follow, and whatever a user's callable has added.
            if isinstance(value, Tensor) and value.shape[:-3] == frames and value.numel():
                *_, height, width = value.shape
                if (height, width) not in by_size:
                    by_size[height, width] = Grid(Axis(height), Axis(width))
                self.grids[name] = by_size[height, width]
        self.images = [name for name in self.grids if kinds.get(name) == "image"]

    @property
    def size(self) -> tuple[int, int]:
        """The image's, as it would now be delivered."""
        return self.grids["img"].size

    def move(self, change: Callable[[Grid], Grid]) -> None:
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

    def finish(self) -> None:
        """Bring the batch up to date: pixels, flow vectors and camera."""
        for name, grid in self.grids.items():
            frames = self.pixels(name)
            if self._kinds.get(name) == "flow" and grid.is_pending:
                self.batch[name] = _scale_vectors(frames, grid)
        self._move_camera()

    def _move_camera(self) -> None:
        batch, (y, x) = self.batch, self.grids["img"]
        if batch.intrinsics is None and batch.pose is None:
            return
        scale = _per_sample(len(batch.img), x.scale, y.scale, 1, 1)
        # A flipped picture is a true one of the mirrored world: focal lengths stay positive,
        # and the pose, mirrored on both sides, stays a rotation.
        mirror = np.sign(scale)
        terms = np.zeros((3, len(scale), 4, 4), np.float32)
        terms[0] = scale[:, :, None] * mirror[:, None, :]
        terms[1, :, 0, 2], terms[1, :, 1, 2] = x.shift, y.shift
        terms[2] = mirror[:, :, None] * mirror[:, None, :]
        on_device = upload(torch.from_numpy(terms), batch.img.device)
        # No matrix product, which autocast or TF32 would round.
        if batch.intrinsics is not None:
            times, plus, _ = _aligned(on_device[..., :3, :3], batch.intrinsics)
            batch.intrinsics = batch.intrinsics * times + plus
        if batch.pose is not None and (mirror < 0).any():
            batch.pose = batch.pose * _aligned(on_device, batch.pose)[2]


def _aligned(terms: Tensor, matrices: Tensor) -> Tensor:
    return terms[:, :, None] if matrices.ndim == 4 else terms


def _per_sample(samples: int, *columns: NDArray[np.float64] | float) -> NDArray[np.float32]:
    table = np.empty((samples, len(columns)), np.float32)
    for number, column in enumerate(columns):
        table[:, number] = column
    return table


def _scale_vectors(flow: Tensor, grid: Grid) -> Tensor:
    scale = _per_sample(len(flow), grid.x.scale, grid.y.scale)
    if (scale == 1).all():
        return flow
    on_device = upload(torch.from_numpy(scale), flow.device)
    return (flow * on_device.view(-1, *[1] * (flow.ndim - 4), 2, 1, 1)).to(flow.dtype)
