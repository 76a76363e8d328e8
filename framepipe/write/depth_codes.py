"""Depth as 16-bit codes, with what a file must note to give it back."""

import torch
from torch import Tensor

from framepipe.batch import Batch
from framepipe.catalog.depth_notes import HALF_FLOATS
from framepipe.process.depth import depth_of
from framepipe.write.packing import Check, pack_codes

_TOP = 65535
_HALF_MAX = 65504


def pack_with_ranges(
    batch: Batch, field: str, frames: Tensor, unit: float | None
) -> tuple[Tensor, Tensor, tuple[Check, ...]]:
    """Relative depth as codes, and `[B,2]` the values of each frame's lowest and highest code."""
    if top := _fixed_top(batch, field, frames, unit):
        codes, checks = pack_codes(frames, unit)
        ends = frames.new_zeros((len(frames), 2), dtype=torch.float64)
        ends[:, 1] = top
        return codes, ends, checks
    depth, valid = depth_of(batch, field)
    low = depth.where(valid, torch.inf).amin((1, 2, 3), keepdim=True).nan_to_num_(0, 0, 0).double()
    depth = depth.double().where(valid, low)
    high = depth.amax((1, 2, 3), keepdim=True)
    codes = ((depth - low) / (high - low)).nan_to_num_(0).mul_(_TOP).round_()
    return codes.int().short(), torch.cat([low, high], dim=1).flatten(1), ()


def pack_with_tag(
    batch: Batch, field: str, frames: Tensor, unit: float | None
) -> tuple[Tensor, str, tuple[Check, ...]]:
    """The same for a video, which has no place for each frame's range: the codes are half floats."""
    if top := _fixed_top(batch, field, frames, unit):
        codes, checks = pack_codes(frames, unit)
        return codes, f"{top:.17g}", checks
    depth, valid = depth_of(batch, field)
    most = depth.where(valid, 0).abs_().amax((1, 2, 3))
    check = Check(
        most.where(most > _HALF_MAX, torch.nan),
        f"but a video holds relative depth up to {_HALF_MAX}",
        "Scale it, or write .png, .exr or .npy",
    )
    return depth.where(valid, torch.nan).half().view(torch.int16), HALF_FLOATS, (check,)


def _fixed_top(batch: Batch, field: str, frames: Tensor, unit: float | None) -> float | None:
    """The highest code's value, where a unit or the source has already decided the codes."""
    are_codes = batch.depth_kinds[field] == "relative_codes" or not frames.is_floating_point()
    return _TOP / (unit or 1) if unit or are_codes else None
