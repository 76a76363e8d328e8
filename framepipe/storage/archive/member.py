"""Where an archive keeps one file, and how."""

import struct
from enum import IntEnum
from typing import NamedTuple

import numpy as np


class Method(IntEnum):
    STORED = 0
    DEFLATED = 1
    OTHER = 2
    ENCRYPTED = 3
    SPARSE = 4
    SPECIAL = 5
    BROKEN_LINK = 6


REFUSALS = {
    Method.OTHER: "it is neither stored nor deflated. Unpack the archive, and pack it again with `zip -r -0`",
    Method.ENCRYPTED: "it is encrypted. Unpack the archive with its password, and pack it again without one",
    Method.SPARSE: "it is a sparse member. Unpack the archive, and pack it again without --sparse",
    Method.SPECIAL: "it is not a regular file",
    Method.BROKEN_LINK: "it is a link that leads to nothing inside its archive",
}

ROW = np.dtype([("start", "<i8"), ("stored", "<i8"), ("size", "<i8"), ("crc", "<u4"), ("method", "u1")])
"""A packed `Member`."""
_ROW = struct.Struct("<qqqIB")


class Member(NamedTuple):
    start: int
    stored: int
    """The bytes that it takes in the archive."""
    size: int
    crc: int
    """Of a zip member's contents, or a tar member's header."""
    method: Method

    @classmethod
    def without_data(cls, method: Method) -> "Member":
        return cls(0, 0, 0, 0, method)

    @classmethod
    def unpack(cls, row: bytes) -> "Member":
        return cls(*_ROW.unpack(row))

    def pack(self) -> bytes:
        return _ROW.pack(*self)


Entry = tuple[str, Member | str | None]
"""A name, and a file; or a link's target, from the link's folder; or None for a folder."""
