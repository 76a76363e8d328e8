"""Transforms of the image streams' values."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.config.transforms import ColorJitter, Normalize
from framepipe.convert.walk import Constants
from framepipe.device.transfer import upload
from framepipe.errors import ConfigError
from framepipe.transforms.canvas import Canvas

_LUMA = (0.299, 0.587, 0.114)


class Normalizer:
    """Bytes go through a table as they are gathered, so a crop and a flip before this cost no pass."""

    def __init__(self, how: Normalize) -> None:
        self._dtype: torch.dtype | None = getattr(torch, how.dtype) if how.dtype else None
        mean, std = torch.tensor([how.mean, how.std], dtype=torch.float32, device="cpu")[..., None]
        table = (torch.arange(256, dtype=torch.float32, device="cpu") / 255 - mean) / std
        self._constants = Constants(table.to(self._dtype or torch.float32), mean[..., None], std[..., None])

    def __call__(self, canvas: Canvas) -> None:
        for name in canvas.images:
            frames = canvas.batch[name]
            table, mean, std = self._constants.on(frames.device)
            if frames.dtype == torch.uint8 and frames.shape[-3] == 3:
                canvas.pixels(name, table)
            else:
                dtype = self._dtype or (frames.dtype if frames.is_floating_point() else torch.float32)
                canvas.set_pixels(name, (_unit(canvas.pixels(name)) - mean).div_(std).to(dtype))


def jitter(canvas: Canvas, how: ColorJitter, draws: NDArray[np.float64]) -> None:
    strengths = np.array([[how.brightness], [how.contrast], [how.saturation]])
    lowest = np.maximum(1 - strengths, 0)
    amounts = np.vstack([lowest + draws[:3] * (1 + strengths - lowest), (2 * draws[3] - 1) * how.hue])
    on_device = upload(torch.from_numpy(amounts.astype(np.float32)), canvas.batch.img.device)
    for name in canvas.images:
        frames = canvas.pixels(name)
        if frames.shape[-3] != 3 and (how.contrast or how.saturation or how.hue):
            raise ConfigError(
                f"color_jitter needs 3 channels, but {name} has {frames.shape[-3]} by then.",
                "Put it before the transform that changes them.",
            )
        brightness, contrast, saturation, hue = on_device.view(4, -1, *[1] * (frames.ndim - 1))
        rgb = _unit(frames)
        if how.brightness:
            rgb = (rgb * brightness).clamp_(0, 1)
        if how.contrast:
            rgb = _blend(_grey(rgb).mean((-2, -1), keepdim=True), rgb, contrast)
        if how.saturation:
            rgb = _blend(_grey(rgb), rgb, saturation)
        if how.hue:
            rgb = _turn_hue(rgb, hue)
        canvas.set_pixels(
            name, (rgb if frames.is_floating_point() else (rgb * 255).round_()).to(frames.dtype)
        )


def _unit(frames: Tensor) -> Tensor:
    if frames.is_floating_point():
        return frames if frames.dtype == torch.float64 else frames.float()
    return frames.float().div_(255)


def _grey(rgb: Tensor) -> Tensor:
    red, green, blue = rgb.chunk(3, dim=-3)
    return (red * _LUMA[0]).add_(green, alpha=_LUMA[1]).add_(blue, alpha=_LUMA[2])


def _blend(base: Tensor, rgb: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(base, rgb, factor.to(rgb.dtype)).clamp_(0, 1)


def _turn_hue(rgb: Tensor, turn: Tensor) -> Tensor:
    """In HSV, with hue counted in sixths of the circle."""
    red, green, blue = rgb.chunk(3, dim=-3)
    lowest, value = rgb.aminmax(dim=-3, keepdim=True)
    chroma = value - lowest
    from_green_or_blue = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = torch.where(value == red, green - blue, from_green_or_blue) / chroma.clamp(min=1e-12) + 6 * turn
    past_peak = torch.cat([hue, hue - 2, hue - 4], dim=-3).remainder_(6)
    return value - chroma * (2 - (past_peak - 3).abs_()).clamp_(0, 1)
