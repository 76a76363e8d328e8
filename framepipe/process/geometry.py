"""Depth as points and surface normals.

Products are written out element by element: a matrix product rounds differently with the batch size.
"""

import warnings
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from framepipe.batch import Batch
from framepipe.errors import ConfigError
from framepipe.process.depth import depth_of, is_relative
from framepipe.process.pictures import colours, nearest, to_uint8
from framepipe.transforms.lens import Cameras, depth_cameras, image_cameras, rays

Space = Literal["auto", "camera", "world"]

_EDGE = 0.02
"""A step in depth of this share, from one pixel to the next, is to another surface."""


def points(
    depth: Tensor,
    intrinsics: Tensor,
    pose: Tensor | None = None,
    *,
    distortion: Tensor | None = None,
    is_fisheye: Tensor | None = None,
) -> Tensor:
    """Each pixel of `[...,1,H,W]` depth as `[...,3,H,W]` x, y, z: in the camera's axes, or the world's.

    The keywords are as in a `Batch`. A pixel that the lens gives no ray has NaN for x and y.
    """
    z = depth.float().squeeze(-3)
    if distortion is None:
        k = intrinsics.float()[..., None, None]
        v, u = (torch.arange(size, device=z.device, dtype=z.dtype) for size in z.shape[-2:])
        y = (v[:, None] - k[..., 1, 2, :, :]) / k[..., 1, 1, :, :]
        x = (u - k[..., 0, 2, :, :] - y * k[..., 0, 1, :, :]) / k[..., 0, 0, :, :]
    else:
        size, lenses = (z.shape[-2], z.shape[-1]), Cameras(intrinsics, distortion, is_fisheye).lenses()
        both = zip(*(rays(lens, size, z.device) for lens in lenses), strict=True)
        x, y = (torch.stack(each).view(*intrinsics.shape[:-2], *size) for each in both)
    seen = torch.stack([x * z, y * z, z], dim=-3)
    return seen if pose is None else _moved(seen, pose)


def normals(
    depth: Tensor,
    intrinsics: Tensor,
    valid: Tensor | None = None,
    *,
    radius: int = 3,
    distortion: Tensor | None = None,
    is_fisheye: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Unit normals `[...,3,H,W]` that face the camera, in its axes, and where they are known.

    Slopes are taken over `radius` pixels each way, which evens out a sensor's steps.
    """
    if radius < 1:
        raise ConfigError(f"The radius of normals is {radius}.", "It must be 1 or more.")
    known = depth > 0 if valid is None else valid & (depth > 0)
    seen = points(
        depth.float().where(known, torch.nan), intrinsics, distortion=distortion, is_fisheye=is_fisheye
    )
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
    voxel: float | None = None
    """A `.ply` output merges the points in each cube of this side into their mean. Adds `points_voxel`."""

    def __post_init__(self) -> None:
        if self.step < 1:
            raise ConfigError(f"The step of points is {self.step}.", "It must be 1 or more.")
        if self.voxel is not None and not self.voxel > 0:
            raise ConfigError(f"The voxel of points is {self.voxel}.", "It must be above 0: 0.005 is 5 mm.")

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        depth, valid = _distances(batch, self.field, "points")
        valid = valid & (depth > 0) if self.far is None else valid & (depth > 0) & (depth <= self.far)
        pose, valid = _pose(batch, self.space, valid)
        (intrinsics, distortion, is_fisheye), to_img = _camera(batch, self.field, depth, "points")
        seen = points(depth, intrinsics, to_img, distortion=distortion, is_fisheye=is_fisheye)
        if distortion is not None:
            valid = valid & seen[..., :1, :, :].isfinite()
        img = colours(batch.img, "points", only_warn=True)
        fields = {
            "points": (seen if pose is None else _moved(seen, pose)).where(valid, 0),
            "points_color": nearest(img, depth.shape[-2:])
            if to_img is None
            else _colours_at(seen, img, batch),
            "points_valid": valid,
        }
        fields = {name: value[..., :: self.step, :: self.step] for name, value in fields.items()}
        if self.voxel:
            fields["points_voxel"] = depth.new_full((len(depth),), self.voxel, dtype=torch.float64)
        return fields


@dataclass(kw_only=True)
class Normals:
    """Adds `normals` and `normals_valid`."""

    space: Space = "camera"
    radius: int = 3
    picture: bool = False
    """Give the usual uint8 normal map: red is right, green up, blue towards the camera."""
    field: str = "depth"

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        depth, valid = _distances(batch, self.field, "normals")
        pose, valid = _pose(batch, self.space, valid)
        (intrinsics, distortion, is_fisheye), to_img = _camera(batch, self.field, depth, "normals")
        unit, valid = normals(
            depth, intrinsics, valid, radius=self.radius, distortion=distortion, is_fisheye=is_fisheye
        )
        for turn in (to_img, pose):
            if turn is not None:
                unit = _rotate(unit, turn).where(valid, 0)
        if self.picture:
            x, y, z = unit.unbind(-3)
            unit = to_uint8((torch.stack([x, -y, -z], dim=-3) + 1) * 0.5) * valid
        return {"normals": unit, "normals_valid": valid}


def _distances(batch: Batch, field: str, user: str) -> tuple[Tensor, Tensor]:
    if is_relative(batch, field):
        warnings.warn(
            f"{user} takes {field} as metres, but it is relative. Use a metric model.", stacklevel=1
        )
    return depth_of(batch, field)


def _camera(batch: Batch, field: str, depth: Tensor, needed_by: str) -> tuple[Cameras, Tensor | None]:
    """The camera that sees `depth`, and if that is not the image's, the way into the image's."""
    sized_as_depth = (
        batch.depth is not None and depth.shape[-2:] == batch.depth.shape[-2:] != batch.img.shape[-2:]
    )
    if batch.depth_intrinsics is not None and (field == "depth" or sized_as_depth):
        if batch.depth_to_img is None:
            raise ConfigError(
                f"{needed_by} needs to know where depth's own camera is, in metres.",
                "Set depth.units_per_meter, or give camera.depth by hand.",
            )
        return depth_cameras(batch), batch.depth_to_img
    cameras = image_cameras(batch, needed_by)
    k = cameras.intrinsics.clone()  # for depth that covers the same view at its own size
    for row, axis in enumerate((-1, -2)):
        scale = depth.shape[axis] / batch.img.shape[axis]
        k[..., row, :] *= scale
        k[..., row, 2] += (scale - 1) / 2
    return cameras._replace(intrinsics=k), None


def _colours_at(seen: Tensor, img: Tensor, batch: Batch) -> Tensor:
    """The pixel that each point in the image's camera falls on; black outside the picture."""
    (height, width), colours = img.shape[-2:], []
    lenses = image_cameras(batch, "points").lenses()
    for lens, (x, y, z), frame in zip(lenses, seen.flatten(0, -4), img.flatten(0, -4), strict=True):
        column, row = ((each + 0.5).floor() for each in lens.project(x / z, y / z))
        inside = (z > 0) & (column >= 0) & (column < width) & (row >= 0) & (row < height)
        colours.append(frame[:, row.where(inside, 0).long(), column.where(inside, 0).long()] * inside)
    return torch.stack(colours).view(seen.shape)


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


def _moved(places: Tensor, pose: Tensor) -> Tensor:
    return _rotate(places, pose) + pose[..., :3, 3, None, None]


def _rotate(vectors: Tensor, pose: Tensor) -> Tensor:
    x, y, z = (pose[..., :3, axis, None, None] * part for axis, part in enumerate(vectors.split(1, dim=-3)))
    return torch.add(x + y, z)
