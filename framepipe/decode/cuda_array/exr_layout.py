"""Which EXR files are for the GPU, and where their wanted channels lie."""

import functools
from collections import defaultdict
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch

from framepipe.config.stream import Stream
from framepipe.decode.arrays import exr_file, exr_header
from framepipe.decode.arrays.exr_header import FLOAT, HALF
from framepipe.decode.block import MAX_FRAME_BYTES
from framepipe.decode.cuda_array.group import MAX_INFLATED, Rows
from framepipe.storage.encoded import Encoded

LAYOUT_BYTES = 9 * 8

_LONG_NAMES = 0x400
_CHUNK_LINES = {0: 1, 2: 1, 3: 16}  # by compression: none, ZIPS, ZIP
_DTYPES = {HALF: torch.float16, FLOAT: torch.float32}
_STRUCTURAL = frozenset(b"type name version chunkCount pixelAspectRatio screenWindowWidth".split())
_NUMBERS = frozenset(b"int float double v2f v3f m33f m44f timecode".split())
_MAX_OUTLINE = 1 << 18


class Layout(NamedTuple):
    dtype: torch.dtype
    zipped: bool
    top: int
    width: int
    height: int
    chunk_lines: int
    line_bytes: int
    channel_starts: tuple[int, ...]
    """The byte of a line at which each wanted channel starts."""

    @property
    def chunks(self) -> int:
        return -(-self.height // self.chunk_lines)

    @property
    def chunk_bytes(self) -> int:
        return self.line_bytes * min(self.chunk_lines, self.height)

    @property
    def stored_bytes(self) -> int:
        """Of all the channels, wanted or not."""
        return self.line_bytes * self.height

    def packed(self) -> bytes:
        """As `ExrLayout` in `exr.cuh`."""
        sizes = self.line_bytes // 2, self.width * self.dtype.itemsize // 2, len(self.channel_starts)
        fields = self.top, self.height, self.chunk_lines, *sizes, *(each // 2 for each in self.channel_starts)
        return np.array(fields, np.int64).tobytes().ljust(LAYOUT_BYTES, b"\0")


def by_outline(files: Encoded) -> dict[bytes, Rows]:
    """For each outline `[2,N]`: its files' rows, and where the header ends in each.

    An outline is a header with blanks for the notes that change from frame to frame, such as a render's date.
    """
    outline, end = _outline(files.view(0))
    if outline and len(files.by_start(end)) == 1:
        return {outline: np.array([np.arange(len(files)), np.full(len(files), end)], np.int64)}
    alike = defaultdict(list)
    for row, view in enumerate(files.views()):
        outline, end = _outline(view)
        alike[outline].append((row, end))
    return {outline: np.array(pairs, np.int64).T for outline, pairs in alike.items()}


def layout_of(outline: bytes, stream: Stream) -> Layout:
    """Raises a `ValueError` that says why such files are not for the GPU."""
    header = _plain_header(outline)
    names = [channel.name for channel in header.channels]
    wanted = [names.index(name) for name in exr_file.choose_channels(names, stream)]
    kind = header.channels[wanted[0]].type
    if kind not in _DTYPES or any(header.channels[at].type != kind for at in wanted):
        raise ValueError("its channels are neither all half nor all float")
    width, height = exr_header.size_of(header.data_window)
    starts = [0, *accumulate(width * channel.size for channel in header.channels)]
    layout = Layout(
        dtype=_DTYPES[kind],
        zipped=header.compression != 0,
        top=header.data_window[1],
        width=width,
        height=height,
        chunk_lines=_CHUNK_LINES[header.compression],
        line_bytes=starts[-1],
        channel_starts=tuple(starts[at] for at in wanted),
    )
    if layout.chunk_bytes > MAX_INFLATED or layout.stored_bytes > MAX_FRAME_BYTES:
        raise ValueError("it is too large")
    return layout


@functools.lru_cache(maxsize=64)
def _plain_header(outline: bytes) -> exr_header.Header:
    header = exr_header.parse(exr_header.read_attributes(memoryview(outline))[0])
    if int.from_bytes(outline[4:8], "little") & ~_LONG_NAMES != 2:
        raise ValueError("it is tiled or deep, or has several parts")
    if header.compression not in _CHUNK_LINES:
        raise ValueError("its compression is neither ZIP nor ZIPS")
    if header.data_window != header.display_window:
        raise ValueError("its data window is not its display window")
    if any(channel.sampling != (1, 1) for channel in header.channels):
        raise ValueError("it has a subsampled channel")
    # The library has the last word, so that the GPU takes no header that the host would refuse.
    (checked,) = exr_file.read_headers(outline)
    in_order = [each.name for each in checked["channels"]] == [each.name for each in header.channels]
    if not in_order or "scanline" not in str(checked.get("type")):
        raise ValueError("its header is unusual")
    return header


def _outline(data: memoryview) -> tuple[bytes, int]:
    """Empty if the header cannot be followed."""
    try:
        attributes, end = exr_header.read_attributes(data)
    except ValueError:
        return b"", 0
    pieces: list[bytes | memoryview] = [data[:8]]
    for key, value in attributes.items():
        name, _, kind = key.partition(b"\0")
        if name not in _STRUCTURAL:
            if kind == b"string" and "\ufffd" not in str(value, "utf-8", "replace"):
                value = value[:0]
            elif kind in _NUMBERS:
                value = memoryview(bytes(len(value)))
        pieces += key, b"\0", len(value).to_bytes(4, "little"), value
    outline = b"".join([*pieces, b"\0"])
    return (outline, end) if len(outline) <= _MAX_OUTLINE else (b"", 0)
