"""H.264, HEVC and FFV1: segments that each start at a keyframe, joined without encoding them again."""

import heapq
import math
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from functools import cache, partial
from itertools import groupby
from typing import Literal

import av
import numpy as np
import torch
from av.container import OutputContainer
from av.stream import Disposition

from framepipe.batch import Batch
from framepipe.catalog.depth_notes import RELATIVE_TAG, UNIT_KEY
from framepipe.catalog.video.file import Packet, open_video
from framepipe.config.output import Output, Preset
from framepipe.config.schema import Config
from framepipe.device.host import usable_cores
from framepipe.errors import ConfigError, DecodeError, DeviceError, OutputError, printable
from framepipe.process.depth import is_relative
from framepipe.write.atomic import DISK_FULL
from framepipe.write.budget import Share, share
from framepipe.write.containers import open_output
from framepipe.write.depth_codes import pack_with_tag
from framepipe.write.display import Display
from framepipe.write.encoders import add_encoder, ffv1, is_hevc, is_lossless, on_cpu, on_nvenc, picture_of
from framepipe.write.film import Film, check_sound_file, plan_film
from framepipe.write.format import AddFrame, Joinable
from framepipe.write.names import first_files, sequences_of
from framepipe.write.packing import (
    Packed,
    PackedSample,
    frames_of,
    is_measurement,
    pack_codes,
    pack_picture,
    pack_yuv420,
)
from framepipe.write.settings import CAN_ROTATE, ENCODER_TAG, Settings, SettingsBySequence
from framepipe.write.stereo_tag import stereo_mode
from framepipe.write.timeline import Timeline
from framepipe.write.tracks import Timed
from framepipe.write.trial import TRIAL_SIZE, why_it_fails

_FAULTS = (av.FFmpegError, ValueError, DecodeError)
_one_trial_at_a_time = threading.Lock()


class Video(Joinable):
    """A segment is a Matroska file whose timestamps count frames; joining sets the real ones."""

    def __init__(
        self, output: Output, field: str, config: Config | None = None, *, on_trial: bool = False
    ) -> None:
        super().__init__(output, field, config)
        self._on_trial = on_trial
        self._settings = SettingsBySequence(output, field, config, self._warn)
        self._films: dict[tuple[str, str, float], Film] = {}
        self._segment_frames: int | None = None
        self._gpu: int | None = None
        self._relative_tag: str | None = None
        self._told: set[str] = set()
        if isinstance(output.audio, str):
            check_sound_file(output.audio)
        self._require_nvenc_if(output.encoder)

    def begin(self, first: str, sequence: str, segment_frames: int, finished: Sequence[str]) -> None:
        self._segment_frames = segment_frames
        if finished:
            self._settings.match(first, sequence, finished[0])
        self._require_nvenc_if(self._settings.of(first, sequence).encoder)

    def at_once(self, frame_bytes: int) -> int:
        return self._share(frame_bytes).at_once

    def check(self, timeline: Timeline) -> None:
        stereo_mode(self.output, self.config)
        self._film(timeline)

    def pack(self, batch: Batch) -> Packed:
        frames = frames_of(batch, self.field, (1, 3), "a video")
        output, self._gpu = self.output, frames.device.index
        rows = list(map(self._settings.of, first_files(batch), sequences_of(batch)))
        if output.units_per_meter or is_measurement(frames):
            if output.suffix != ".mkv" or output.codec not in (None, "ffv1") or frames.shape[1] != 1:
                raise ConfigError(
                    f"{self.field!r} holds measurements, which '{output.path}' cannot keep.",
                    "Write one channel to .mkv as ffv1; or, to watch it, write the result of colorize.",
                )
            if output.bits == 10 or output.encoder == "nvenc":
                raise ConfigError(
                    f"{self.field!r} holds measurements, which take 16 bits of ffv1.",
                    "Leave out bits and encoder.",
                )
            unit = output.units_per_meter
            if is_relative(batch, self.field):
                codes, self._relative_tag, checks = pack_with_tag(batch, self.field, frames, unit)
            else:
                codes, checks = pack_codes(frames, unit)
            return Packed((codes[:, 0],), checks)
        if output.bits == 10 and frames.dtype == torch.uint8 and rows[0].display.bits > 8:
            self._warn(
                f"{self.field!r} is uint8, so '{output.path}' has only 8 bits' worth of its source's"
                f" {rows[0].display.bits}."
                + " Set img.dtype: float16." * (batch.img.dtype == torch.uint8)
                + " Give stereo the option bits: 16" * (self.field == "stereo")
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
            count, kind = 0, ""

            def add(frame: PackedSample, number: int) -> None:
                nonlocal stream, count, kind
                picture = picture_of(frame.arrays[0], self.output)
                if stream is None:
                    stream, kind = self._start(container, picture, rate, frame), _kind(picture)
                if _kind(picture) != kind:
                    raise self._changed(kind, f"{_kind(picture)} at '{frame.file}'")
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
                if getattr(error, "errno", None) in DISK_FULL:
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
            begun = stack.enter_context(open_video(segments[0]))
            first = begun.streams.video[0]
            boxed = bool(self.output.stereo_tag) and self.output.suffix == ".mp4"
            container = stack.enter_context(open_output(path, self.output.suffix, unofficial=boxed))
            # Without `opaque`, PyAV would open an encoder, which replaces the stream's headers.
            stream = container.add_stream_from_template(first, opaque=True)
            stream.disposition = Disposition.default.value  # type: ignore[assignment]
            # Exact for the constant rate, fine enough for any other.
            ticks = timeline.rate.numerator
            stream.time_base = time_base = Fraction(1, ticks * math.ceil(60000 / ticks))
            if first.codec_context.name == "hevc" and self.output.suffix != ".mkv":
                stream.codec_context.codec_tag = "hvc1"  # the only tag that Apple's players take
            if relative := begun.metadata.get(RELATIVE_TAG.upper()):
                stream.metadata[RELATIVE_TAG] = relative
            elif self.output.units_per_meter:
                stream.metadata[UNIT_KEY] = f"{self.output.units_per_meter:.17g}"
            if (matrix := self._settings.of(timeline.first, timeline.sequence).display.matrix) and CAN_ROTATE:
                stream.set_display_matrix(matrix)
            # Probing decodes a frame of each segment, and only FFV1 has more than one pixel format.
            packets = partial(self._packets, segments, probe=first.codec_context.name == "ffv1")
            pictures = stack.enter_context(closing(self._retimed(packets, timeline, stream, time_base)))
            for _, packet in heapq.merge(
                pictures, *film.add_to(container, stack), key=lambda timed: timed[0]
            ):
                container.mux(packet)

    def _film(self, timeline: Timeline) -> Film:
        key = timeline.first, timeline.sequence, float(timeline.seconds[-1])
        if key not in self._films:
            config = self.config and self.config.of_sequence(timeline.sequence)
            try:
                self._films[key] = plan_film(self.output, timeline, config)
            except _FAULTS as error:
                self._films[key] = Film()
                self._warn(
                    f"'{self.output.path}' has only its pictures, since the rest is unreadable: {error}"
                )
        return self._films[key]

    def _start(
        self, container: OutputContainer, picture: av.VideoFrame, rate: Fraction, frame: PackedSample
    ) -> av.VideoStream:
        settings, mode = self._settings.of(frame.file, frame.sequence), stereo_mode(self.output, self.config)
        # QuickTime has no box for the layout. FFmpeg 9 cannot convert a file that states it in two places.
        in_frames, in_container = (mode, None) if self.output.suffix == ".mov" else (None, mode)
        lossless = is_lossless(picture)
        nvenc = not lossless and self._takes_nvenc(settings, picture.width, picture.height)
        rate = settings.version_1_rate or rate
        container.metadata["RATE"] = str(rate)
        if self._relative_tag:  # for `join`, which may run where no frame was seen
            container.metadata[RELATIVE_TAG.upper()] = self._relative_tag
        if not settings.version_1_rate:
            container.metadata[ENCODER_TAG] = "nvenc" if nvenc else "cpu"
        if lossless and (aspect := settings.display.pixel_aspect) != 1:
            self._warn(f"'{settings.source}' has a pixel aspect of {aspect}, which ffv1 does not keep here.")
        if lossless:
            encoder = ffv1(picture)
            if self.output.crf or self.output.preset:
                self._warn(f"'{self.output.path}' is lossless ffv1, so its crf and preset have no effect.")
        elif nvenc:
            encoder = on_nvenc(self.output, settings.display.colour, self._gpu)
        else:
            threads = self._share(frame.arrays[0].nbytes).threads
            encoder = on_cpu(self.output, settings.display.colour, picture, threads, in_frames)
        stream = add_encoder(container, encoder, picture, rate, settings.display.pixel_aspect)
        if in_container:
            stream.metadata["stereo_mode"] = in_container
        return stream

    def _require_nvenc_if(self, encoder: str | None) -> None:
        """Before any work, when the frames' size is not yet known."""
        if encoder == "nvenc":
            self._takes_nvenc(Settings(None, Display(), encoder), *TRIAL_SIZE)

    def _takes_nvenc(self, settings: Settings, width: int, height: int) -> bool:
        if settings.encoder == "cpu" or self._on_trial:
            return self._on_trial
        output = self.output
        if settings.encoder == "auto" and settings.display.colour.has_hdr_data:
            reason: str | None = "it would lose the source's mastering and light-level data"
        else:
            with _one_trial_at_a_time:
                reason = why_no_nvenc(is_hevc(output), output.bits, output.preset, width, height)
        if reason and settings.encoder == "nvenc":
            raise DeviceError(
                f"'{output.path}' needs NVENC, but {reason}.",
                "Set encoder: auto or cpu. A run that NVENC began can only be resumed with it.",
            )
        if reason:
            self._warn(f"'{output.path}' is encoded on the CPU and not by NVENC, since {reason}.")
        return not reason

    def _share(self, frame_bytes: int) -> Share:
        limit = self.config.memory_limit if self.config and self.config.memory_limit != "auto" else 0
        return share(
            frame_bytes, self._segment_frames, usable_cores(), hevc=is_hevc(self.output), limit=limit
        )

    def _warn(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            warnings.warn(printable(message), stacklevel=1)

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
                if found[0] != expected[0]:
                    raise self._changed(expected[0], found[0])
                if found != expected:
                    raise OutputError(
                        f"The parts of '{self.output.path}' have other colour tags or another encoder.",
                        "For clips that differ, put {sequence} in the output's path. If the run was resumed,",
                        "go on with the PyAV that began it, or start again with --overwrite.",
                    )
                for packet in container.demux(stream):
                    if packet.size and packet.pts is not None:
                        yield round(packet.pts * packet.time_base * rate), packet

    def _changed(self, before: str, after: str) -> OutputError:
        return OutputError(
            f"{self.field!r} changes from {before} to {after}, so it does not fit '{self.output.path}'.",
            "Add a resize transform, or put {sequence} in the output's path.",
        )


@cache
def why_no_nvenc(
    hevc: bool, bits: Literal[8, 10] | None, preset: Preset | None, width: int, height: int
) -> str | None:
    """The size counts: NVENC has a least and a greatest, which depend on the GPU and the codec."""
    output = Output.model_validate(
        {"path": "trial.mp4", "codec": "hevc" if hevc else "h264", "bits": bits, "preset": preset}
    )
    return why_it_fails(Video(output, "img", on_trial=True), width, height)


def _kind(picture: av.VideoFrame | av.VideoCodecContext) -> str:
    return f"{picture.width}x{picture.height} {picture.format.name if picture.format else 'yuv420p'}"
