"""Telling later whether a file still holds what it did, wherever it has been moved or copied."""

from typing import NamedTuple

import deflate

from framepipe import storage

_BLOCK = 1 << 20
_LEAST_READ = 1 << 28


class Stamp(NamedTuple):
    size: int
    version: str
    """The store's. While it stays the same, the file need not be read again."""
    stride: int
    """The checksum covers one block in this many."""
    checksum: int


UNREADABLE = Stamp(-1, "", 1, 0)


def stamp_of(path: str, share: float = 1) -> Stamp:
    """Of a large file, only about this share is read, so that a short run on a long video stays short."""
    try:
        kind, size, version = storage.stat(path)
        if kind != "file":
            return UNREADABLE
        stride = max(min(int(1 / share), size // _LEAST_READ), 1)
        return Stamp(size, version, stride, _checksum(path, size, stride))
    except OSError:
        return UNREADABLE


def renewed(stamp: Stamp, path: str) -> Stamp | None:
    """The file's stamp now, if it still starts with all that it held; it may have grown."""
    try:
        kind, size, version = storage.stat(path)
        if (size, version) == (stamp.size, stamp.version):
            return stamp
        if kind == "file" and size == stamp.size:
            same = _checksum(path, size, stamp.stride) == stamp.checksum
            return stamp._replace(version=version) if same else None
        if kind == "file" and 0 < stamp.size < size:
            same = _checksum(path, stamp.size, stamp.stride) == stamp.checksum
            return stamp_of(path, 1 / stamp.stride) if same else None
    except OSError:
        pass
    return stamp if stamp == UNREADABLE == stamp_of(path) else None


def _checksum(path: str, size: int, stride: int) -> int:
    checksum = 0
    with storage.open_file(path) as file:
        for at in range(0, size, _BLOCK * stride):
            file.seek(at)
            checksum = deflate.crc32(file.read(min(_BLOCK, size - at)), checksum)
    return checksum
