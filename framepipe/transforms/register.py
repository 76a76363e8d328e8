"""Giving depth from a camera of its own the image's camera and size.

Each depth pixel is drawn into the image as the quadrilateral between its corners, all at the pixel's own
depth. Neighbours on one surface agree on where their corners lie, so no crack opens between them.
A pixel of the image keeps the largest key drawn on it: nearness in the upper half, the source in the lower.
"""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from framepipe.batch import Batch
from framepipe.convert import walk
from framepipe.device.kernels import Kernels
from framepipe.errors import ConfigError
from framepipe.transforms.canvas import FILLED
from framepipe.transforms.lens import (
    Cameras,
    Lens,
    Size,
    depth_cameras,
    image_cameras,
    packed,
    per_frame,
    rays,
    seen_by_depth,
)

KERNELS = Path(__file__).with_suffix(".cu")

_SAME_SURFACE = 0.05
"""Neighbours whose depths differ by more than this share lie on two sides of an edge."""
_MARGIN = 1 / 256
"""In pixels: a centre on the border of two quadrilaterals is in both, however it rounds."""
_FARTHEST = 0x7FFFFFFF
_CLOCKWISE = ((0, 0), (0, 1), (1, 1), (1, 0))
_TILE_FRAMES, _TILE_ROWS, _TILE_COLUMNS = 4, 16, 32


class Rig(NamedTuple):
    depth: Cameras
    to_img: Tensor
    img: Cameras


class Registered(NamedTuple):
    depth: Tensor
    valid: Tensor
    winners: Tensor


def register(batch: Batch, streams: Collection[str], of_depth: Collection[str]) -> None:
    """`of_depth` names what depth's camera sees, which moves with it."""
    if batch.depth_intrinsics is None or batch.depth is None:
        raise ConfigError(
            "register needs depth with a camera of its own, but the batch has none.",
            "Set camera.depth: {intrinsics: ..., to_img: ...}, or camera: RECORDING, and register once.",
            "For depth that already shows the image's view, use resize: img",
        )
    if batch.depth_to_img is None:
        raise ConfigError("register needs to know where depth's own camera is.", "Give camera.depth by hand.")
    rig = Rig(depth_cameras(batch), per_frame(batch, "depth_to_img", 4, 4), image_cameras(batch, "register"))
    tensors, size = batch.pixel_fields(), (batch.img.shape[-2], batch.img.shape[-1])
    own = seen_by_depth(batch, of_depth, streams)
    depth, shape = batch.depth, (*batch.img.shape[:-3], 1, *size)
    for name, frames in {"depth": depth, **own}.items():
        one = name in ("depth", "valid")
        wanted = (*shape[:-3], 1 if one else frames.shape[-3], *depth.shape[-2:])
        if frames.shape != wanted or frames.device != batch.img.device:
            raise ConfigError(
                f"register needs {name} as {list(wanted)} on {batch.img.device}, but it is "
                f"{list(frames.shape)} on {frames.device}.",
                "All of camera.depth.streams must have the size of depth.",
            )
    valid, filled = own.pop("valid", None), tensors.get(FILLED)
    valid = None if valid is None else packed(valid, torch.bool)
    filled = None if filled is None or filled.shape != shape else packed(filled, torch.bool)
    metres = packed(own.pop("depth"), torch.float32)
    if kernels := walk.kernels_if_possible(KERNELS, depth.device):
        result = with_kernel(kernels, metres, valid, filled, rig, size)
    else:
        result = with_torch(metres, valid, filled, rig, size)
    batch.depth, batch.valid = packed(result.depth, depth.dtype), result.valid
    for name, frames in own.items():
        sources = (result.winners & 0xFFFFFFFF).flatten(-2).expand(*frames.shape[:-2], -1)
        taken = walk.as_bits(frames).flatten(-2).gather(-1, sources).unflatten(-1, size)
        batch[name] = (taken * result.valid).view(frames.dtype)
    batch.depth_intrinsics = batch.depth_distortion = batch.depth_to_img = None


def with_kernel(
    kernels: Kernels, depth: Tensor, valid: Tensor | None, filled: Tensor | None, rig: Rig, size: Size
) -> Registered:
    """`depth` in the image's camera, wherever the image is `filled`."""
    *leading, height, width = depth.shape
    shape, frames = (*leading, *size), rig.to_img.numel() // 16
    winners = depth.new_zeros(shape, dtype=torch.int64)
    kernels.launch(
        "draw",
        (-(-frames // _TILE_FRAMES) * -(-width // _TILE_COLUMNS), -(-height // _TILE_ROWS)),
        128,
        *(depth, 0 if valid is None else valid, winners),
        *(*rig.depth.arguments()[:2], rig.to_img, *rig.img.arguments()),
        *(frames, height, width, *size),
    )
    result, count = (
        Registered(depth.new_empty(shape), depth.new_empty(shape, dtype=torch.bool), winners),
        winners.numel(),
    )
    wanted = 0 if filled is None else filled
    kernels.launch("read_off", -(-count // 1024), 256, winners, wanted, result.depth, result.valid, count)
    return result


def with_torch(
    depth: Tensor, valid: Tensor | None, filled: Tensor | None, rig: Rig, size: Size
) -> Registered:
    """As `with_kernel`, frame by frame."""
    known = (depth > 0) & (depth < 1e30)
    frames = depth.detach().where(known if valid is None else known & valid, 0).flatten(0, -3)
    each = zip(frames, rig.depth.lenses(), rig.to_img.view(-1, 4, 4).tolist(), rig.img.lenses(), strict=True)
    winners = torch.stack([_draw(*one, size) for one in each]).view(*depth.shape[:-2], *size)
    drawn = winners != 0 if filled is None else (winners != 0) & filled
    return Registered((_FARTHEST - (winners >> 32)).int().view(torch.float32).where(drawn, 0), drawn, winners)


def _draw(depth: Tensor, own: Lens, to_img: list[list[float]], lens: Lens, size: Size) -> Tensor:
    u, v, z = _quadrilaterals(depth, own, to_img, lens)
    sources = (z > 0).nonzero()[:, 0]
    u, v = u[:, sources], v[:, sources]
    keys = (_FARTHEST - z[sources].view(torch.int32).long()) << 32 | sources
    (left, columns), (top, rows) = _span(u, size[1]), _span(v, size[0])
    counts = columns * rows
    owner = torch.repeat_interleave(counts)
    place = torch.arange(len(owner), device=depth.device) - (counts.cumsum(0) - counts)[owner]
    x, y = left[owner] + place % columns[owner], top[owner] + place // columns[owner]
    u, v = u[:, owner], v[:, owner]

    def within(a: int, b: int) -> Tensor:
        du, dv = u[b] - u[a], v[b] - v[a]
        return du * (y - v[a]) - dv * (x - u[a]) >= -_MARGIN * (du.abs() + dv.abs())

    inside = within(2, 0) & within(0, 1) & within(1, 2) | within(0, 2) & within(2, 3) & within(3, 0)
    return keys.new_zeros(size[0] * size[1]).scatter_reduce_(0, y * size[1] + x, keys[owner] * inside, "amax")


def _quadrilaterals(depth: Tensor, own: Lens, to_img: list[list[float]], lens: Lens) -> tuple[Tensor, ...]:
    """Each pixel's `[4,N]` corners in the image, and its depth from there, or 0 if it is not seen."""
    height, width = depth.shape
    x, y = rays(own, (height + 1, width + 1), depth.device, -0.5)
    turned = [row[0] * x + row[1] * y + row[2] for row in to_img[:3]]
    around = pad(depth, (1, 1, 1, 1)).unfold(0, height, 1).unfold(1, width, 1)
    near = (around - depth).abs() <= _SAME_SURFACE * depth
    around = around * near
    seen, centre, corners = depth > 0, torch.zeros_like(depth), []
    for row, column in _CLOCKWISE:
        four = slice(row, row + 2), slice(column, column + 2)
        at = around[four].sum((0, 1)) / near[four].sum((0, 1), dtype=torch.uint8)
        ray = [each[row : row + height, column : column + width] for each in turned]
        right, down, ahead = (each * at + moved[3] for each, moved in zip(ray, to_img, strict=False))
        u, v = lens.project(right / ahead, down / ahead)
        seen &= (ahead > 0) & (u.abs() + v.abs() < 1e6)
        centre += ray[2]
        corners.append(torch.stack([u, v]).flatten(1))
    return *torch.stack(corners, 1), (centre * 0.25 * depth + to_img[2][3]).where(seen, 0).flatten()


def _span(corners: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """The first pixel centre between the corners, and how many there are."""
    first = (corners.amin(0) - _MARGIN).ceil().long().clamp(min=0)
    last = (corners.amax(0) + _MARGIN).floor().long().clamp(max=length - 1)
    return first, (last - first + 1).clamp(min=0)
