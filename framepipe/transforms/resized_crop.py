"""`random_resized_crop` and `fit`: a box of each sample's picture, resized.

The boxes may depend on intrinsics, which are on the device. So cameras and flow follow there, not in a grid.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.config.transforms import Filter, Fit, RandomResizedCrop
from framepipe.device.transfer import host_empty, upload
from framepipe.errors import ConfigError
from framepipe.transforms.canvas import Canvas
from framepipe.transforms.join import first_file
from framepipe.transforms.resample import Boxes, Size, resample

_TALLER_WIDER = np.array([[-0.5], [0.5]])


def random_resized_crop(canvas: Canvas, how: RandomResizedCrop, draws: NDArray[np.float64]) -> None:
    device, size = canvas.batch.img.device, canvas.size
    table = host_empty((4, draws.shape[1]), torch.int32, device)
    draw_boxes(how, size, draws, table.numpy())
    _crop(canvas, Boxes(table.to(device, non_blocking=device.type == "cuda"), size), how.size, how.filter)


def draw_boxes(
    how: RandomResizedCrop, size: Size, draws: NDArray[np.float64], into: NDArray[np.int32]
) -> None:
    """A shape among those that leave room for the least area, then an area that fits, then a place."""
    # A shape is the logarithm of the box's aspect ratio over the picture's.
    (least, most), sides = how.scale, np.array(size)[:, None]
    narrowest, widest = (math.log(ratio * size[0] / size[1]) for ratio in how.ratio)
    low, high = (min(max(limit, narrowest), widest) for limit in (math.log(least), -math.log(least)))
    shape = low + (high - low) * draws[0]
    largest = np.minimum(np.exp(-np.abs(shape)), most)
    area = np.minimum(least + (largest - least) * draws[1], largest)
    into[2:] = np.maximum(np.sqrt(area) * np.exp(_TALLER_WIDER * shape) * sides + 0.5, 1)
    into[:2] = draws[2:] * (sides + 1 - into[2:])


def fit(canvas: Canvas, how: Fit, draws: NDArray[np.float64]) -> None:
    """The largest box of the drawn size's shape around the centre. All samples have the same draws."""
    canvas.finish()
    batch, size = canvas.batch, how.sizes[int(draws[0, 0] * len(how.sizes))]
    both = torch.tensor([canvas.size, size], dtype=torch.float32, device="cpu")
    sides, wanted = upload(both, batch.img.device)
    centre = (sides / 2).expand(len(batch.img), 2)
    if how.center == "principal_point":
        if batch.intrinsics is None:
            raise ConfigError(
                f"fit has center: principal_point, but '{first_file(batch)}' has no intrinsics.",
                "Set camera.intrinsics, or take center out to keep the middle of the picture.",
            )
        point = batch.intrinsics.reshape(len(centre), -1, 3, 3)[:, 0, :2, 2].flip(-1) + 0.5
        centre = point.where(((point > 0.5) & (point < sides - 0.5)).all(1, keepdim=True), centre)
    room = 2 * centre.minimum(sides - centre)
    extent = ((room / wanted).amin(1, keepdim=True) * wanted).round().clamp(min=1)
    corner = (centre - extent / 2).round().clamp(min=0).minimum(sides - extent)
    _crop(canvas, Boxes(torch.cat([corner.T, extent.T]).int().contiguous(), canvas.size), size, how.filter)


def _crop(canvas: Canvas, boxes: Boxes, size: Size, method: Filter) -> None:
    canvas.finish()
    batch, grids = canvas.batch, canvas.grids
    for name, grid in grids.items():
        frames = resample(batch[name], boxes, size, method if name in canvas.images else "nearest")
        if canvas.kinds.get(name) == "flow":
            scale, _ = _mapping(boxes, grid.size, size)
            frames = (frames * scale.view(-1, *[1] * (frames.ndim - 4), 2, 1, 1)).to(frames.dtype)
        batch[name] = frames
    if batch.intrinsics is not None:
        batch.intrinsics = _moved(batch.intrinsics, *_mapping(boxes, boxes.of, size))
    if batch.depth_intrinsics is not None and "depth" in grids:
        batch.depth_intrinsics = _moved(batch.depth_intrinsics, *_mapping(boxes, grids["depth"].size, size))
    canvas.start()


def _mapping(boxes: Boxes, source: Size, size: Size) -> tuple[Tensor, Tensor]:
    """`[B,2]` each, x first: what lay at u in a stream of the size `source` lies at scale * u + shift."""
    top, left, height, width = boxes.table.float()
    zoom_x, zoom_y = size[1] / width, size[0] / height
    scale = torch.stack([zoom_x * (boxes.of[1] / source[1]), zoom_y * (boxes.of[0] / source[0])], 1)
    return scale, (scale - 1) / 2 - torch.stack([left * zoom_x, top * zoom_y], 1)


def _moved(intrinsics: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    moved, shape = intrinsics.clone(), (-1, *[1] * (intrinsics.ndim - 3), 2, 1)
    moved[..., :2, :].mul_(scale.view(shape))[..., 2:].add_(shift.view(shape))
    return moved
