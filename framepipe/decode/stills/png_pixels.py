"""PNG on the host. libdeflate inflates and FFmpeg unfilters: each is about twice as fast as libpng there."""

from typing import Any

import deflate
import numpy as np
from numpy.typing import NDArray

from framepipe.decode.stills.picture import Picture
from framepipe.decode.stills.png_file import PALETTE, PngInfo, describe
from framepipe.decode.stills.png_unfilter import unfilter

# Each pass's first column and row, and its steps across and down.
_ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))


def read_png(data: bytes, *, indices: bool = False) -> Picture:
    """The file's own channels. A palette gives RGB, or RGBA if it is transparent, unless `indices`."""
    info = describe(data)
    samples, bits = _samples(info), info.bits
    if info.colour_type == PALETTE:
        samples, bits = samples if indices else _look_up(samples, info), 8
    return Picture(samples, bits, info.orientation, info.value_range)


def _samples(info: PngInfo) -> NDArray[Any]:
    if not info.interlaced:
        rows = _inflate(info, info.height * _stride(info, info.width))
        return _pass(rows, info, info.width)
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
    packed = unfilter(rows, _stride(info, width), max(1, info.channels * info.bits // 8))
    if info.bits < 8:
        shifts = np.arange(8 - info.bits, -1, -info.bits, dtype=np.uint8)
        codes = (packed[..., None] >> shifts) & np.uint8((1 << info.bits) - 1)
        return codes.reshape(len(packed), -1, 1)[:, :width]
    return (packed.view(">u2") if info.bits == 16 else packed).reshape(-1, width, info.channels)


def _look_up(indices: NDArray[np.uint8], info: PngInfo) -> NDArray[np.uint8]:
    colours = np.frombuffer(info.palette, np.uint8).reshape(-1, 3)
    if indices.max() >= len(colours):
        raise ValueError(f"it uses colour {indices.max()} of a palette of {len(colours)}")
    if info.transparency:
        alpha = np.frombuffer(info.transparency.ljust(256, b"\xff"), np.uint8, len(colours))
        return np.column_stack((colours, alpha)).take(indices[..., 0], axis=0)
    return colours.take(indices[..., 0], axis=0)
