"""OpenCV's camera models, between pixels and rays. `lens.cuh` is the same for kernels.

A ray is its x and y at z = 1. NaN stands for a pixel that has no ray, or a ray that has no pixel.
"""

import functools
import math
from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor

from framepipe.batch import Batch
from framepipe.errors import ConfigError

Size = tuple[int, int]

_NEWTON_STEPS = 20
_SETTLED = 2e-6


class Lens(NamedTuple):
    """One frame's camera."""

    fx: float
    skew: float
    cx: float
    fy: float
    cy: float
    distortion: tuple[float, ...] | None
    fisheye: bool

    def scaled(self, size: Size, to: Size) -> "Lens":
        """For a stream that shows the same view at another size."""
        y, x = to[0] / size[0], to[1] / size[1]
        cx, cy = self.cx * x + (x - 1) / 2, self.cy * y + (y - 1) / 2
        return self._replace(fx=self.fx * x, skew=self.skew * x, cx=cx, fy=self.fy * y, cy=cy)

    def pinhole(self) -> "Lens":
        return self._replace(distortion=None, fisheye=False)

    def project(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The column and row that each ray falls on."""
        if self.distortion is not None:
            bent = _bend(self.distortion, self.fisheye, x, y)
            x, y = bent.x.where(bent.unfolded, torch.nan), bent.y.where(bent.unfolded, torch.nan)
        return x * self.fx + y * self.skew + self.cx, y * self.fy + self.cy

    def unproject(self, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """The ray through each column and row, by Newton's method."""
        y = seen_y = (v - self.cy) / self.fy
        x = seen_x = (u - self.cx - y * self.skew) / self.fx
        if self.distortion is None:
            return x, y
        for _ in range(_NEWTON_STEPS):
            bent = _bend(self.distortion, self.fisheye, x, y)
            off_x, off_y = bent.x - seen_x, bent.y - seen_y
            moving = off_x.abs() + off_y.abs() >= _SETTLED
            if not moving.any():
                break
            xx, xy, yy = _jacobian(self.distortion, self.fisheye, x, y, bent)
            step = moving / (xx * yy - xy * xy)
            x, y = x - (yy * off_x - xy * off_y) * step, y - (xx * off_y - xy * off_x) * step
        found = bent.unfolded & ~moving
        return x.where(found, torch.nan), y.where(found, torch.nan)


class Cameras(NamedTuple):
    """The fields of a batch that describe one camera, as kernels take them."""

    intrinsics: Tensor
    distortion: Tensor | None = None
    fisheye: Tensor | None = None

    def lenses(self) -> list[Lens]:
        """One for each frame. This waits for the device."""
        matrices = self.intrinsics.reshape(-1, 9).tolist()
        none = [None] * len(matrices)
        bends = none if self.distortion is None else map(tuple, self.distortion.reshape(-1, 8).tolist())
        fisheyes = none if self.fisheye is None else self.fisheye.flatten().tolist()
        return [
            Lens(k[0], k[1], k[2], k[4], k[5], bend, bool(fisheye))
            for k, bend, fisheye in zip(matrices, bends, fisheyes, strict=True)
        ]

    def arguments(self) -> list[Tensor | int]:
        return [0 if each is None else each for each in self]


def image_cameras(batch: Batch, needed_by: str) -> Cameras:
    if batch.intrinsics is None:
        raise ConfigError(
            f"{needed_by} needs the camera's intrinsics, but none are set.",
            "Set camera.intrinsics to a 3x3 text file, or to {fx: ..., fy: ..., cx: ..., cy: ...}",
        )
    return Cameras(
        per_frame(batch, "intrinsics", 3, 3),
        None if batch.distortion is None else per_frame(batch, "distortion", 8),
        None if batch.is_fisheye is None else per_frame(batch, "is_fisheye", dtype=torch.bool),
    )


def depth_cameras(batch: Batch) -> Cameras:
    distortion = None if batch.depth_distortion is None else per_frame(batch, "depth_distortion", 8)
    return Cameras(per_frame(batch, "depth_intrinsics", 3, 3), distortion)


def seen_by_depth(batch: Batch, named: Collection[str], streams: Collection[str]) -> dict[str, Tensor]:
    """What depth's own camera sees: the `named`, and what has depth's size and cannot be the image's."""
    assert batch.depth is not None
    size, whole = batch.depth.shape[-2:], batch.img.shape[-2:]
    same_shape = math.isclose(size[0] * whole[1], size[1] * whole[0], rel_tol=0.02)

    def may_be_the_images(name: str) -> bool:
        return size == whole or (same_shape and name.removesuffix("_valid") in streams)

    return {
        name: frames
        for name, frames in batch.pixel_fields().items()
        if name in named or (frames.shape[-2:] == size and not may_be_the_images(name))
    }


def per_frame(batch: Batch, name: str, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """A camera's field, checked, since a user's transform may have set it and a kernel trusts it."""
    value, wanted = getattr(batch, name), (*batch.img.shape[:-3], *shape)
    if isinstance(value, Tensor) and value.shape != wanted and value.numel() == math.prod(shape):
        value = value.reshape(shape).expand(wanted)  # one for all
    if not isinstance(value, Tensor) or value.shape != wanted:
        found = list(value.shape) if isinstance(value, Tensor) else type(value).__name__
        raise ConfigError(f"The batch's {name} should be a tensor of {list(wanted)}, but is {found}.")
    return packed(value if value.device == batch.img.device else value.to(batch.img.device), dtype)


def packed(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Contiguous and of this type. Even a `to` that does nothing would give up the GIL."""
    return (values if values.dtype == dtype else values.to(dtype)).contiguous()


def pixel_grid(size: Size, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each pixel's column and row."""
    rows, columns = (torch.arange(length, device=device, dtype=torch.float32) for length in size)
    return columns.expand(size), rows[:, None].expand(size)


@functools.lru_cache(4)
def rays(lens: Lens, size: Size, device: torch.device, offset: float = 0) -> tuple[Tensor, Tensor]:
    """The ray of every pixel, `offset` from its centre. They are shared, so leave them unchanged."""
    u, v = pixel_grid(size, device)
    return lens.unproject(u + offset, v + offset)


class _Bent(NamedTuple):
    x: Tensor
    y: Tensor
    radial: Tensor
    slope: Tensor
    """Of `radial`, by the square of the radius."""
    unfolded: Tensor
    """Beyond what was calibrated, a polynomial turns back and would put rays inside the picture."""


def _bend(k: tuple[float, ...], fisheye: bool, x: Tensor, y: Tensor) -> _Bent:
    r2 = x * x + y * y
    if fisheye:
        r2 = r2.clamp(min=1e-12)
        r = r2.sqrt()
        angle = r.atan()
        a2 = angle * angle
        radial = angle * (1 + a2 * (k[0] + a2 * (k[1] + a2 * (k[2] + a2 * k[3])))) / r
        growth = (1 + a2 * (3 * k[0] + a2 * (5 * k[1] + a2 * (7 * k[2] + a2 * 9 * k[3])))) / (1 + r2)
        return _Bent(
            x * radial, y * radial, radial, (growth - radial) / (2 * r2), (radial > 0) & (growth > 0)
        )
    k1, k2, p1, p2, k3, k4, k5, k6 = k
    below = 1 + r2 * (k4 + r2 * (k5 + r2 * k6))
    radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / below
    slope = (k1 + r2 * (2 * k2 + r2 * (3 * k3)) - radial * (k4 + r2 * (2 * k5 + r2 * (3 * k6)))) / below
    both = radial + 2 * p1 * y + 2 * p2 * x
    unfolded = (radial > 0) & (radial + 2 * r2 * slope > 0)
    return _Bent(x * both + p2 * r2, y * both + p1 * r2, radial, slope, unfolded)


def _jacobian(
    k: tuple[float, ...], fisheye: bool, x: Tensor, y: Tensor, bent: _Bent
) -> tuple[Tensor, Tensor, Tensor]:
    p1, p2 = (0.0, 0.0) if fisheye else k[2:4]
    return (
        bent.radial + 2 * x * x * bent.slope + 2 * p1 * y + 6 * p2 * x,
        2 * (x * y * bent.slope + p1 * x + p2 * y),
        bent.radial + 2 * y * y * bent.slope + 6 * p1 * y + 2 * p2 * x,
    )
