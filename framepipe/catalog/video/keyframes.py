"""Where decoding may start. Flags alone cannot say: a container that does not know flags every packet."""

import contextlib
import re
from collections.abc import Callable

import av
import numpy as np
from av.video.stream import VideoStream
from deflate import crc32
from numpy.typing import NDArray

from framepipe.catalog.video import nal
from framepipe.catalog.video.file import Packet, straight_read, stream_of

_RUN = 8
"""A track that ends in this many flagged packets is all keyframes, or has no true flags."""
_MPEG_PICTURE, _MPEG4_PICTURE = re.compile(b"\0\0\1\0.(.)", re.S), re.compile(b"\0\0\1\xb6(.)", re.S)


def _is_mpeg_intra(packet: memoryview) -> bool:
    header = _MPEG_PICTURE.search(packet)
    return header is None or header[1][0] >> 3 & 7 == 1


def _is_mpeg4_intra(packet: memoryview) -> bool:
    header = _MPEG4_PICTURE.search(packet)
    return header is None or header[1][0] >> 6 == 0


def _is_vp9_key(packet: memoryview) -> bool:
    profile_3 = packet[0] & 0x30 == 0x30  # has one more bit before those for "shown again" and "predicted"
    return not packet[0] & (0x06 if profile_3 else 0x0C)


_IS_INTRA: dict[str, Callable[[memoryview], bool]] = {
    **dict.fromkeys(("mpeg1video", "mpeg2video"), _is_mpeg_intra),
    "mpeg4": _is_mpeg4_intra,
    "vp8": lambda packet: not packet[0] & 1,
    "vp9": _is_vp9_key,
    "ffv1": lambda packet: bytes(packet[:2]) >= b"\x7f\x80",  # the range coder's first bit
    **dict.fromkeys(("png", "cfhd"), lambda packet: True),
}


class Keyframes:
    """Judges a track's packets in their order."""

    def __init__(self, stream: VideoStream) -> None:
        codec = stream.codec_context.codec
        self._codec, self._has_units = codec.canonical_name, codec.canonical_name in ("h264", "hevc")
        self._readable = self._has_units or codec.intra_only or self._codec in _IS_INTRA
        self._take(stream.codec_context.extradata or b"")
        self._needs_extradata = self._overridden = False
        self.later_extradata: list[tuple[int, str]] = []
        """As in the index."""

    @property
    def headers_linger(self) -> bool:
        """Whether a decoder that has been to a later part would misread an earlier one."""
        return bool(self.later_extradata) or (self._overridden and self._needs_extradata)

    def starts_at(self, number: int, packet: Packet, data: memoryview) -> bool:
        """Whether a new decoder, given the extradata, gets this picture and those after it."""
        if (extradata := _new_extradata(packet)) and extradata != self._extradata:
            self.later_extradata.append((number, extradata.hex()))
            self._take(extradata)
        if not packet.is_keyframe:
            return False
        if not self._has_units:
            return _IS_INTRA.get(self._codec, bool)(data)
        own = nal.headers_in(self._codec, data, self._prefix)
        if not own <= self._headers:
            self._outdated = self._overridden = True
        if not nal.are_complete(self._codec, own):
            if self._outdated:  # it leans on the parameter sets of an earlier packet
                return False
            self._needs_extradata = True
        return nal.stands_alone(self._codec, data, self._prefix)

    def are_doubtful(self, keys: NDArray[np.bool_]) -> bool:
        """Whether only `try_keyframes` can tell."""
        return not self._readable and len(keys) > 1 and bool(keys[-_RUN:].all())

    def _take(self, extradata: bytes) -> None:
        self._extradata, self._prefix = extradata, nal.length_bytes(self._codec, extradata)
        self._headers = nal.headers_in(self._codec, nal.parameter_sets(self._codec, extradata), 0)
        self._outdated = False


def _new_extradata(packet: Packet) -> bytes:
    shown = hasattr(packet, "has_sidedata") and packet.has_sidedata("new_extradata")  # not by PyAV 15.0
    return bytes(packet.get_sidedata("new_extradata")) if shown else b""


def try_keyframes(path: str, track: int, keys: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Those of the flagged packets from which a new decoder gets the picture that a straight read does."""
    alone: dict[int, int | None] = {}
    proven = np.zeros_like(keys)
    for packet, pictures in straight_read(path, track, len(keys)):
        if packet is not None and packet.pts is not None and keys[packet.pts]:
            alone[packet.pts] = _decode_alone(packet)
        for picture in pictures or ():
            if picture.pts is not None and (digest := alone.pop(picture.pts, None)) is not None:
                proven[picture.pts] = digest == _digest(picture)
    proven[keys.argmax()] = True  # a straight read starts there too
    return proven


def _decode_alone(packet: Packet) -> int | None:
    used = stream_of(packet).codec_context
    decoder = av.CodecContext.create(used.name, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.thread_count = 1
    for name in ("width", "height", "extradata", "bits_per_coded_sample"):
        setattr(decoder, name, getattr(used, name))
    with contextlib.suppress(ValueError):  # not every tag is four letters
        decoder.codec_tag = used.codec_tag
    try:
        return next(map(_digest, decoder.decode(packet) + decoder.decode(None)), None)
    except av.FFmpegError:
        return None


def _digest(picture: av.VideoFrame) -> int:
    # The index keeps palettes, so a keyframe needs none of its own.
    pixels = picture.to_ndarray()[0] if picture.format.name == "pal8" else picture.to_ndarray(format="rgb24")
    return int(crc32(pixels.tobytes()))
