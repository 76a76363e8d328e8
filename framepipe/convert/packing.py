"""The encodings that only rearrange bits. What comes out counts as the stored value."""

from dataclasses import replace

import torch
from torch import Tensor

from framepipe.config.encoding import PackedFloat16, PackedFloat32, PackedFlow, RotatedBits
from framepipe.convert.arithmetic import divide, widen
from framepipe.convert.refusal import Refusal, describe
from framepipe.decode.block import Block


def rotate_bits(block: Block, encoding: RotatedBits) -> Block:
    _require(block, encoding.name, channels=(1,), bits=16)
    kept = 16 - encoding.bits  # the shift drags in the sign bit, which the mask takes out again
    return replace(block, pixels=(block.pixels >> encoding.bits) & ((1 << kept) - 1) | block.pixels << kept)


def float16(block: Block, encoding: PackedFloat16) -> Block:
    _require(block, encoding.name, channels=(1,), bits=16)
    return replace(block, pixels=block.pixels.view(torch.float16), bits=0)


def float32(block: Block, encoding: PackedFloat32) -> Block:
    _require(block, encoding.name, channels=(4,), bits=8)
    in_order = torch.stack(_channels(block, encoding.order), dim=-1)
    return replace(
        block, pixels=in_order.flatten().view(torch.float32).view(-1, 1, *in_order.shape[1:3]), bits=0
    )


def flow(block: Block, encoding: PackedFlow) -> Block:
    """Flow in pixels, NaN where its flag says that it is invalid."""
    _require(block, encoding.name, channels=(3, 4), bits=16)
    x, y, flag = _channels(block, encoding.order)
    vectors = divide(widen(torch.stack((x, y), dim=1)).float() - encoding.zero, encoding.units_per_px)
    if encoding.valid != "always":
        vectors.masked_fill_((flag == 0 if encoding.valid == "nonzero" else flag != 0)[:, None], torch.nan)
    return replace(block, pixels=vectors, bits=0)


def _channels(block: Block, order: str) -> list[Tensor]:
    return [block.pixels[:, "rgba".index(letter)] for letter in order]


def _require(block: Block, name: str, channels: tuple[int, ...], bits: int) -> None:
    if block.pixels.shape[1] not in channels or block.bits != bits or block.pixels.is_floating_point():
        raise Refusal(
            f"it has {describe(block)}, but the {name} encoding reads {channels[0]} of {bits}-bit codes.",
            "Check `encoding`, and that the file has not been converted since it was published.",
        )
