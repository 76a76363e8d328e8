"""Depth as points and surface normals.

Products are written out element by element: a matrix product rounds differently with the batch size.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from framepipe.batch import Batch
from framepipe.errors import ConfigError
from framepipe.process.depth import depth_of
from framepipe.process.pictures import nearest, to_uint8

Space = Literal["auto", "camera", "world"]

_EDGE = 0.02
"""A step in depth of this share, from one pixel to the next, is to another surface."""


def points(depth: Tensor, intrinsics: Tensor, pose: Tensor | None = None) -> Tensor:
    """Each pixel of `[...,1,H,W]` depth as `[...,3,H,W]` x, y, z: in the camera's axes, or the world's."""
    z = depth.float().squeeze(-3)
    k = intrinsics.float()[..., None, None]
    v, u = (torch.arange(size, device=z.device, dtype=z.dtype) for size in z.shape[-2:])
    y = (v[:, None] - k[..., 1, 2, :, :]) / k[..., 1, 1, :, :]
    x = (u - k[..., 0, 2, :, :] - y * k[..., 0, 1, :, :]) / k[..., 0, 0, :, :]
    seen = torch.stack([x * z, y * z, z], dim=-3)
    return seen if pose is None else _rotate(seen, pose) + pose[..., :3, 3, None, None]


def normals(
    depth: Tensor, intrinsics: Tensor, valid: Tensor | None = None, *, radius: int = 3
) -> tuple[Tensor, Tensor]:
    """Unit normals `[...,3,H,W]` that face the camera, in its axes, and where they are known.

    Slopes are taken over `radius` pixels each way, which evens out a sensor's steps.
    """
    if radius < 1:
        raise ConfigError(f"The radius of normals is {radius}.", "It must be 1 or more.")
    known = depth > 0 if valid is None else valid & (depth > 0)
    seen = points(depth.float().where(known, torch.nan), intrinsics)
    ax, ay, az = _tangent(seen, radius).unbind(-3)
    bx, by, bz = _tangent(seen.mT, radius).mT.unbind(-3)
    across = torch.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], dim=-3)
    unit = across / _dot(across, across).sqrt()
    unit = torch.where(_dot(unit, seen) > 0, -unit, unit)
    known = unit.isfinite().all(-3, keepdim=True)
    return unit.where(known, 0), known


@dataclass(kw_only=True)
class Points:
    """Adds `points`, `points_color` and `points_valid`, which a `.ply` output writes as one cloud."""

    space: Space = "auto"
    """`auto` is the world where there are poses. A frame whose pose is unknown then has no points."""
    step: int = 1
    """Keep every n-th pixel of every n-th row."""
    far: float | None = None
    """Leave out what is deeper than this."""
    field: str = "depth"

    def __post_init__(self) -> None:
        if self.step < 1:
            raise ConfigError(f"The step of points is {self.step}.", "It must be 1 or more.")

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        depth, valid = depth_of(batch, self.field)
        valid = valid & (depth > 0) if self.far is None else valid & (depth > 0) & (depth <= self.far)
        pose, valid = _pose(batch, self.space, valid)
        fields = {
            "points": points(depth, _intrinsics(batch, depth), pose).where(valid, 0),
            "points_color": nearest(to_uint8(batch.img), depth.shape[-2:]),
            "points_valid": valid,
        }
        return {name: value[..., :: self.step, :: self.step] for name, value in fields.items()}


@dataclass(kw_only=True)
class Normals:
    """Adds `normals` and `normals_valid`."""

    space: Space = "camera"
    radius: int = 3
    picture: bool = False
    """Give the usual uint8 normal map: red is right, green up, blue towards the camera."""
    field: str = "depth"

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        depth, valid = depth_of(batch, self.field)
        pose, valid = _pose(batch, self.space, valid)
        unit, valid = normals(depth, _intrinsics(batch, depth), valid, radius=self.radius)
        if pose is not None:
            unit = _rotate(unit, pose).where(valid, 0)
        if self.picture:
            x, y, z = unit.unbind(-3)
            unit = to_uint8((torch.stack([x, -y, -z], dim=-3) + 1) * 0.5) * valid
        return {"normals": unit, "normals_valid": valid}


def _intrinsics(batch: Batch, depth: Tensor) -> Tensor:
    """The image's intrinsics, for depth that covers the same view at its own size."""
    if batch.intrinsics is None:
        raise ConfigError(
            "Points and normals need the camera's intrinsics, but none are set.",
            "Set camera.intrinsics to a 3x3 text file, or to {fx: ..., fy: ..., cx: ..., cy: ...}",
        )
    k = batch.intrinsics.clone()
    for row, axis in enumerate((-1, -2)):
        scale = depth.shape[axis] / batch.img.shape[axis]
        k[..., row, :] *= scale
        k[..., row, 2] += (scale - 1) / 2
    return k


def _pose(batch: Batch, space: Space, valid: Tensor) -> tuple[Tensor | None, Tensor]:
    """The poses that `space` calls for, and `valid` without the frames that lack one."""
    if space == "world" and batch.pose is None:
        raise ConfigError("space is world, but there are no poses.", "Set camera.poses, or space: camera")
    if space == "camera" or batch.pose is None:
        return None, valid
    return batch.pose, valid if batch.pose_valid is None else valid & batch.pose_valid[..., None, None, None]


def _tangent(seen: Tensor, radius: int) -> Tensor:
    """The steps from pixel to pixel along a row, summed up to `radius` each way and never past an edge."""
    width = seen.shape[-1]
    steps = pad(seen.diff(dim=-1), (radius, radius), value=torch.nan)
    jumps = steps[..., 2:, :, :].abs().nan_to_num(torch.inf)
    before, after = jumps.narrow(-1, radius - 1, width), jumps.narrow(-1, radius, width)
    # A surface seen at a glancing angle has large steps, but on both sides.
    limit = torch.maximum(seen[..., 2:, :, :] * _EDGE, torch.minimum(before, after) * 1.5).nan_to_num(0, 0)
    total = torch.zeros_like(seen)
    for offsets in (range(radius - 1, -1, -1), range(radius, 2 * radius)):
        unbroken = torch.ones_like(limit, dtype=torch.bool)
        for offset in offsets:
            unbroken &= jumps.narrow(-1, offset, width) <= limit
            total += steps.narrow(-1, offset, width).where(unbroken, 0)
    return total


def _dot(a: Tensor, b: Tensor) -> Tensor:
    x, y, z = (a * b).split(1, dim=-3)
    return torch.add(x + y, z)


def _rotate(vectors: Tensor, pose: Tensor) -> Tensor:
    x, y, z = (pose[..., :3, axis, None, None] * part for axis, part in enumerate(vectors.split(1, dim=-3)))
    return torch.add(x + y, z)
