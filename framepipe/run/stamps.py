"""Telling later whether a file still holds what it did, wherever it has been moved or copied."""

import threading
from contextlib import suppress
from itertools import filterfalse
from typing import NamedTuple

import deflate
import numpy as np
from numpy.typing import NDArray

from framepipe import storage
from framepipe.storage import background
from framepipe.storage.paths import is_url, parent

_BLOCK = 1 << 20
_LEAST_READ = 1 << 28
_MOST_AT_ONCE = 1 << 24


class Stamp(NamedTuple):
    size: int
    version: str
    """The store's. While it stays the same, the file need not be read again."""
    stride: int
    """The checksum covers one block in this many. 0 for a URL, where the server's version must do."""
    checksum: int


UNREADABLE = Stamp(-1, "", 1, 0)


def stamp_of(path: str, share: float = 1) -> Stamp:
    """Of a large file, only about this share is read, so that a short run on a long video stays short."""
    try:
        kind, size, version = storage.stat(path)
        if kind != "file":
            return UNREADABLE
        if is_url(path):
            return Stamp(size, version, 0, 0)
        stride = max(min(int(1 / share), size // _LEAST_READ), 1)
        return Stamp(size, version, stride, _checksum(path, size, stride))
    except OSError:
        return UNREADABLE


def stamps_of(paths: list[str], shares: list[float]) -> list[Stamp]:
    """As `stamp_of`, but small files are read together, which gives up the GIL far less often."""
    small, stamps = {}, {}
    for path in filterfalse(is_url, paths):
        with suppress(OSError):
            if (status := storage.stat(path)).kind == "file" and status.size <= _MOST_AT_ONCE:
                small[path] = status
    parts = storage.read_files(list(small), _buffer.take, _MOST_AT_ONCE)
    found = (each for part in parts for each in zip(part.sizes.tolist(), part.checksums(), strict=True))
    for (path, status), (size, checksum) in zip(small.items(), found, strict=True):
        if 0 < size == status.size:
            stamps[path] = Stamp(size, status.version, 1, checksum)
    return [stamps.get(path) or stamp_of(path, share) for path, share in zip(paths, shares, strict=True)]


def stamps_of_urls(paths: list[str]) -> dict[str, Stamp]:
    """From listings, since to ask about each file would take longer than to process it."""
    urls = list(filter(is_url, paths))
    with storage.remembering():
        with suppress(OSError):
            background.for_each(storage.list_folder, list(set(map(parent, urls))))
        return {url: stamp_of(url) for url in urls}


def renewed(stamp: Stamp, path: str) -> Stamp | None:
    """The file's stamp now, if it still starts with all that it held; it may have grown."""
    try:
        kind, size, version = storage.stat(path)
        if (size, version) == (stamp.size, stamp.version):
            return stamp
        if not stamp.stride:
            return None
        if kind == "file" and size == stamp.size:
            same = _checksum(path, size, stamp.stride) == stamp.checksum
            return stamp._replace(version=version) if same else None
        if kind == "file" and 0 < stamp.size < size:
            same = _checksum(path, stamp.size, stamp.stride) == stamp.checksum
            return stamp_of(path, 1 / stamp.stride) if same else None
    except OSError:
        pass
    return stamp if stamp == UNREADABLE == stamp_of(path) else None


class _Buffer(threading.local):
    """Used again and again, since fresh pages cost more than reading into them."""

    _data = np.empty(0, np.uint8)

    def take(self, size: int) -> NDArray[np.uint8]:
        if len(self._data) < size:
            self._data = np.empty(max(size, _MOST_AT_ONCE), np.uint8)
        return self._data[:size]


_buffer = _Buffer()


def _checksum(path: str, size: int, stride: int) -> int:
    checksum = 0
    with storage.open_file(path) as file:
        for at in range(0, size, _BLOCK * stride):
            file.seek(at)
            checksum = deflate.crc32(file.read(min(_BLOCK, size - at)), checksum)
    return checksum
