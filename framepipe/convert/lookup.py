"""A stream's rule for codes of up to 16 bits, tabulated once and then applied in one pass."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from framepipe.config.stream import Stream
from framepipe.convert.arithmetic import widen
from framepipe.convert.rule import apply_rule
from framepipe.decode.block import Block
from framepipe.device.transfer import upload

Lookup = Callable[[Tensor], tuple[Tensor, Tensor | None]]


def lookup_for(stream: Stream, codes: torch.dtype, bits: int, device: torch.device) -> Lookup:
    every_code = torch.arange(1 << 8 * codes.itemsize, device="cpu").to(codes).view(1, 1, 1, -1)
    values, valid = apply_rule(Block(every_code, bits), stream)
    values, valid = (
        upload(values.flatten(), device),
        None if valid is None else upload(valid.flatten(), device),
    )

    def look(pixels):
        index = widen(pixels).int().contiguous()
        return values[index], None if valid is None else valid[index]

    return look
