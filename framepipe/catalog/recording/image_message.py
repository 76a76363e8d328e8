"""The fields of `sensor_msgs/Image` and `CompressedImage`.

They are read here, since an index needs only a message's start, and RealSense adds a field at its end.
"""

import struct
from typing import NamedTuple

from framepipe.catalog.recording.container import Channel

RAW, COMPRESSED = "sensor_msgs/Image", "sensor_msgs/CompressedImage"
HEAD_BYTES = 1024
"""Hold every field but the pixels."""


class ImageMessage(NamedTuple):
    stamp_ns: int
    frame_id: str
    encoding: str
    """For a compressed image, its `format`."""
    data: slice
    """Where the pixels or the compressed picture lie in the message."""
    height: int = 0
    width: int = 0
    big_endian: bool = False
    step: int = 0


def holds_images(channel: Channel) -> bool:
    return channel.type in (RAW, COMPRESSED) and channel.serialization in ("ros1", "cdr")


def parse_image(message: bytes, channel: Channel) -> ImageMessage:
    """Of a message, or of its first `HEAD_BYTES`."""
    try:
        fields = _Fields(message, cdr=channel.serialization == "cdr")
        stamp, frame_id = fields.number() * 10**9 + fields.number(), fields.text()
        if channel.type == COMPRESSED:
            return ImageMessage(stamp, frame_id, fields.text(), fields.span())
        height, width, encoding = fields.number(), fields.number(), fields.text()
        big_endian, step = bool(fields.number("B")), fields.number()
        return ImageMessage(stamp, frame_id, encoding, fields.span(), height, width, big_endian, step)
    except struct.error:
        raise ValueError(f"it is no whole {channel.type} message") from None


class _Fields:
    """CDR states its byte order and aligns each number. ROS 1 packs them, little-endian."""

    def __init__(self, message: bytes, *, cdr: bool) -> None:
        self._message, self._aligned = message, cdr
        self._order = ">" if cdr and message[1:2] == b"\0" else "<"
        self._at = 4  # after CDR's own header, or ROS 1's sequence number

    def number(self, kind: str = "I") -> int:
        size = struct.calcsize(self._order + kind)
        start = self._at + (-self._at % size if self._aligned else 0)
        self._at = start + size
        return int(struct.unpack_from(self._order + kind, self._message, start)[0])

    def span(self) -> slice:
        length = self.number()
        self._at += length
        return slice(self._at - length, self._at)

    def text(self) -> str:
        return self._message[self.span()].rstrip(b"\0").decode(errors="replace")
