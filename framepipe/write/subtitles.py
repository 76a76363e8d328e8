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
        self._now = 0
        self._shown: list[tuple[int, bytes]] = []
        """The end and the text of each subtitle that is on screen."""

    def convert(self, packet: Packet) -> Iterator[Packet]:
        yield from self._show_until(packet.pts or 0)
        with suppress(av.FFmpegError):
            lines = self._template.decode(packet)
            if text := b"\n".join(line.dialogue for line in lines if isinstance(line, AssSubtitle)):
                self._shown.append((self._now + (packet.duration or 0), text))
        if not self._counted:  # Matroska is read in order, so nothing may come late
            yield from self.flush()

    def flush(self) -> Iterator[Packet]:
        return self._show_until(max((end for end, _ in self._shown), default=0))

    def _show_until(self, time: int) -> Iterator[Packet]:
        """MP4 shows one packet after another, so subtitles that overlap must share theirs."""
        for until in sorted({min(end, time) for end, _ in self._shown}):
            text = b"\n".join(text for end, text in self._shown if end > self._now)
            if until > self._now and len(text) < 1 << 16:
                plain = av.Packet(struct.pack(">H", len(text)) + text if self._counted else text)
                plain.stream, plain.time_base, plain.is_keyframe = self.stream, self._template.time_base, True
                plain.pts, plain.dts, plain.duration = self._now, self._now, until - self._now
                yield plain
            self._now = until
        self._now, self._shown = time, [each for each in self._shown if each[0] > time]
