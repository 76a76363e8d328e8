"""The processor `stereo`: how much disparity each depth gets."""

import functools
import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

from framepipe.batch import Batch
from framepipe.config.output import Layout
from framepipe.convert.walk import Constants, kernels_if_possible
from framepipe.errors import ConfigError
from framepipe.process.depth import Ranged, stored_depth
from framepipe.process.pictures import colours, nearest
from framepipe.process.shots import ShotRange
from framepipe.process.views.kernel import KERNELS, suits_kernel, with_kernel
from framepipe.process.views.operators import with_operators
from framepipe.process.views.scene import Scene

Bits = Literal[8, 16]


def stereo(
    img: Tensor,
    disparity: Tensor,
    valid: Tensor | None = None,
    *,
    layout: Layout = "side_by_side",
    bits: Bits = 8,
) -> Tensor:
    """The views of two eyes that stand either side of the camera, as uint8 or uint16.

    `disparity` (`[...,1,h,w]`, at any size) is how many of the image's pixels further right the left
    eye sees a point than the right eye does. The larger hides the smaller. Invalid pixels, and what
    only one eye could see, continue the background beside them.
    """
    return _views(img, disparity, valid, _mapping(img, -math.inf, math.inf, 0, 1), False, layout, bits)


@dataclass(kw_only=True)
class Stereo(Ranged):
    """Adds `stereo`: a 3D picture."""

    layout: Layout = "side_by_side"
    strength: float = 0.03
    """The disparity between `near` and `far`, as a share of the width."""
    baseline: float | None = None
    """In place of `strength`: true geometry for eyes this far apart. Needs intrinsics and metric depth."""
    screen: float | None = None
    """The depth that lies in the screen. Default: halfway in disparity; with `baseline`, infinity."""
    bits: Bits = 8
    """16 gives uint16, which keeps what a float image has beyond 8 bits."""
    range: Literal["run", "shot"] = "run"
    """`run` is one range for all frames. `shot` follows each shot, and takes out a model's jitter."""

    def __post_init__(self) -> None:
        self._shot_range = ShotRange()
        fixed = [name for name in ("near", "far", "baseline") if getattr(self, name) is not None]
        if self.range not in ("run", "shot"):
            raise ConfigError(f"The range of stereo is {self.range!r}.", "Use run or shot.")
        if self.range == "shot" and fixed:
            raise ConfigError(
                f"stereo has range: shot, which finds its own range, and also {fixed[0]}.",
                f"Leave out {fixed[0]}, or set range: run",
            )
        if self.baseline is not None and self.relative:
            raise ConfigError(
                "The baseline of stereo needs metric depth.", "For relative depth, set strength."
            )
        distances = {"near": self.near, "far": self.far, "screen": self.screen}
        distances = distances if self.relative is False else {}
        for name, value in {"strength": self.strength, "baseline": self.baseline, **distances}.items():
            if value is not None and not value > 0:
                raise ConfigError(f"The {name} of stereo is {value}.", "It must be above 0.")
        if self.strength >= 1:
            warnings.warn(
                f"The strength of stereo is {self.strength:g}, a share of the width that no eyes can join."
                f" For {self.strength:g}%, give {self.strength / 100:g}",
                stacklevel=1,
            )

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        self.settle(batch)
        depth, valid = stored_depth(batch, self.field)
        if self.range == "shot":
            mapping = self._by_shot(batch, depth, valid)
        else:
            mapping = self._scaled(batch) if self.baseline is None else self._true(batch)
        return {"stereo": _views(batch.img, depth, valid, mapping, not self.relative, self.layout, self.bits)}

    def calibrate(self, batches: Iterable[Batch]) -> None:
        if self.baseline is None and self.range == "run":
            super().calibrate(batches)

    def _scaled(self, batch: Batch) -> Tensor:
        near, far = map(self._closeness, self.span(batch))
        screen = (near + far) / 2 if self.screen is None else self._closeness(self.screen)
        gain = self.strength * batch.img.shape[-1] / (near - far) if near != far else 0
        return _mapping(batch.img, min(near, far), max(near, far), screen, gain)

    def _by_shot(self, batch: Batch, depth: Tensor, valid: Tensor | None) -> Tensor:
        _check_fit(batch.img, depth, valid)
        low, extent = self._shot_range(batch, depth, valid, distances=not self.relative)
        screen = (
            low + extent / 2 if self.screen is None else torch.full_like(low, self._closeness(self.screen))
        )
        gain = (self.strength * batch.img.shape[-1] / extent).where(extent > 0, 0)
        return torch.stack([low, low + extent, screen, gain], dim=1).float()

    def _true(self, batch: Batch) -> Tensor:
        if batch.intrinsics is None or self.baseline is None:
            raise ConfigError(
                "The baseline of stereo needs the camera's intrinsics, but none are set.",
                "Set camera.intrinsics, or use strength in place of baseline.",
            )
        mapping = _mapping(batch.img, -math.inf, math.inf, 1 / self.screen if self.screen else 0, 0).clone()
        mapping[..., 3] = batch.intrinsics[..., 0, 0].abs() * self.baseline
        return mapping

    def _closeness(self, depth: float) -> float:
        return depth if self.relative else 1 / max(depth, 1e-9)


def _mapping(img: Tensor, low: float, high: float, screen: float, gain: float) -> Tensor:
    """The same `Scene.mapping` for each frame."""
    return _repeated((low, high, screen, gain), img.shape[:-3]).on(img.device)[0]


@functools.lru_cache(16)
def _repeated(row: tuple[float, ...], frames: torch.Size) -> Constants:
    return Constants(torch.tensor(row, dtype=torch.float32).repeat(*frames, 1))


def _views(
    img: Tensor,
    depth: Tensor,
    valid: Tensor | None,
    mapping: Tensor,
    distances: bool,
    layout: Layout,
    bits: Bits,
) -> Tensor:
    for name, value, legal in (("layout", layout, get_args(Layout)), ("bits", bits, get_args(Bits))):
        if value not in legal:
            raise ConfigError(f"The {name} of stereo is {value!r}.", f"Use {', '.join(map(str, legal))}.")
    _check_fit(img, depth, valid)
    size = list(map(min, img.shape[-2:], depth.shape[-2:]))
    if valid is not None:
        valid = nearest(valid.bool().expand_as(depth), size).reshape(-1, 1, *size)
    scene = Scene(
        colours(img, "stereo", bits=bits).reshape(-1, *img.shape[-3:]),
        nearest(depth.detach().float(), size).reshape(-1, 1, *size),
        valid,
        mapping.view(-1, 4),
        distances,
    )
    kernels = kernels_if_possible(KERNELS, img.device) if suits_kernel(scene) else None
    views = with_kernel(kernels, scene, layout) if kernels else with_operators(scene, layout)
    return views.view(*img.shape[:-2], *views.shape[-2:])


def _check_fit(img: Tensor, depth: Tensor, valid: Tensor | None) -> None:
    if depth.shape[-3:-2] != (1,) or depth.shape[:-3].numel() != img.shape[:-3].numel() or not depth.numel():
        raise ConfigError(
            f"stereo got depth of {list(depth.shape)} for images of {list(img.shape)}.",
            "Give one channel of depth, at any size, for each image.",
        )
    if any(each is not None and each.device != img.device for each in (depth, valid)):
        raise ConfigError(f"stereo needs depth and its validity on {img.device}, where the images are.")
