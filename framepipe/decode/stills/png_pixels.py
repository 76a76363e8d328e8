"""PNG on the host. libdeflate inflates and native/png_rows.c unfilters: each gives up the GIL once."""

from functools import lru_cache, partial
from typing import Any

import deflate
import numpy as np
from numpy.typing import NDArray

from framepipe import native
from framepipe.decode.stills.picture import Format, Pending
from framepipe.decode.stills.png_file import PALETTE, PngInfo

# Each pass's first column and row, and its steps across and down.
_ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
_WHOLE = ((0, 0, 1, 1),)
_BEST_RATIO = 1032  # of deflate


def pending_png(info: PngInfo, *, indices: bool = False) -> Pending:
    """The file's own channels. A palette gives RGB, or RGBA if it is transparent, unless `indices`."""
    if _passes(info)[1] > _BEST_RATIO * len(info.compressed or b""):  # spares the allocation
        raise _too_little(info)
    channels, bits, write = info.channels, 8 if info.colour_type == PALETTE else info.bits, _write_samples
    if info.colour_type == PALETTE and not indices:
        channels, write = 4 if info.transparency else 3, _write_colours
    format = Format((channels, info.height, info.width), "u2" if bits == 16 else "u1", bits, info.orientation)
    return Pending(format, partial(write, info), info.value_range)


def _write_samples(info: PngInfo, planes: NDArray[Any]) -> None:
    passes, size = _passes(info)
    try:
        rows = np.frombuffer(
            deflate.zlib_decompress(info.compressed or b"", size), np.uint8
        )  # checks Adler's sum
    except deflate.DeflateError:
        raise ValueError("its image data is damaged, or longer than its header says") from None
    if len(rows) < size:
        raise _too_little(info)
    if unknown := native.call("unpack_png_rows", passes, len(passes), rows, planes):
        raise ValueError(f"one of its rows names filter {unknown}, which PNG does not have")


def _write_colours(info: PngInfo, planes: NDArray[Any]) -> None:
    indices = np.empty(planes.shape[1:], np.uint8)
    _write_samples(info, indices)
    colours = list(np.frombuffer(info.palette, np.uint8).reshape(-1, 3).T)
    if indices.max() >= len(colours[0]):
        raise ValueError(f"it uses colour {indices.max()} of a palette of {len(colours[0])}")
    if info.transparency:
        colours.append(np.frombuffer(info.transparency.ljust(256, b"\xff"), np.uint8))
    for plane, values in zip(planes, colours, strict=True):
        plane[...] = values[indices]


def _passes(info: PngInfo) -> tuple[NDArray[np.int64], int]:
    """A `Pass` of native/png_rows.c for each that has pixels, and the bytes of all their rows."""
    return _lay_out(info.width, info.height, info.channels, info.bits, info.interlaced)


@lru_cache
def _lay_out(
    width: int, height: int, channels: int, bits: int, interlaced: bool
) -> tuple[NDArray[np.int64], int]:
    passes, start = [], 0
    for left, top, across, down in _ADAM7 if interlaced else _WHOLE:
        if left < width and top < height:
            passes.append((width, height, channels, bits, left, top, across, down, start))
            row_bytes = 1 + (len(range(left, width, across)) * channels * bits + 7) // 8
            start += len(range(top, height, down)) * row_bytes
    return np.array(passes, np.int64), start


def _too_little(info: PngInfo) -> ValueError:
    return ValueError(f"it holds too little image data for {info.width}x{info.height} pixels")
