"""H.264, HEVC and FFV1: segments that each start at a keyframe, joined without encoding them again."""

import errno
import heapq
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import groupby

import av
import numpy as np
import torch
from av.container import OutputContainer
from av.stream import Disposition

from framepipe.batch import Batch
from framepipe.catalog.video.file import Packet, open_video
from framepipe.config.output import Output
from framepipe.config.schema import Config
from framepipe.device.host import usable_cores
from framepipe.errors import ConfigError, DecodeError, OutputError
from framepipe.write.budget import Share, share
from framepipe.write.containers import open_output
from framepipe.write.display import Colour, Display, display_of
from framepipe.write.encoders import add_encoder, is_hevc, picture_of
from framepipe.write.film import Film, check_sound_file, plan_film
from framepipe.write.format import AddFrame, Joinable
from framepipe.write.names import source_video, split_frame
from framepipe.write.packing import (
    Frame,
    Packed,
    frames_of,
    is_measurement,
    pack_codes,
    pack_picture,
    pack_yuv420,
)
from framepipe.write.timeline import Timeline
from framepipe.write.tracks import Timed

_IN_SOURCE_COLOURS = ("img", "stereo")
_FAULTS = (av.FFmpegError, ValueError, DecodeError)
_CAN_ROTATE = hasattr(av.VideoStream, "set_display_matrix")
_VERSION = "SEGMENT_VERSION"
"""A segment without this tag is of version 1: BT.709 and square pixels, whatever the source."""


@dataclass(frozen=True)
class _Settings:
    """What all the segments of one file must share."""

    source: str | None
    display: Display
    version_1_rate: Fraction | None = None
    """Set where the file began with segments of version 1, which new ones must then match."""


class Video(Joinable):
    """A segment is a Matroska file whose timestamps count frames; joining sets the real ones."""

    def __init__(self, output: Output, field: str, config: Config | None = None) -> None:
        super().__init__(output, field, config)
        self._settings: dict[str | None, _Settings] = {}
        self._films: dict[tuple[object, ...], Film] = {}
        self._segment_frames: int | None = None
        self._told: set[str] = set()
        if isinstance(output.audio, str):
            check_sound_file(output.audio)

    def begin(self, first: str, segment_frames: int, finished: Sequence[str]) -> None:
        self._segment_frames = segment_frames
        settings = self._settings_of(first)
        if not finished:
            return
        with open_video(finished[0], probe=False) as container:
            context, tags = container.streams.video[0].codec_context, container.metadata
            if _VERSION in tags:
                return
            colour = Colour(primaries=context.color_primaries, transfer=context.color_trc)
            colour = settings.display.colour if context.name == "ffv1" else colour
        display = replace(settings.display, colour=colour, pixel_aspect=Fraction(1))
        self._settings[self._key(first)] = _Settings(settings.source, display, Fraction(tags["RATE"]))
        if display != settings.display:
            self._warn(
                f"An earlier framepipe began '{self.output.path}', so it goes on in BT.709 with square"
                " pixels. To keep the source's matrix and shape, give --overwrite."
            )

    def at_once(self, frame_bytes: int) -> int:
        return self._share(frame_bytes).at_once

    def check(self, timeline: Timeline) -> None:
        self._film(timeline)

    def pack(self, batch: Batch) -> Packed:
        frames = frames_of(batch, self.field, (1, 3), "a video")
        output = self.output
        rows = [self._settings_of(file if isinstance(file, str) else file[0]) for file in batch.file]
        if output.units_per_meter or is_measurement(frames):
            if output.suffix != ".mkv" or output.codec not in (None, "ffv1") or frames.shape[1] != 1:
                raise ConfigError(
                    f"{self.field!r} holds measurements, which '{output.path}' cannot keep.",
                    "Write one channel to .mkv as ffv1; or, to watch it, write the result of colorize.",
                )
            if output.bits == 10:
                raise ConfigError(
                    f"{self.field!r} holds measurements, which take 16 bits.", "Leave out bits."
                )
            codes, checks = pack_codes(frames, output.units_per_meter)
            return Packed((codes[:, 0],), checks)
        if output.bits == 10 and frames.dtype == torch.uint8 and rows[0].display.bits > 8:
            self._warn(
                f"{self.field!r} is uint8, so '{output.path}' has only 8 bits' worth of its source's"
                f" {rows[0].display.bits}." + " Set img.dtype: float16" * (batch.img.dtype == torch.uint8)
            )
        pixels, checks = pack_picture(frames, output.bits or 8)
        if output.codec != "ffv1":
            runs = [
                (name, len(list(run))) for name, run in groupby(row.display.colour.matrix for row in rows)
            ]
            parts = pixels.expand(-1, 3, -1, -1).split([length for _, length in runs])
            planes = [pack_yuv420(part, matrix) for part, (matrix, _) in zip(parts, runs, strict=True)]
            return Packed((planes[0] if len(planes) == 1 else torch.cat(planes),), checks)
        if pixels.shape[1] == 1:
            return Packed((pixels[:, 0],), checks)
        red, green, blue = pixels.unbind(1)
        return Packed((torch.stack([blue, green, red, torch.full_like(red, 255)], dim=-1),), checks)

    @contextmanager
    def segment(self, path: str, rate: Fraction) -> Iterator[AddFrame]:
        rate = min(rate, Fraction(480))  # so that each frame has a millisecond of its own
        with open_output(path, ".mkv") as container:
            stream: av.VideoStream | None = None
            count = 0

            def add(frame: Frame, number: int) -> None:
                nonlocal stream, count
                picture = picture_of(frame.arrays[0], self.output)
                stream = stream or self._start(container, picture, rate, frame)
                if _kind(picture) != _kind(stream.codec_context):
                    raise self._changed(_kind(stream.codec_context), f"{_kind(picture)} at '{frame.file}'")
                picture.pts = number
                container.mux(stream.encode(picture))
                count += 1

            yield add
            if stream:
                for packet in stream.encode(None):
                    if count <= 2:  # too few to reorder, and for x265 to set their decoding times
                        packet.dts = packet.pts
                    container.mux(packet)

    def join(self, path: str, segments: Sequence[str], timeline: Timeline) -> None:
        film, first_error = self._film(timeline), None
        for attempt, loss in [(film, ""), *film.fallbacks()]:
            try:
                self._join(path, segments, timeline, attempt)
            except _FAULTS as error:
                if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                    raise
                first_error = first_error or error
                continue
            if loss:
                self._warn(
                    f"'{self.output.path}' {loss}, since the whole could not be written: {first_error}"
                )
            return
        assert first_error is not None
        raise first_error

    def _join(self, path: str, segments: Sequence[str], timeline: Timeline, film: Film) -> None:
        with ExitStack() as stack:
            first = stack.enter_context(open_video(segments[0])).streams.video[0]
            container = stack.enter_context(open_output(path, self.output.suffix))
            # Without `opaque`, PyAV would open an encoder, which replaces the stream's headers.
            stream = container.add_stream_from_template(first, opaque=True)
            stream.disposition = Disposition.default.value  # type: ignore[assignment]
            # Exact for the constant rate, fine enough for any other.
            ticks = timeline.rate.numerator
            stream.time_base = time_base = Fraction(1, ticks * math.ceil(60000 / ticks))
            if first.codec_context.name == "hevc" and self.output.suffix != ".mkv":
                stream.codec_context.codec_tag = "hvc1"  # the only tag that Apple's players take
            if self.output.units_per_meter:
                stream.metadata["units_per_meter"] = f"{self.output.units_per_meter:.17g}"
            if (matrix := self._settings_of(timeline.first).display.matrix) and _CAN_ROTATE:
                stream.set_display_matrix(matrix)
            # Probing decodes a frame of each segment, and only FFV1 has more than one pixel format.
            packets = partial(self._packets, segments, probe=first.codec_context.name == "ffv1")
            pictures = stack.enter_context(closing(self._retimed(packets, timeline, stream, time_base)))
            for _, packet in heapq.merge(
                pictures, *film.add_to(container, stack), key=lambda timed: timed[0]
            ):
                container.mux(packet)

    def _film(self, timeline: Timeline) -> Film:
        key = timeline.first, float(timeline.seconds[-1])
        if key not in self._films:
            try:
                self._films[key] = plan_film(self.output, timeline, self.config)
            except _FAULTS as error:
                self._films[key] = Film()
                self._warn(
                    f"'{self.output.path}' has only its pictures, since the rest is unreadable: {error}"
                )
        return self._films[key]

    def _key(self, file: str) -> str | None:
        """A file for each sequence goes by its own source, and one file for all by the first."""
        path, number = split_frame(file)
        return path if self.output.per_sequence and number is not None else None

    def _settings_of(self, file: str) -> _Settings:
        if (key := self._key(file)) not in self._settings:
            video = source_video(file)
            display = display_of(video, self.config) if video else Display()
            if self.field not in _IN_SOURCE_COLOURS:
                display = Display(pixel_aspect=display.pixel_aspect, matrix=display.matrix)
            self._settings[key] = _Settings(video, display)
            for loss in self._losses(display):
                self._warn(f"'{video}' {loss}")
        return self._settings[key]

    def _losses(self, display: Display) -> Iterator[str]:
        path = self.output.path
        if display.interlaced:
            yield f"is interlaced, and '{path}' is not, so motion will look combed. Deinterlace it first."
        if display.colour.hdr and self.output.codec == "ffv1":
            yield f"is HDR, which '{path}' loses as ffv1. To keep it, set codec: hevc and bits: 10"
        elif display.colour.hdr and self.output.bits != 10:
            yield f"is HDR, which shows bands in the 8 bits of '{path}'. Set bits: 10 and img.dtype: float16"
        if display.dynamic_hdr:
            yield f"has Dolby Vision or HDR10+ data, which '{path}' does not keep."
        if display.matrix and not _CAN_ROTATE:
            yield f"is shown turned, which '{path}' can only state with a newer PyAV. Or set upright: true"

    def _start(
        self, container: OutputContainer, picture: av.VideoFrame, rate: Fraction, frame: Frame
    ) -> av.VideoStream:
        settings, threads = self._settings_of(frame.file), self._share(frame.arrays[0].nbytes).threads
        rate = settings.version_1_rate or rate
        container.metadata["RATE"] = str(rate)
        if not settings.version_1_rate:
            container.metadata[_VERSION] = "2"
        stream = add_encoder(container, self.output, settings.display, picture, rate, threads)
        if stream.codec_context.name == "ffv1" and (aspect := settings.display.pixel_aspect) != 1:
            self._warn(f"'{settings.source}' has a pixel aspect of {aspect}, which ffv1 does not keep here.")
        return stream

    def _share(self, frame_bytes: int) -> Share:
        limit = self.config.memory_limit if self.config and self.config.memory_limit != "auto" else 0
        return share(
            frame_bytes, self._segment_frames, usable_cores(), hevc=is_hevc(self.output), limit=limit
        )

    def _warn(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            warnings.warn(message, stacklevel=1)

    def _retimed(
        self,
        packets: Callable[[], Iterator[tuple[int, Packet]]],
        timeline: Timeline,
        stream: av.VideoStream,
        time_base: Fraction,
    ) -> Timed:
        numbers = np.array([number for number, _ in packets()])
        shown = np.sort(numbers)  # a skipped sample leaves a gap, during which the frame before it stays
        ticks = np.round(timeline.seconds[[*shown, -1]] / float(time_base)).astype(np.int64)
        # Containers refuse equal timestamps, and Matroska counts in milliseconds.
        least = np.arange(len(ticks)) * (time_base.denominator // 1000 if self.output.suffix == ".mkv" else 1)
        ticks = np.maximum.accumulate(ticks - least) + least
        places = np.searchsorted(shown, numbers)
        delay = int((np.arange(len(places)) - places).max())
        decoded = np.concatenate([ticks[0] - np.arange(delay, 0, -1) * (ticks[1] - ticks[0]), ticks])
        for (_, packet), place, dts in zip(packets(), places, decoded, strict=False):
            packet.stream, packet.time_base = stream, time_base
            packet.pts, packet.dts = int(ticks[place]), int(dts)
            packet.duration = int(ticks[place + 1] - ticks[place])
            yield dts * float(time_base), packet

    def _packets(self, segments: Sequence[str], probe: bool) -> Iterator[tuple[int, Packet]]:
        """Each frame's number and packet, in decoding order."""
        expected = None
        for segment in segments:
            with open_video(segment, probe) as container:
                stream, rate = container.streams.video[0], Fraction(container.metadata["RATE"])
                found = _kind(stream.codec_context), stream.codec_context.extradata
                expected = expected or found
                if found != expected:
                    raise self._changed(
                        expected[0],
                        found[0] if found[0] != expected[0] else "other colour tags or another encoder",
                    )
                for packet in container.demux(stream):
                    if packet.size and packet.pts is not None:
                        yield round(packet.pts * packet.time_base * rate), packet

    def _changed(self, before: str, after: str) -> OutputError:
        return OutputError(
            f"{self.field!r} changes from {before} to {after}, so it does not fit '{self.output.path}'.",
            "Add a resize transform, or put {sequence} in the output's path.",
        )


def _kind(picture: av.VideoFrame | av.VideoCodecContext) -> str:
    return f"{picture.width}x{picture.height} {picture.format.name if picture.format else 'yuv420p'}"
