"""A view for each eye, from one picture and its depth.

Shifts are whole sixteenths of a pixel and colours are mixed as integers, so that every device and
batch size gives the same bytes.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

from framepipe.batch import Batch
from framepipe.errors import ConfigError
from framepipe.process.depth import Ranged, depth_of
from framepipe.process.pictures import colours, nearest

Layout = Literal["side_by_side", "top_bottom", "anaglyph"]

_BITS = 4
_ONE = 1 << _BITS
_NOTHING = -(1 << 30)
_PIXELS_AT_ONCE = 1 << 23
"""Bounds the scratch memory, at about 70 bytes a pixel."""


def stereo(
    img: Tensor, disparity: Tensor, valid: Tensor | None = None, *, layout: Layout = "side_by_side"
) -> Tensor:
    """The uint8 views of two eyes that stand either side of the camera.

    `disparity` (`[...,1,h,w]`, at any size) is how many of the image's pixels further right the left
    eye sees a point than the right eye does. The larger hides the smaller. Invalid pixels, and what
    only one eye could see, continue the background beside them.
    """
    size = img.shape[-2:]
    known = disparity.isfinite() if valid is None else disparity.isfinite() & valid
    parts = (colours(img, "stereo"), nearest(disparity.float(), size), nearest(known, size))
    at_once = max(1, _PIXELS_AT_ONCE // size.numel()) if img.is_cuda else 1
    groups = (part.reshape(-1, *part.shape[-3:]).split(at_once) for part in parts)
    views = torch.cat([_arrange(*_eyes(*group), layout) for group in zip(*groups, strict=True)])
    return views.reshape(*img.shape[:-2], *views.shape[-2:])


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

    def __post_init__(self) -> None:
        if self.baseline is not None and self.relative:
            raise ConfigError(
                "The baseline of stereo needs metric depth.", "For relative depth, set strength."
            )
        distances = {"near": self.near, "far": self.far, "screen": self.screen} if not self.relative else {}
        for name, value in {"strength": self.strength, "baseline": self.baseline, **distances}.items():
            if value is not None and not value > 0:
                raise ConfigError(f"The {name} of stereo is {value}.", "It must be above 0.")

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        depth, valid = depth_of(batch, self.field)
        if not self.relative:
            valid = valid & (depth > 0)
        closeness = (depth if self.relative else depth.reciprocal()).where(valid, 0)
        disparity = self._scaled(batch, closeness) if self.baseline is None else self._true(batch, closeness)
        return {"stereo": stereo(batch.img, disparity, valid, layout=self.layout)}

    def calibrate(self, batches: Iterable[Batch]) -> None:
        if self.baseline is None:
            super().calibrate(batches)

    def _scaled(self, batch: Batch, closeness: Tensor) -> Tensor:
        near, far = map(self._closeness, self.span(batch))
        screen = (near + far) / 2 if self.screen is None else self._closeness(self.screen)
        pixels = self.strength * batch.img.shape[-1] / (near - far) if near != far else 0
        return (closeness.clamp(min(near, far), max(near, far)) - screen) * pixels

    def _true(self, batch: Batch, closeness: Tensor) -> Tensor:
        if batch.intrinsics is None or self.baseline is None:
            raise ConfigError(
                "The baseline of stereo needs the camera's intrinsics, but none are set.",
                "Set camera.intrinsics, or use strength in place of baseline.",
            )
        focal = batch.intrinsics[..., 0, 0, None, None, None].abs()
        return (closeness - (1 / self.screen if self.screen else 0)) * (focal * self.baseline)

    def _closeness(self, depth: float) -> float:
        return depth if self.relative else 1 / max(depth, 1e-9)


def _eyes(img: Tensor, disparity: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    width = img.shape[-1]
    shift = (disparity * (_ONE / 2)).nan_to_num_(0).clamp_(-width * _ONE, width * _ONE).round_()
    shift = shift.gather(-1, _background(shift, known))
    # An outline's pixels hold some of the near thing's colour, so they must move with it.
    rim = max(1, width // 640)
    shift = max_pool1d(shift.flatten(1, 2), 2 * rim + 1, stride=1, padding=rim).view_as(shift).int()
    return _view(img, shift, 1), _view(img, shift, -1)


def _view(img: Tensor, shift: Tensor, direction: int) -> Tensor:
    """Carry each shift to where its pixel lands, keep the nearest, then look back for the colour."""
    width = img.shape[-1]
    columns = torch.arange(width, device=img.device, dtype=torch.int32) * _ONE
    lands = columns + shift * direction
    # A spare column on each side takes what leaves the picture.
    landed = shift.new_full((*shift.shape[:-1], width + 2), _NOTHING)
    for rounding in (0, _ONE - 1):  # both neighbours, or a slanted surface would crack
        landed.scatter_reduce_(
            -1, ((lands + (rounding + _ONE)) >> _BITS).clamp_(0, width + 1).long(), shift, "amax"
        )
    landed = landed[..., 1:-1]
    source = (columns - landed * direction).gather(-1, _background(landed, landed != _NOTHING))
    source.clamp_(0, (width - 1) * _ONE)
    left, share = (source >> _BITS).long(), (source & (_ONE - 1)).short()
    first, second = (img.gather(-1, at.expand_as(img)) for at in (left, (left + 1).clamp_(max=width - 1)))
    return ((first * (_ONE - share) + second * share + _ONE // 2) >> _BITS).to(torch.uint8)


def _background(shift: Tensor, known: Tensor) -> Tensor:
    """For each pixel, its own column if known; else the farther of the next known ones in its row."""
    width = shift.shape[-1]
    columns = torch.arange(width, device=shift.device, dtype=torch.int32)
    left = columns.where(known, -1).cummax(-1).values
    right = columns.where(known, width).flip(-1).cummin(-1).values.flip(-1)
    left = left.where(left >= 0, right.where(right < width, columns)).long()
    right = torch.where(right < width, right, left)
    return left.where(shift.gather(-1, left) <= shift.gather(-1, right), right)


def _arrange(left: Tensor, right: Tensor, layout: Layout) -> Tensor:
    if layout == "anaglyph":
        # Grey for the red lens: a saturated colour would reach only one eye, which is tiring.
        red, green, blue = left.int().split(1, dim=1)
        grey = (77 * red + 150 * green + 29 * blue + 128) >> 8
        return torch.cat([grey.to(torch.uint8), right[:, 1:]], dim=1)
    return torch.cat([left, right], dim={"side_by_side": -1, "top_bottom": -2}[layout])
