"""PNG on the host. libdeflate inflates and FFmpeg unfilters: each is about twice as fast as libpng there."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import deflate
import numpy as np
from numpy.typing import NDArray

from framepipe.decode.stills.picture import Picture
from framepipe.decode.stills.png_file import PALETTE, PngInfo, describe
from framepipe.decode.stills.png_unfilter import check_filters, most_together, unfilter

# Each pass's first column and row, and its steps across and down.
_ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
_Other = TypeVar("_Other")


@dataclass(eq=False)
class Filtered:
    """A sound file's rows, which wait to be unfiltered together with others."""

    info: PngInfo
    rows: memoryview


def begin_png(data: bytes | memoryview, *, indices: bool = False) -> Picture | Filtered:
    """The file's own channels. A palette gives RGB, or RGBA if it is transparent, unless `indices`.

    Small files of the usual kinds are checked in full, but left for `finish_pngs`.
    """
    info = describe(data)
    if info.interlaced:
        samples = _interlaced(info)
    else:
        stride = _stride(info, info.width)
        rows = _inflate(info, info.height * stride)
        if info.colour_type != PALETTE and most_together(info.height, stride) > 1:
            check_filters(rows, stride)
            info.compressed.clear()  # views of the whole file
            return Filtered(info, rows)
        samples = _pass(rows, info, info.width)
    bits = info.bits
    if info.colour_type == PALETTE:
        samples, bits = samples if indices else _look_up(samples, info), 8
    return Picture(samples, bits, info.orientation, info.value_range)


def finish_pngs(begun: Sequence[_Other | Filtered]) -> list[_Other | Picture]:
    """The same items, with each `Filtered` replaced by its picture."""
    waiting: defaultdict[object, list[Filtered]] = defaultdict(list)
    for each in begun:
        if isinstance(each, Filtered):
            waiting[each.info.height, each.info.width, each.info.channels, each.info.bits].append(each)
    pictures: dict[Filtered, Picture] = {}
    for alike in waiting.values():
        info = alike[0].info
        step = most_together(info.height, _stride(info, info.width))
        for group in (alike[at : at + step] for at in range(0, len(alike), step)):
            frames = _samples([each.rows for each in group], info, info.width)
            for each, samples in zip(group, frames, strict=True):
                pictures[each] = Picture(samples, info.bits, each.info.orientation, each.info.value_range)
    return [pictures[each] if isinstance(each, Filtered) else each for each in begun]


def _interlaced(info: PngInfo) -> NDArray[Any]:
    samples = np.empty((info.height, info.width, info.channels), np.uint16 if info.bits == 16 else np.uint8)
    passes = [part for x, y, across, down in _ADAM7 if (part := samples[y::down, x::across]).size]
    sizes = [len(part) * _stride(info, part.shape[1]) for part in passes]
    rows = _inflate(info, sum(sizes))
    for part, size in zip(passes, sizes, strict=True):
        part[...] = _pass(rows[:size], info, part.shape[1])
        rows = rows[size:]
    return samples


def _stride(info: PngInfo, width: int) -> int:
    return 1 + (width * info.channels * info.bits + 7) // 8


def _inflate(info: PngInfo, size: int) -> memoryview:
    stream = b"".join(info.compressed)
    too_little = f"it holds too little image data for {info.width}x{info.height} pixels"
    if size > 1032 * len(stream):  # the best that deflate can do; checked first to spare the allocation
        raise ValueError(too_little)
    try:
        rows = deflate.zlib_decompress(stream, size)  # verifies the Adler sum
    except deflate.DeflateError:
        raise ValueError("its image data is damaged, or longer than its header says") from None
    if len(rows) < size:
        raise ValueError(too_little)
    return memoryview(rows)


def _pass(rows: memoryview, info: PngInfo, width: int) -> NDArray[Any]:
    check_filters(rows, _stride(info, width))
    return _samples([rows], info, width)[0, ...]


def _samples(pictures: list[memoryview], info: PngInfo, width: int) -> NDArray[Any]:
    """`[N,H,W,C]`."""
    packed = unfilter(pictures, _stride(info, width), max(1, info.channels * info.bits // 8))
    if info.bits < 8:
        shifts = np.arange(8 - info.bits, -1, -info.bits, dtype=np.uint8)
        codes = (packed[..., None] >> shifts) & np.uint8((1 << info.bits) - 1)
        return codes.reshape(*packed.shape[:2], -1, 1)[:, :, :width]
    return (packed.view(">u2") if info.bits == 16 else packed).reshape(*packed.shape[:2], width, -1)


def _look_up(indices: NDArray[np.uint8], info: PngInfo) -> NDArray[np.uint8]:
    colours = np.frombuffer(info.palette, np.uint8).reshape(-1, 3)
    if indices.max() >= len(colours):
        raise ValueError(f"it uses colour {indices.max()} of a palette of {len(colours)}")
    if info.transparency:
        alpha = np.frombuffer(info.transparency.ljust(256, b"\xff"), np.uint8, len(colours))
        return np.column_stack((colours, alpha)).take(indices[..., 0], axis=0)
    return colours.take(indices[..., 0], axis=0)
