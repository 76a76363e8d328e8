"""What a stored value is delivered as, and whether it is valid: the one definition.

Only operations that IEEE 754 rounds exactly run on a device, so every device gives the same bits.
"""

from dataclasses import replace

import torch
from torch import Tensor

from framepipe.config.encoding import Disparity, FrameRange, Log
from framepipe.config.stream import Stream
from framepipe.convert.arithmetic import constant, divide, widen
from framepipe.decode.block import Block
from framepipe.device.transfer import upload

_UNKNOWN_FLOW = 1e9  # Middlebury's mark


def apply_rule(block: Block, stream: Stream) -> tuple[Tensor, Tensor | None]:
    """Values and validity. The values may share the block's memory."""
    block = full_range(block)
    stored = widen(block.pixels)
    dtype = delivered_dtype(block, stream)
    if stream.kind == "image":
        return _image(stored, block.bits, dtype), None
    exact = stream.encoding or dtype == torch.float64 or stored.dtype in (torch.int32, torch.float64)
    values = stored.to(torch.float64 if exact else torch.float32)
    listed = [values == as_stored for as_stored in _as_stored(stream.invalid_values, stored.dtype)]
    values = divide(_decode(values, block, stream), stream.divisor)
    if dtype.is_floating_point and dtype != torch.float64:
        values = values.float()  # min and max see what is delivered, and a narrower type rounds from here
    valid = (values.to(dtype) if dtype.is_floating_point else values).abs() < torch.inf
    if stream.min is not None:
        valid &= values >= stream.min
    if stream.max is not None:
        valid &= values <= stream.max
    if stream.kind == "flow":
        valid = (valid & (values.abs() <= _UNKNOWN_FLOW)).all(1, keepdim=True)
        listed = [each.all(1, keepdim=True) for each in listed]
    for each in listed:
        valid &= ~each
    return torch.where(valid, values, 0).to(dtype), valid


def full_range(block: Block) -> Block:
    """Limited-range luma widened, unrounded and clamped. It is fractional, but still spans its `bits`."""
    if not block.limited:
        return block
    level = 1 << block.bits - 8
    above_black = (widen(block.pixels).float() - 16 * level).clamp_(0, 219 * level)
    return replace(block, pixels=divide(above_black.mul_((1 << block.bits) - 1), 219 * level), limited=False)


def delivered_dtype(block: Block, stream: Stream) -> torch.dtype:
    if stream.dtype:
        dtype: torch.dtype = getattr(torch, stream.dtype)
        return dtype
    if stream.kind == "image":
        return torch.uint8
    if stream.kind == "mask" and not block.pixels.is_floating_point():
        return torch.uint8 if block.pixels.dtype == torch.uint8 else torch.int32
    return torch.float32


def _image(stored: Tensor, bits: int, dtype: torch.dtype) -> Tensor:
    if stored.is_floating_point():
        if dtype == torch.uint8:
            return (stored.float().nan_to_num(0).clamp(0, 1) * 255).round().to(dtype)
        return stored.to(dtype) if dtype == torch.float64 else stored.float().to(dtype)
    top = (1 << bits) - 1
    codes = stored.long().clamp(max=top)
    if dtype == torch.uint8:
        return ((codes * 510 + top) // (2 * top)).to(dtype)
    return divide(codes.to(torch.float64 if dtype == torch.float64 else torch.float32), top).to(dtype)


def _as_stored(values: tuple[float, ...], dtype: torch.dtype) -> list[float]:
    """A float file holds 0.1 as the nearest number that it can."""
    if not dtype.is_floating_point:
        return list(values)
    return torch.tensor(values, dtype=torch.float64, device="cpu").to(dtype).tolist()


def _decode(values: Tensor, block: Block, stream: Stream) -> Tensor:
    encoding, top = stream.encoding, (1 << block.bits) - 1
    if isinstance(encoding, Log):  # only ever tabulated on the host: devices round powers differently
        low, high = encoding.min + encoding.shift, encoding.max + encoding.shift
        return low * torch.pow(high / low, values / top) - encoding.shift
    if isinstance(encoding, FrameRange):
        if block.value_range is None:
            return divide(values, top) * (encoding.max - encoding.min) + encoding.min
        ranges = upload(block.value_range, values.device)[:, :, None, None]
        stated = ranges.isfinite().all(1, keepdim=True)
        lowest, highest = ranges[:, :1].where(stated, encoding.min), ranges[:, 1:].where(stated, encoding.max)
        return divide(values, top) * (highest - lowest) + lowest
    if isinstance(encoding, Disparity):
        disparity = divide(values, encoding.units_per_px) + encoding.offset_px
        depth = constant(encoding.focal_px * encoding.baseline_m, values) / disparity
        unknown = ~values.isfinite() | (disparity <= 0)
        if block.bits and stream.invalid is None:
            unknown |= values == 0
        return depth.masked_fill(unknown, torch.nan)
    return values
