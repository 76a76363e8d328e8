"""The little of an EXR header that gives sizes and places: the library takes too long over each file."""

import functools
import re
import struct
from typing import NamedTuple

UINT, HALF, FLOAT = range(3)
DAMAGED = "it is a damaged EXR file"

_ATTRIBUTE = re.compile(rb"([^\0]{1,255}\0[^\0]{1,255})\0(....)", re.DOTALL)
_CHANNEL = re.compile(rb"([^\0]{1,255})\0(.{16})", re.DOTALL)
_NEEDED = (b"channels\0chlist", b"compression\0compression", b"dataWindow\0box2i", b"displayWindow\0box2i")

Attributes = dict[bytes, memoryview]
"""Values by name and type, which a zero byte parts."""


class Channel(NamedTuple):
    name: str
    type: int
    sampling: tuple[int, int]

    @property
    def size(self) -> int:
        return 2 if self.type == HALF else 4


class Header(NamedTuple):
    """Of a file's first part."""

    compression: int
    channels: tuple[Channel, ...]
    data_window: tuple[int, ...]
    display_window: tuple[int, ...]


def size_of(window: tuple[int, ...]) -> tuple[int, int]:
    """The width and height."""
    left, top, right, bottom = window
    return right + 1 - left, bottom + 1 - top


def read_attributes(data: memoryview) -> tuple[Attributes, int]:
    """Those of the first part, and where they end."""
    attributes, end = {}, 8
    while found := _ATTRIBUTE.match(data, end):
        key, size = found.groups()
        start = found.end()
        end = start + int.from_bytes(size, "little")
        if end >= len(data) or key in attributes:
            raise ValueError(DAMAGED)
        attributes[key] = data[start:end]
    if end >= len(data) or data[end]:
        raise ValueError(DAMAGED)
    return attributes, end + 1


def parse(attributes: Attributes) -> Header:
    """Refuses a header that lacks one of these attributes, for which the library would make up a value."""
    try:
        return _parse(*[bytes(attributes[key]) for key in _NEEDED])
    except (LookupError, UnicodeError, struct.error):
        raise ValueError(DAMAGED) from None


@functools.lru_cache(maxsize=64)
def _parse(channel_list: bytes, compression: bytes, data_window: bytes, display_window: bytes) -> Header:
    channels = []
    for name, fields in _CHANNEL.findall(channel_list):
        kind, across, down = struct.unpack("<i4xii", fields)
        channels.append(Channel(name.decode(), kind, (across, down)))
    windows = struct.unpack("<4i", data_window), struct.unpack("<4i", display_window)
    return Header(compression[0], tuple(channels), *windows)
