"""Telling a stack from another that has been put in its place, without reading all of it."""

import zlib

import numpy as np

from framepipe import storage
from framepipe.errors import DecodeError

_PIECES, _PIECE_BYTES = 8, 16 << 10
"""The last piece of a `.npz` has the checksums of all that it holds."""
_HEADER_BYTES = 128
"""Are passed over, since a stack that is still being recorded changes the length there."""


class Fingerprint:
    def __init__(self, path: str) -> None:
        try:
            self._path, self._status = path, storage.stat(path)
            self._size = self._status.size
            self._crc = self._sample()
        except OSError as error:
            raise DecodeError(f"{path} cannot be read: {error.strerror}.") from None

    def matches(self) -> bool:
        """A touch, a new link or a copy on another machine has another version too, so the bytes decide."""
        try:
            status = storage.stat(self._path)
            if status != self._status and self._sample() != self._crc:
                return False
        except OSError:
            return False
        self._status = status
        return True

    def _sample(self) -> int:
        crc, last = 0, max(self._size - _PIECE_BYTES, _HEADER_BYTES)
        with storage.open_file(self._path) as file:
            for at in dict.fromkeys(np.linspace(_HEADER_BYTES, last, _PIECES).astype(np.int64).tolist()):
                file.seek(at)
                crc = zlib.crc32(file.read(max(self._size - last, 0)), crc)
        return crc


def changed(path: str) -> DecodeError:
    return DecodeError(
        f"{path} has changed, or cannot be read, since the pipeline was made.",
        "Make the pipeline again once the file is complete.",
    )
