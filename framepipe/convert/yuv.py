"""The one rule from a video's YUV to RGB, and to depth.

A channel is the sum of a luma term and one or two chroma terms. Each term is rounded to 1/64 of a
level and the sum to a level, all in integers, so every device gives the same bits. Chroma is repeated.
"""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.config.stream import Stream
from framepipe.convert.arithmetic import widen
from framepipe.convert.walk import kernels_if_possible
from framepipe.decode.block import Block
from framepipe.device.kernels import Kernels
from framepipe.device.transfer import device_empty

KERNELS = Path(__file__).with_suffix(".cu")
RED_AND_BLUE = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
_GAIN_BITS, _TERM_BITS, _PIXELS_A_THREAD = 16, 6, 8  # as in yuv.cu
_THREADS, _FRAMES_A_LAUNCH = 256, 65535
_BIAS = 320 << _TERM_BITS
"""More than any chroma term of 8-bit RGB, so that the host can work in unsigned numbers."""
_COLOUR_MAPPED = (
    "it looks colour-mapped: {:.0%} of it is not grey, so it is a picture of depth and not depth.\n"
    "  Use the raw depth; or set `region` if depth is a part of the frame, or channel: Y to read the luma."
)


class Rule(NamedTuple):
    bits: int
    black: int
    y_gain: int
    red_v: int
    green_u: int
    green_v: int
    blue_u: int


def to_rgb(block: Block, stream: Stream, deep: bool) -> Block:
    """uint8; or 16-bit codes if `deep` is asked of a video that has more than 8 bits."""
    assert block.chroma is not None and block.yuv is not None
    bits = 16 if deep and block.bits > 8 else 8
    rule = rule_for(stream.matrix or block.yuv.matrix, _is_full_range(block, stream), block.bits, bits)
    luma, chroma = block.pixels, block.chroma
    rgb = device_empty(
        (len(luma), 3, *luma.shape[2:]), torch.uint8 if bits == 8 else torch.int16, luma.device
    )
    if luma.is_cuda and (kernels := kernels_if_possible(KERNELS, luma.device)):
        convert_with_kernel(luma, chroma, rgb, rule, kernels)
    elif luma.is_cuda or bits > 8:
        convert_with_torch(luma, chroma, rgb, rule)
    else:
        convert_on_host(luma, chroma, rgb, rule)
    return replace(block, pixels=rgb, bits=bits, chroma=None, yuv=None)


def to_luma(block: Block, stream: Stream) -> tuple[Block, dict[int, str]]:
    """Depth from luma, and by row why a frame is no depth."""
    assert block.chroma is not None
    faults = _colour_mapped(block.chroma, 1 << block.bits - 8) if stream.channel is None else {}
    return replace(block, chroma=None, yuv=None, limited=not _is_full_range(block, stream)), faults


def _colour_mapped(chroma: Tensor, level: int) -> dict[int, str]:
    low, high = 124 * level, 132 * level
    least, most = torch.stack((chroma.amin(), chroma.amax())).tolist()
    if low <= least and most <= high:  # the usual case, found without a temporary
        return {}
    u, v = widen(chroma).unbind(1)
    tinted = (torch.minimum(u, v) < low) | (torch.maximum(u, v) > high)
    samples, counts = tinted[0].numel(), enumerate(tinted.sum((1, 2), dtype=torch.int32).tolist())
    return {row: _COLOUR_MAPPED.format(count / samples) for row, count in counts if 100 * count > samples}


@functools.cache
def rule_for(matrix: str, full_range: bool, bits: int, rgb_bits: int) -> Rule:
    red, blue = RED_AND_BLUE[matrix]
    green, level = 1 - red - blue, 1 << bits - 8
    white = ((1 << rgb_bits) - 1) << _GAIN_BITS + _TERM_BITS
    y_span, c_span = ((1 << bits) - 1,) * 2 if full_range else (219 * level, 224 * level)
    red_v, blue_u = 2 * (1 - red) * white / c_span, 2 * (1 - blue) * white / c_span
    gains = (white / y_span, red_v, -blue_u * blue / green, -red_v * red / green, blue_u)
    return Rule(bits, 0 if full_range else 16 * level, *map(round, gains))


def convert_with_kernel(luma: Tensor, chroma: Tensor, rgb: Tensor, rule: Rule, kernels: Kernels) -> None:
    height, width = luma.shape[2:]
    name = f"to_rgb_{luma.element_size()}_{rgb.element_size()}"
    blocks = -(-height * -(-width // _PIXELS_A_THREAD) // _THREADS)
    layout = (height, width, luma.stride(0), *luma.stride()[2:], *chroma.stride(), *_shifts(luma, chroma))
    for first in range(0, len(luma), _FRAMES_A_LAUNCH):
        planes = [each[first:] if first else each for each in (luma, chroma, rgb)]
        kernels.launch(
            name, (blocks, min(len(luma) - first, _FRAMES_A_LAUNCH)), _THREADS, *planes, *layout, *rule
        )


def convert_with_torch(luma: Tensor, chroma: Tensor, rgb: Tensor, rule: Rule) -> None:
    """Any format on any device, a frame at a time to bound the temporaries."""
    height, width = luma.shape[2:]
    shift_y, shift_x = _shifts(luma, chroma)
    mask, top = (1 << rule.bits) - 1, (1 << 8 * rgb.element_size()) - 1
    grey, red_v, green_u, green_v, blue_u = torch.from_numpy(_terms(rule)).to(luma.device)
    for row in range(len(luma)):
        y, (u, v) = luma[row, 0].int() & mask, chroma[row].int() & mask
        terms = torch.stack((red_v[v], green_u[u] + green_v[v], blue_u[u])) + (1 << _TERM_BITS - 1)
        terms = terms.repeat_interleave(1 << shift_x, 2).repeat_interleave(1 << shift_y, 1)
        rgb[row] = terms[:, :height, :width].add_(grey[y]).bitwise_right_shift_(_TERM_BITS).clamp_(0, top)


def convert_on_host(luma: Tensor, chroma: Tensor, rgb: Tensor, rule: Rule) -> None:
    """To 8 bits in two vector passes a channel: an unsigned subtraction clamps below, a cast above."""
    height, width = luma.shape[2:]
    shift_y, shift_x = _shifts(luma, chroma)
    grey, red_v, green_u, green_v, blue_u = _host_tables(rule, shift_x)
    sums, step = np.empty((height, width), np.uint16), 1 << shift_y
    for y, (u, v), channels in zip(luma.numpy()[:, 0], chroma.numpy(), rgb.numpy(), strict=True):
        greys, green = _look_up(grey, y), _look_up(green_u, u)
        green += _look_up(green_v, v)
        for terms, channel in zip((_look_up(red_v, v), green, _look_up(blue_u, u)), channels, strict=True):
            for first in range(min(step, height)):
                rows = greys[first::step]
                cv2.subtract(rows, terms[: len(rows), :width], sums[first::step])
            # Exact in floats. The nudge makes a half round up, where OpenCV would round it to even.
            cv2.convertScaleAbs(sums, channel, 2.0**-_TERM_BITS, 2.0 ** -(_TERM_BITS + 1))


@functools.lru_cache(16)
def _terms(rule: Rule) -> NDArray[np.int32]:
    """`[5,codes]`: the term of every code under each gain."""
    codes = np.arange(1 << rule.bits, dtype=np.int64)
    offsets = np.stack([codes - rule.black, *[codes - (1 << rule.bits - 1)] * 4])
    products: NDArray[np.int64] = offsets * np.array(rule[2:], np.int64)[:, None]
    return ((products + (1 << _GAIN_BITS - 1)) >> _GAIN_BITS).astype(np.int32)


@functools.lru_cache(16)
def _host_tables(rule: Rule, shift_x: int) -> list[NDArray[Any]]:
    """Luma terms, and chroma terms to subtract from them, each entry repeated across its pixels."""
    grey, *tints = _terms(rule)
    biases = (_BIAS, _BIAS // 2, _BIAS // 2, _BIAS)
    tables = [
        (bias - tint).astype(np.uint16).repeat(1 << shift_x) for bias, tint in zip(biases, tints, strict=True)
    ]
    return [(grey + _BIAS).astype(np.uint16), *(table.view(("u2", "i4", "f8")[shift_x]) for table in tables)]


def _look_up(table: NDArray[Any], codes: NDArray[Any]) -> NDArray[np.uint16]:
    found = cv2.LUT(codes, table) if codes.dtype == np.uint8 else table.take(codes, mode="wrap")
    return np.ascontiguousarray(found).view(np.uint16)


def _shifts(luma: Tensor, chroma: Tensor) -> tuple[int, ...]:
    """How many times chroma is halved, down and across."""
    sizes = zip(luma.shape[2:], chroma.shape[2:], strict=True)
    return tuple(next(shift for shift in range(3) if -(-full >> shift) <= part) for full, part in sizes)


def _is_full_range(block: Block, stream: Stream) -> bool:
    assert block.yuv is not None
    return block.yuv.full_range if stream.range is None else stream.range == "full"
