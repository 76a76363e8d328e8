"""Depth as a picture."""

import functools
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
import torch
from torch import Tensor

from framepipe.batch import Batch
from framepipe.process.depth import Ranged, depth_of

Colormap = Literal["turbo", "inferno", "magma", "viridis", "gray"]


def colorize(
    depth: Tensor, valid: Tensor | None = None, *, near: float, far: float, colormap: Colormap = "turbo"
) -> Tensor:
    """`[...,1,H,W]` depth as `[...,3,H,W]` uint8 RGB: warm or bright at `near`, black where invalid.

    For relative depth, where larger is nearer, `near` is the larger number.
    """
    depth = depth.float()
    known = depth.isfinite() if valid is None else depth.isfinite() & valid
    level = ((depth - far) * (255 / ((near - far) or 1))).clamp_(0, 255).round_()
    entries = level.where(known, 256).int().squeeze(-3)
    return _palette(colormap, depth.device)[entries].movedim(-1, -3).contiguous()


@dataclass(kw_only=True)
class Colorize(Ranged):
    """Adds `colorize`: depth in colour, over one range for all frames."""

    colormap: Colormap = "turbo"

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        near, far = self.span(batch)
        return {
            "colorize": colorize(*depth_of(batch, self.field), near=near, far=far, colormap=self.colormap)
        }


@functools.cache
def _palette(colormap: Colormap, device: torch.device) -> Tensor:
    """256 colours, then black."""
    ramp = np.arange(256, dtype=np.uint8)[:, None]
    if colormap == "gray":
        colours = ramp.repeat(3, axis=1)
    else:
        colours = np.asarray(cv2.applyColorMap(ramp, getattr(cv2, f"COLORMAP_{colormap.upper()}")), np.uint8)[
            :, 0, ::-1
        ]
    return torch.from_numpy(np.concatenate([colours, np.zeros((1, 3), np.uint8)])).to(device)
