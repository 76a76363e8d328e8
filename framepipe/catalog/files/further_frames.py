"""Stills that hold several frames: animated PNG and WebP, and TIFF with several pages."""

import struct
from collections.abc import Iterator, Sequence
from io import BufferedIOBase
from typing import Any

import numpy as np

from framepipe import storage
from framepipe.catalog.source import Media, Source
from framepipe.wording import some

_FILES_OPENED = 16
"""Of a stream, when a pipeline is made. Opening every file would take far longer than listing them."""
_MOST_PARTS = 64
"""Chunks before a PNG's pixels, or directories after a TIFF's first."""
_SUBFILE_TYPE, _REDUCED_OR_MASK = 254, 0b101


def spread_of(source: Source) -> list[str]:
    """A few of the files that could hold further frames, from the first to the last."""
    files = np.flatnonzero((source.media == Media.PNG) | (source.media == Media.PICTURE))
    chosen = np.linspace(0, len(files) - 1, min(len(files), _FILES_OPENED)).round().astype(int)
    return [source.paths[file] for file in files[chosen].tolist()]


def warnings_of(stream: str, paths: Sequence[str]) -> Iterator[str]:
    if found := [path for path in paths if _opens_with_further_frames(path)]:
        yield (
            f"{stream}: the further frames or pages of a still are left out: {some(found)}\n"
            "  To read them all, save each as a file of its own, or all as a video or a .npy stack."
        )


def _opens_with_further_frames(path: str) -> bool:
    try:
        if not storage.is_file(path):  # opening a pipe would wait for ever
            return False
        with storage.open_file(path) as file:
            return has_further_frames(file)
    except OSError:
        return False


def has_further_frames(file: BufferedIOBase) -> bool:
    """False for a damaged file, which its decoder reports."""
    try:
        (head,) = _unpack(file, 0, "24s")
        if head.startswith(b"\x89PNG"):
            return _png(file)
        if head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
            return _tiff(file, "<" if head.startswith(b"I") else ">", big=b"+" in head[:4])
        return bool(head.startswith(b"WEBPVP8X", 8) and head[20] & 2)
    except (struct.error, OverflowError, OSError, ValueError):
        return False


def _unpack(file: BufferedIOBase, at: int, layout: str) -> tuple[Any, ...]:
    file.seek(at)
    return struct.unpack(layout, file.read(struct.calcsize(layout)))


def _png(file: BufferedIOBase) -> bool:
    at = 8
    for _ in range(_MOST_PARTS):
        length, name, frames = _unpack(file, at, ">I4sI")
        if name in (b"acTL", b"IDAT"):
            return bool(name == b"acTL" and frames > 1)
        at += length + 12
    return False


def _tiff(file: BufferedIOBase, order: str, *, big: bool) -> bool:
    """Thumbnails, overviews and transparency masks have directories too, but are no pages."""
    offset, counter, word = (order + "Q", order + "Q", 8) if big else (order + "I", order + "H", 4)
    (at,) = _unpack(file, word, offset)
    seen: set[int] = set()
    while at and at not in seen and len(seen) <= _MOST_PARTS:
        (count,), entries = _unpack(file, at, counter), at + struct.calcsize(counter)
        tag, value = _unpack(file, entries, f"{order}H{2 + word}xI")  # tags ascend, so this one is the first
        if seen and not (tag == _SUBFILE_TYPE and value & _REDUCED_OR_MASK):
            return True
        seen.add(at)
        (at,) = _unpack(file, entries + count * (4 + 2 * word), offset)
    return False
