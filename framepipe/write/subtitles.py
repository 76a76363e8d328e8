"""Subtitles in a text format that the container does not take, as plain text in one that it does."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

import av
from av.container import OutputContainer
from av.subtitles.codeccontext import SubtitleCodecContext
from av.subtitles.stream import SubtitleStream
from av.subtitles.subtitle import AssSubtitle

from framepipe.catalog.video.file import Packet

TEXT_CODECS = ("subrip", "srt", "ass", "ssa", "webvtt", "mov_text", "text")
CAN_CONVERT = hasattr(SubtitleCodecContext, "subtitle_header")


class PlainText:
    def __init__(self, container: OutputContainer, template: SubtitleStream) -> None:
        self._counted = container.format.name != "matroska"
        stream = container.add_stream("mov_text" if self._counted else "subrip")
        assert isinstance(stream, SubtitleStream) and isinstance(stream.codec_context, SubtitleCodecContext)
        stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        stream.codec_context.subtitle_header = b"[Script Info]\nScriptType: v4.00+\n"
        self.stream, self._template = stream, template

    def convert(self, packet: Packet) -> Iterator[Packet]:
        text = b""
        with suppress(av.FFmpegError):
            lines = self._template.decode(packet)
            text = b"\n".join(line.dialogue for line in lines if isinstance(line, AssSubtitle))
        if 0 < len(text) < 1 << 16:
            plain = av.Packet(struct.pack(">H", len(text)) + text if self._counted else text)
            plain.stream, plain.time_base, plain.is_keyframe = self.stream, packet.time_base, True
            plain.pts, plain.dts, plain.duration = packet.pts, packet.dts, packet.duration
            yield plain

    def flush(self) -> Iterator[Packet]:
        return iter(())
