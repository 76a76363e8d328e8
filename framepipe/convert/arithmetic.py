"""Operations that need care to give the same bits on every device."""

import torch
from torch import Tensor


def widen(pixels: Tensor) -> Tensor:
    """A block's pixels as the numbers that they stand for."""
    return pixels.int() & 0xFFFF if pixels.dtype == torch.int16 else pixels


def constant(value: float, like: Tensor) -> Tensor:
    return torch.full((), value, dtype=like.dtype, device=like.device)


def divide(values: Tensor, divisor: float) -> Tensor:
    """True division: given a Python number, CUDA would multiply by its reciprocal."""
    return values if divisor == 1 else values / constant(divisor, values)
