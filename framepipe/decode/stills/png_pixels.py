"""PNG on the host. libdeflate inflates and FFmpeg unfilters: each is about twice as fast as libpng there."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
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


def begin_png(data: bytes | memoryview, *, indices: bool = False) -> Picture | PngInfo:
    """The file's own channels. A palette gives RGB, or RGBA if it is transparent, unless `indices`.

    Small files of the usual kinds only have their chunks checked, and are left for `finish_pngs`.
    """
    info = describe(data)
    if info.interlaced:
        samples = _interlaced(info)
    elif info.colour_type != PALETTE and most_together(info.height, _stride(info, info.width)) > 1:
        return info
    else:
        samples = _pass(_inflate(info, unpacked_bytes(info)), info, info.width)
    bits = info.bits
    if info.colour_type == PALETTE:
        samples, bits = samples if indices else _look_up(samples, info), 8
    return Picture(samples, bits, info.orientation, info.value_range)


def finish_pngs(begun: Sequence[_Other | PngInfo]) -> list[_Other | Picture | ValueError]:
    """The same items, with each `PngInfo` replaced by its picture or its fault."""
    waiting: defaultdict[object, list[PngInfo]] = defaultdict(list)
    for each in begun:
        if isinstance(each, PngInfo):
            waiting[each.height, each.width, each.channels, each.bits].append(each)
    finished: dict[PngInfo, Picture | ValueError] = {}
    for alike in waiting.values():
        step = most_together(alike[0].height, _stride(alike[0], alike[0].width))
        for at in range(0, len(alike), step):
            finished |= _together(alike[at : at + step])
    return [finished[each] if isinstance(each, PngInfo) else each for each in begun]


def unpacked_bytes(info: PngInfo) -> int:
    return info.height * _stride(info, info.width)


def _together(alike: list[PngInfo]) -> dict[PngInfo, Picture | ValueError]:
    first, faults = alike[0], {}
    size, stride = unpacked_bytes(first), _stride(first, first.width)

    def inflated() -> Iterator[memoryview]:
        """One at a time, so that each is copied while it is in the cache, and its memory serves the next."""
        for info in alike:
            try:
                yield check_filters(_inflate(info, size), stride)
            except ValueError as fault:
                faults[info] = ValueError(str(fault))  # without the traceback, which holds every buffer
                yield memoryview(bytes(size))

    frames = _samples(inflated(), (len(alike), first.height, first.width), first)
    return {
        info: faults.get(info) or Picture(samples, info.bits, info.orientation, info.value_range)
        for info, samples in zip(alike, frames, strict=True)
    }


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
    stream = info.compressed or b""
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
    stride = _stride(info, width)
    return _samples([check_filters(rows, stride)], (1, len(rows) // stride, width), info)[0, ...]


def _samples(pictures: Iterable[memoryview], shape: tuple[int, int, int], info: PngInfo) -> NDArray[Any]:
    """`[N,H,W,C]`, where `shape` gives the first three."""
    count, height, width = shape
    packed = unfilter(pictures, (count, height, _stride(info, width)), max(1, info.channels * info.bits // 8))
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
