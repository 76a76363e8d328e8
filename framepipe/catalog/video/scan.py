"""Building a video's index by reading all its packets."""

import contextlib
import struct
from collections.abc import Iterator
from io import BufferedIOBase
from typing import Literal

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream
from deflate import crc32
from numpy.typing import NDArray

from framepipe import storage
from framepipe.catalog.video import nal
from framepipe.catalog.video.damage import first_break, has_ffv1_checksums
from framepipe.catalog.video.file import Packet, find_track, needs_probe, open_video, packets_of
from framepipe.catalog.video.hdr import hdr_of
from framepipe.catalog.video.index import HIDDEN, PACKET, VideoIndex
from framepipe.catalog.video.keyframes import Keyframes, try_keyframes
from framepipe.catalog.video.order import NO_TIME, ROW, Ordering, start_packets, stretches
from framepipe.catalog.video.palettes import read_palettes
from framepipe.errors import DecodeError

_MATRICES: dict[int, Literal["bt709", "bt2020"]] = {1: "bt709", 7: "bt709", 9: "bt2020", 10: "bt2020"}
_FULL_RANGE = 2
_MOST_MISSING = 1 << 20
"""A damaged header may declare any length."""


def scan(path: str, track: int | str | None) -> VideoIndex:
    with _open(path, track) as container, storage.open_file(path) as file:
        stream = find_track(container, path, track)
        reader = _Reader(container, stream, file)
        context = stream.codec_context
        in_container = context.color_primaries, context.color_trc
        rows = np.fromiter(reader.rows(), ROW)
        tags = [(context.color_primaries, context.color_trc), in_container]  # decoding put the bitstream's
        number, tick = stream.index, float(stream.time_base or 0)
        rate = float(stream.average_rate or stream.guessed_rate or 25)
        if reader.container == "mpegts":  # it flags a packet just before a join, though nothing is lost there
            rows["damaged"][:-1] &= ~rows["key"][1:]
            rows["damaged"][:-2] &= ~rows["key"][2:]
        # Zeros at a packet's end are padding, unless the hole goes on into the next.
        rows["damaged"][:-1] |= rows["ends_in_zeros"][:-1] & rows["damaged"][1:]
        broken_at, missing = first_break(path, reader.container), 0
        if broken_at is not None or reader.failed:
            rows = _before_break(rows, broken_at, reader.container)
            missing = _frames_lost(container, stream, rows, rate)
        reorders = bool(stream.codec_context.has_b_frames)

    picture = reader.picture
    if picture is None or not rows["shown"].any():
        raise DecodeError(
            f"{path}#0 cannot be decoded, nor any later frame.", "The file is empty or damaged."
        )
    keyframes = reader.keyframes
    if doubtful := keyframes.are_doubtful(rows["key"]):
        rows["key"] = try_keyframes(path, number, rows["key"])
    palettes, palette_of = read_palettes(path, number, len(rows), picture.format.name)
    irregular = "joined from parts with different headers" if keyframes.later_extradata else None
    ordering = Ordering(path, number, rows)
    packet_of, times = ordering.frames(reader.container, reader.codec, reorders, picture.interlaced_frame)
    timestamps = np.arange(len(packet_of)) / rate if times is None else times * tick
    length = len(packet_of) + missing
    if missing and reorders:
        # A missing packet may show before these, which would change their numbers.
        unsure = rows["pts"][packet_of] > rows["dts"][-1]
        packet_of = packet_of[: len(unsure) - int(np.logical_and.accumulate(unsure[::-1]).sum())]
    last = timestamps[-1] if len(timestamps) else 0.0
    timestamps = np.append(timestamps, last + np.arange(1, missing + 1) / rate)

    packets = np.zeros(len(rows), PACKET)
    for name in ("position", "pts", "size", "crc", "damaged"):
        packets[name] = rows[name]
    packets["frame"] = HIDDEN
    packets["frame"][packet_of] = np.arange(len(packet_of))
    packets["start"] = start_packets(rows, packets["frame"])
    return VideoIndex(
        timestamps=timestamps.astype(np.float64),
        keyframe_of=stretches(packets["start"][packet_of], length),
        packet_of=packet_of.astype(np.int32),
        packets=packets,
        width=picture.width,
        height=picture.height,
        codec=reader.codec,
        stream=number,
        rate=rate,
        container=reader.container,
        payload_offset=reader.payload_offset,
        extradata=reader.extradata,
        later_extradata=keyframes.later_extradata,
        pixel_format=picture.format.name,
        palettes=palettes,
        palette_of=palette_of,
        keeps_state=doubtful or keyframes.headers_linger,
        matrix=_MATRICES.get(int(picture.colorspace), "bt601"),
        full_range=int(picture.color_range) == _FULL_RANGE or picture.format.name.startswith("yuvj"),
        hdr=hdr_of(picture, tags),
        orientation=_orientation(picture),
        checksummed=reader.checksummed,
        irregular="interlaced" if picture.interlaced_frame else irregular,
    )


def _open(path: str, track: int | str | None) -> InputContainer:
    if path.lower().endswith((".mp4", ".mov")):
        with contextlib.ExitStack() as closing:
            container = closing.enter_context(open_video(path, probe=False))
            codec = find_track(container, path, track).codec_context.codec.canonical_name
            if not needs_probe(container.format.name.split(",")[0], codec):
                closing.pop_all()
                return container
    return open_video(path)


class _Reader:
    """One pass over a track. It decodes up to the first picture, which alone has the true format."""

    def __init__(self, container: InputContainer, stream: VideoStream, file: BufferedIOBase) -> None:
        self._packets, self._decoder, self._file = packets_of(container, stream), stream.codec_context, file
        self._decoder.thread_count = 1
        self.container = container.format.name.split(",")[0]
        self.codec: str = self._decoder.codec.canonical_name
        self.extradata = self._decoder.extradata or b""
        self.payload_offset = {"mov": 0, "matroska": 4, "avi": 0}.get(self.container)
        self.picture: av.VideoFrame | None = None
        self._hurry = self.container == "mov"  # a packet is a whole picture, so it need not wait for the next
        self.keyframes = Keyframes(stream)
        self.failed = self.checksummed = False

    def rows(self) -> Iterator[tuple[int | bool, ...]]:
        prefix = nal.length_bytes(self.codec, self.extradata)
        try:
            for number, packet in enumerate(self._packets):
                data = memoryview(packet)
                self._inspect(packet, data)
                if self.codec == "ffv1" and number < 3:  # more than one, in case the first is damaged
                    self.checksummed |= has_ffv1_checksums(bytes(data))
                yield (
                    -1 if packet.pos is None else packet.pos,
                    NO_TIME if packet.pts is None else packet.pts,
                    NO_TIME if packet.dts is None else packet.dts,
                    packet.size,
                    crc32(data),
                    self.keyframes.starts_at(number, packet, data),
                    not packet.is_discard and (self.codec != "vp8" or bool(data[0] & 0x10)),
                    packet.is_corrupt or (prefix > 0 and nal.is_broken(self.codec, data, prefix)),
                    prefix > 0 and not any(data[-2:]),
                )
        except av.FFmpegError:
            self.failed = True
        self._decode(None)

    def _inspect(self, packet: Packet, data: memoryview) -> None:
        self._decode(packet)
        if self.payload_offset is not None:
            self._file.seek((packet.pos or 0) + self.payload_offset)
            if self._file.read(min(len(data), 32)) != data[:32]:
                self.payload_offset = None

    def _decode(self, packet: Packet | None) -> None:
        if self.picture is None:
            with contextlib.suppress(av.FFmpegError):
                pictures = self._decoder.decode(packet)
                if self._hurry and not pictures and packet and packet.is_keyframe and not packet.is_discard:
                    pictures = self._decoder.decode(None)
                    self._decoder.flush_buffers()
                self.picture = next(iter(pictures), None)


def _before_break(rows: NDArray[np.void], broken_at: int | None, container: str) -> NDArray[np.void]:
    """The whole packets before the place where a file breaks."""
    whole = np.ones(len(rows), bool) if broken_at is None else rows["position"] + rows["size"] <= broken_at
    whole[-1:] &= ~rows["damaged"][-1:] & (container not in ("mpegts", "gif"))
    return rows[np.logical_and.accumulate(whole)]


def _frames_lost(container: InputContainer, stream: VideoStream, rows: NDArray[np.void], rate: float) -> int:
    """Going by the header, which is trusted for this alone."""
    if stream.frames >= len(rows):
        return min(stream.frames - len(rows), _MOST_MISSING)
    seconds = ((container.duration or 0) - max(container.start_time or 0, 0)) / av.time_base
    return min(max(round(seconds * rate) - len(rows), 1), _MOST_MISSING)


def _orientation(picture: av.VideoFrame) -> int:
    matrix = picture.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))  # (x, y) shows at (ax + cy, bx + dy)
    if abs(a) >= abs(b):
        return ((1, 4), (2, 3))[a < 0][d < 0]
    return ((5, 6), (8, 7))[b < 0][c < 0]
