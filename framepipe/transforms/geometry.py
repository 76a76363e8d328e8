"""Resize, crop, pad and flip. Sizes count the image's pixels; other streams keep to the same view."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.config.transforms import Filter, Pad, Resize
from framepipe.device.transfer import upload
from framepipe.errors import ConfigError
from framepipe.transforms.canvas import Canvas
from framepipe.transforms.grid import Grid
from framepipe.transforms.join import first_file
from framepipe.transforms.resample import Boxes, Size, filtered, resample


def resize(canvas: Canvas, how: Resize) -> None:
    """Images are filtered. All else takes the nearest pixel, so no value is ever made up."""
    size = how.size or _scaled(canvas.size, how)
    images = {name: canvas.pixels(name) for name in canvas.images if canvas.grids[name].size != size}
    canvas.move(lambda grid: Grid(grid.y.resized(size[0]), grid.x.resized(size[1])))
    for name, frames in images.items():
        canvas.set_pixels(name, _filtered(frames, size, how.filter or "bilinear"))


def crop(canvas: Canvas, size: Size, draws: NDArray[np.float64] | None) -> None:
    """At the place that each sample's two draws give, or with none in the centre."""
    height, width = canvas.size
    room = np.array([[height - size[0]], [width - size[1]]], np.int64)
    if room.min() < 0:
        raise ConfigError(
            f"{'center' if draws is None else 'random'}_crop is {list(size)}, but "
            f"'{first_file(canvas.batch)}' is only [{height}, {width}] (height, width) by then.",
            f"Crop less, or put a resize or pad: {list(size)} before it.",
        )
    _window(canvas, room // 2 if draws is None else (draws[:2] * (room + 1)).astype(np.int64), size)


def pad(canvas: Canvas, how: Pad, mark: bool) -> None:
    """With `mark`, later steps can tell the image's padding from its picture."""
    if mark:
        canvas.mark_picture()
    now, multiple = np.array(canvas.size, np.int64), how.multiple or 1
    size = -(-np.maximum(now, how.size or 0) // multiple) * multiple
    before = (size - now) // 2 if how.align == "center" else np.zeros(2, np.int64)
    _window(canvas, -before[:, None], (int(size[0]), int(size[1])))


def flip(canvas: Canvas, axis: str, chosen: NDArray[np.bool_]) -> None:
    if axis == "horizontal":
        canvas.move(lambda grid: Grid(grid.y, grid.x.flipped(chosen)))
    else:
        canvas.move(lambda grid: Grid(grid.y.flipped(chosen), grid.x))


def _window(canvas: Canvas, corner: NDArray[np.int64], size: Size) -> None:
    (top, left), (height, width) = corner, canvas.size
    canvas.move(lambda grid: Grid(grid.y.window(top, size[0], height), grid.x.window(left, size[1], width)))


def _scaled(size: Size, how: Resize) -> Size:
    multiple, shorter = how.multiple or 1, min(size)
    wanted, unit = how.shorter or shorter, shorter * multiple
    height, width = (max(1, (2 * side * wanted + unit) // (2 * unit)) * multiple for side in size)
    return height, width


def _filtered(frames: Tensor, size: Size, method: Filter) -> Tensor:
    if method == "bilinear" or frames.is_cpu:
        return filtered(frames, size, method)
    # On a GPU torch filters floats, which overshoot between the two axes where the CPU's bytes are clamped.
    height, width = frames.shape[-2:]
    whole = torch.tensor([[0], [0], [height], [width]], dtype=torch.int32, device="cpu")
    boxes = Boxes(upload(whole.repeat(1, len(frames)), frames.device), (height, width))
    return resample(frames, boxes, size, method)
