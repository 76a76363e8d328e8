"""Taking a lens's distortion out of every stream."""

import functools
from collections.abc import Collection, Mapping
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from framepipe.batch import Batch
from framepipe.config.stream import Kind
from framepipe.convert import walk
from framepipe.device.kernels import Kernels
from framepipe.transforms.canvas import FILLED
from framepipe.transforms.lens import (
    Cameras,
    Lens,
    Size,
    depth_cameras,
    image_cameras,
    pixel_grid,
    seen_by_depth,
)

KERNELS = Path(__file__).with_suffix(".cu")

_TENSORS_PER_LAUNCH = 6
_TILE = 32
_BLEND_BYTES, _BLEND_FLOATS, _MARK_FILLED = 9, 10, 11

Tensors = dict[str, Tensor]


def undistort(batch: Batch, kinds: Mapping[str, Kind], of_depth: Collection[str], depth_too: bool) -> None:
    """Images are interpolated, and all else takes the nearest pixel. Sizes and intrinsics stay.

    `of_depth` names what depth's own camera sees, if it has one. Without `depth_too` that is left as it is.
    """
    cameras, tensors = image_cameras(batch, "undistort"), batch.pixel_fields()
    if batch.depth_intrinsics is not None and batch.depth is not None:
        own = {name: tensors.pop(name) for name in seen_by_depth(batch, of_depth, kinds)}
        if depth_too and batch.depth_distortion is not None:
            _undistort(batch, own, kinds, depth_cameras(batch), _size(batch.depth))
            batch.depth_distortion = None
    if cameras.distortion is not None:
        _undistort(batch, tensors, kinds, cameras, _size(batch.img))
    elif FILLED not in tensors:
        batch[FILLED] = torch.ones_like(batch.img[..., :1, :, :], dtype=torch.bool)
    batch.distortion = batch.is_fisheye = None


def _undistort(
    batch: Batch, tensors: Tensors, kinds: Mapping[str, Kind], cameras: Cameras, camera_size: Size
) -> None:
    by_size: dict[Size, Tensors] = {}
    for name, frames in tensors.items():
        by_size.setdefault(_size(frames), {})[name] = frames
    kernels = walk.kernels_if_possible(KERNELS, batch.img.device)
    images = [name for name in tensors if kinds.get(name) == "image"]
    for size, group in by_size.items():
        mark = "img" in group and FILLED not in tensors
        if kernels is None or any(frames.device != batch.img.device for frames in group.values()):
            moved = with_torch(group, images, mark, cameras, camera_size)
        else:
            moved = with_kernel(kernels, group, images, mark, cameras, camera_size)
        for name, frames in moved.items():
            batch[name] = frames
        for name in group:
            if kinds.get(name) == "flow":
                _straighten(batch, name, [lens.scaled(camera_size, size) for lens in cameras.lenses()])


def with_kernel(
    kernels: Kernels,
    tensors: Tensors,
    images: Collection[str],
    mark: bool,
    cameras: Cameras,
    camera_size: Size,
) -> Tensors:
    """Tensors of one size, undistorted; and with `mark`, where they could be filled."""
    moved: Tensors = {}
    jobs: list[Tensor | int] = []
    for name, frames in tensors.items():
        how = frames.dtype.itemsize
        if name in images:
            frames, how = (
                (frames, _BLEND_BYTES) if frames.dtype == torch.uint8 else (frames.float(), _BLEND_FLOATS)
            )
        frames = frames.contiguous()
        moved[name] = torch.empty_like(frames)
        jobs += frames, moved[name], frames.shape[-3] * 16 + how
    *leading, _, height, width = frames.shape
    if mark:
        moved[FILLED] = frames.new_empty((*leading, 1, height, width), dtype=torch.bool)
        jobs += 0, moved[FILLED], 16 + _MARK_FILLED
    blocks = cameras.intrinsics.numel() // 9 * -(-width // _TILE), -(-height // _TILE)
    slots = 3 * _TENSORS_PER_LAUNCH
    for first in range(0, len(jobs), slots):
        some = [*jobs[first : first + slots], *[0] * slots][:slots]
        kernels.launch("undistort", blocks, 256, *cameras.arguments(), *camera_size, height, width, *some)
    for name in images:
        if name in tensors and moved[name].dtype != tensors[name].dtype:
            moved[name] = _as(moved[name], tensors[name].dtype)
    return moved


def with_torch(
    tensors: Tensors, images: Collection[str], mark: bool, cameras: Cameras, camera_size: Size
) -> Tensors:
    """As `with_kernel`, frame by frame."""
    moved = {name: frames.new_empty(frames.shape) for name, frames in tensors.items()}
    first = next(iter(tensors.values()))
    size, marks = _size(first), []
    for number, lens in enumerate(cameras.lenses()):
        filled, nearest, places = _sources(lens.scaled(camera_size, size), size, first.device)
        marks.append(filled)
        for name, frames in tensors.items():
            frame, result = frames.flatten(0, -4)[number], moved[name].flatten(0, -4)[number]
            if name in images:
                with torch.autocast(frame.device.type, enabled=False):
                    blended = grid_sample(frame[None].float(), places, "bilinear", "border", False)[0]
                result.copy_(_as(blended.where(filled, 0), frame.dtype))
            else:
                taken = walk.as_bits(frame).flatten(1).index_select(1, nearest.to(frame.device))
                walk.as_bits(result).copy_(taken.view(frame.shape) * filled.to(frame.device))
    if mark:
        moved[FILLED] = torch.stack(marks).view(*first.shape[:-3], 1, *size)
    return moved


@functools.lru_cache(4)
def _sources(lens: Lens, size: Size, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Which pixels lie in the distorted frame, the nearest pixel there, and the place for `grid_sample`."""
    height, width = size
    u, v = lens.project(*lens.pinhole().unproject(*pixel_grid(size, device)))
    filled = (u >= -0.5) & (u < width - 0.5) & (v >= -0.5) & (v < height - 0.5)
    u, v = u.nan_to_num(0).clamp(0, width - 1), v.nan_to_num(0).clamp(0, height - 1)
    nearest = (v + 0.5).long() * width + (u + 0.5).long()
    return (
        filled,
        nearest.flatten(),
        torch.stack([(2 * u + 1) / width - 1, (2 * v + 1) / height - 1], -1)[None],
    )


def _straighten(batch: Batch, name: str, lenses: list[Lens]) -> None:
    """Both ends of a flow vector move, so it changes as well as its place."""
    flow, valid = batch[name], batch.extra.get(f"{name}_valid")
    u, v = pixel_grid(_size(flow), flow.device)
    vectors = []
    for lens, (du, dv) in zip(lenses, flow.flatten(0, -4).float(), strict=True):
        from_u, from_v = lens.project(*lens.pinhole().unproject(u, v))
        to_u, to_v = lens.pinhole().project(*lens.unproject(from_u + du, from_v + dv))
        vectors.append(torch.stack([to_u - u, to_v - v]))
    straight = torch.stack(vectors).view(flow.shape)
    known = straight.isfinite().all(-3, keepdim=True)
    if valid is not None:
        known = batch[f"{name}_valid"] = known & valid
    batch[name] = straight.where(known, 0).to(flow.dtype)


def _as(blended: Tensor, dtype: torch.dtype) -> Tensor:
    return (blended if dtype.is_floating_point else blended.round()).to(dtype)


def _size(frames: Tensor) -> Size:
    return frames.shape[-2], frames.shape[-1]
