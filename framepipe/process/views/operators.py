"""The views in torch's operators. `views.cu` has the same steps under the same names."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from framepipe.config.output import Layout
from framepipe.convert.walk import as_bits
from framepipe.process.views.scene import Scene, eyes_axis

_BITS = 4
_ONE = 1 << _BITS
_SHARE_BITS = 8
_NOTHING = -(1 << 30)
_PIXELS_AT_ONCE = 1 << 23
"""Bounds the scratch memory, at about 100 bytes a pixel."""


def with_operators(scene: Scene, layout: Layout) -> Tensor:
    at_once = max(1, _PIXELS_AT_ONCE // scene.img.shape[-2:].numel()) if scene.img.is_cuda else 1
    parts = []
    for first in range(0, len(scene.img), at_once):
        some = slice(first, first + at_once)
        valid = None if scene.valid is None else scene.valid[some]
        part = Scene(scene.img[some], scene.depth[some], valid, scene.mapping[some], scene.distances)
        img, shift = part.img.int(), _shifts(part)
        views = _arrange(_view(img, shift, 1), _view(img, shift, -1), layout)
        parts.append(views.to(as_bits(scene.img).dtype))
    return torch.cat(parts).view(scene.img.dtype)


def _shifts(scene: Scene) -> Tensor:
    """How far each of the image's pixels moves to the right for the left eye."""
    known = scene.depth.isfinite() if scene.valid is None else scene.depth.isfinite() & scene.valid
    closeness = scene.depth
    if scene.distances:
        known, closeness = known & (scene.depth > 0), scene.depth.reciprocal()
    shift = _widened(_shift_of(closeness, scene).where(known, _NOTHING), scene)
    for axis in (-2, -1):
        shift = _enlarged(shift, axis, scene.img.shape[axis])
    if not (known := shift != _NOTHING).all():
        shift = shift.gather(-1, _background(shift, known))
        shift = shift.where(shift != _NOTHING, _shift_of(closeness.new_zeros(()), scene))
    return _greatest(shift, [(0, x) for x in range(-scene.rim, scene.rim + 1)])


def _shift_of(closeness: Tensor, scene: Scene) -> Tensor:
    low, high, screen, gain = scene.mapping.T[..., None, None, None]
    disparity, most = (closeness.clamp(low, high) - screen) * gain, scene.img.shape[-1] * _ONE
    return torch.mul(disparity, _ONE / 2).nan_to_num_(0).clamp_(-most, most).round_().int()


def _widened(shift: Tensor, scene: Scene) -> Tensor:
    """Move depth's edges out past the image's, so that the background stretches and no near thing tears.

    Small depth places an edge only to within one of its pixels. A soft edge rises by its own slope,
    up to its top; a step has no slope on one side, so it stays where it is.
    """
    slope = torch.zeros_like(shift)
    for before, after in (_around(shift, [(-y, -x), (y, x)]) for y, x in ((0, 1), (1, 0))):
        up, on = shift - before, after - shift
        both = torch.maximum(torch.minimum(up, on), -torch.maximum(up, on))
        slope = torch.maximum(slope, both.where(torch.minimum(before, after) != _NOTHING, 0))
    steps = [sign * far for far in (1, scene.reach // 2, scene.reach) for sign in (-1, 1)]
    top = _greatest(shift, [(0, step) for step in steps] + [(step, 0) for step in steps])
    base = _greatest(shift, [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1)]) if scene.is_enlarged else shift
    rise = (slope - scene.steepest_surface).clamp_(0, 1 << 16) * scene.reach
    return torch.maximum(base, torch.minimum(base + rise, top)).where(shift != _NOTHING, _NOTHING)


def _enlarged(shift: Tensor, axis: int, new: int) -> Tensor:
    """Linear between pixels' centres. What is unknown takes no part, and keeps its extent."""
    if (old := shift.shape[axis]) == new:
        return shift
    centres = torch.arange(1, 2 * new, 2, device=shift.device) * old
    own = centres // (2 * new)
    off = centres - (2 * own + 1) * new
    share = ((off.abs() << _SHARE_BITS) // (2 * new)).int().view(-1, *[1] * (-1 - axis))
    first, second = (shift.index_select(axis, at) for at in (own, (own + off.sign()).clamp_(0, old - 1)))
    step = (second - first).where(torch.minimum(first, second) != _NOTHING, 0)
    return first + ((step * share + (1 << _SHARE_BITS - 1)) >> _SHARE_BITS)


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
    left, share = (source >> _BITS).long(), source & (_ONE - 1)
    first, second = (img.gather(-1, at.expand_as(img)) for at in (left, (left + 1).clamp_(max=width - 1)))
    return second.sub_(first).mul_(share).add_(_ONE // 2).bitwise_right_shift_(_BITS).add_(first)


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
    if (axis := eyes_axis(layout)) is None:
        # Grey for the red lens: a saturated colour would reach only one eye, which is tiring.
        red, green, blue = left.split(1, dim=1)
        return torch.cat([(77 * red + 150 * green + 29 * blue + 128) >> 8, right[:, 1:]], dim=1)
    if layout.startswith("half"):
        left, right = _halved(left, axis), _halved(right, axis)
    return torch.cat([right, left] if layout == "cross_eyed" else [left, right], dim=axis)


def _halved(view: Tensor, axis: int) -> Tensor:
    even = torch.arange(0, view.shape[axis], 2, device=view.device)
    odd = (even + 1).clamp_(max=view.shape[axis] - 1)
    return (view.index_select(axis, even) + view.index_select(axis, odd) + 1) >> 1


def _around(shift: Tensor, offsets: list[tuple[int, int]]) -> list[Tensor]:
    """The neighbours at these offsets in y and x; unknown outside the frame."""
    (height, width), far = shift.shape[-2:], max(abs(each) for offset in offsets for each in offset)
    padded = pad(shift, [far] * 4, value=_NOTHING)
    return [padded.narrow(-2, far + y, height).narrow(-1, far + x, width) for y, x in offsets]


def _greatest(shift: Tensor, offsets: list[tuple[int, int]]) -> Tensor:
    result = shift.clone()
    for neighbour in _around(shift, offsets):
        torch.maximum(result, neighbour, out=result)
    return result
