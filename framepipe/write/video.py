"""H.264, HEVC and FFV1: segments that each start at a keyframe, joined without encoding them again."""

import heapq
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from functools import partial
from typing import Any

import av
import numpy as np
import torch
from av.container import OutputContainer
from numpy.typing import NDArray

from framepipe.batch import Batch
from framepipe.catalog.video.file import Packet, find_track, open_video
from framepipe.errors import ConfigError, OutputError
from framepipe.write.audio import copy_audio
from framepipe.write.containers import open_output
from framepipe.write.format import AddFrame, Joinable
from framepipe.write.names import source_video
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

CRF, PRESET = 18, "veryfast"
_LEAST_HEVC = 16
_BT709 = {
    "colorspace": "bt709",
    "color_primaries": "bt709",
    "color_trc": "bt709",
    "color_range": "tv",
    "chroma_sample_location": "center",
}
_IN_SOURCE_COLOURS = ("img", "stereo")
_WIDE_PRIMARIES = {9: "bt2020", 11: "smpte431", 12: "smpte432"}
_HDR_TRANSFERS = {16: "smpte2084", 18: "arib-std-b67"}


class Video(Joinable):
    """A segment is a Matroska file whose timestamps count frames; joining sets the real ones."""

    def pack(self, batch: Batch) -> Packed:
        frames = frames_of(batch, self.field, (1, 3), "a video")
        output = self.output
        if output.units_per_meter or is_measurement(frames):
            if output.suffix != ".mkv" or output.codec not in (None, "ffv1") or frames.shape[1] != 1:
                raise ConfigError(
                    f"{self.field!r} holds measurements, which {output.path!r} cannot keep.",
                    "Write one channel to .mkv as ffv1; or, to watch it, write the result of colorize.",
                )
            codes, checks = pack_codes(frames, output.units_per_meter)
            return Packed((codes[:, 0],), checks)
        pixels, checks = pack_picture(frames)
        if output.codec != "ffv1":
            return Packed((pack_yuv420(pixels.expand(-1, 3, -1, -1)),), checks)
        if pixels.shape[1] == 1:
            return Packed((pixels[:, 0],), checks)
        red, green, blue = pixels.unbind(1)
        return Packed((torch.stack([blue, green, red, torch.full_like(red, 255)], dim=-1),), checks)

    @contextmanager
    def segment(self, path: str, rate: Fraction) -> Iterator[AddFrame]:
        rate = min(rate, Fraction(480))  # so that each frame has a millisecond of its own
        with open_output(path, ".mkv") as container:
            container.metadata["RATE"] = str(rate)
            stream: av.VideoStream | None = None
            count = 0

            def add(frame: Frame, number: int) -> None:
                nonlocal stream, count
                picture = self._picture(frame.arrays[0])
                stream = stream or self._add_stream(container, picture, rate, frame.file)
                if _kind(picture) != _kind(stream.codec_context):
                    raise self._changed(_kind(stream.codec_context), f"{_kind(picture)} at {frame.file!r}")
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
        with ExitStack() as stack:
            first = stack.enter_context(open_video(segments[0])).streams.video[0]
            container = stack.enter_context(open_output(path, self.output.suffix))
            # Without `opaque`, PyAV would open an encoder, which replaces the stream's headers.
            stream = container.add_stream_from_template(first, opaque=True)
            # Exact for the constant rate, fine enough for any other.
            ticks = timeline.rate.numerator
            stream.time_base = time_base = Fraction(1, ticks * math.ceil(60000 / ticks))
            if first.codec_context.name == "hevc" and self.output.suffix != ".mkv":
                stream.codec_context.codec_tag = "hvc1"  # the only tag that Apple's players take
            if self.output.units_per_meter:
                stream.metadata["units_per_meter"] = f"{self.output.units_per_meter:.17g}"
            # Probing decodes a frame of each segment, and only FFV1 has more than one pixel format.
            packets = partial(self._packets, segments, probe=first.codec_context.name == "ffv1")
            tracks = [self._retimed(packets, timeline, stream, time_base)]
            if not self.output.fps if self.output.audio is None else self.output.audio:
                tracks += copy_audio(timeline.scenes, container)
            for track in tracks:
                stack.enter_context(closing(track))
            for _, packet in heapq.merge(*tracks, key=lambda timed: timed[0]):
                container.mux(packet)

    def _picture(self, pixels: NDArray[Any]) -> av.VideoFrame:
        if pixels.dtype == np.int16:
            return av.VideoFrame.from_numpy_buffer(pixels.view(np.uint16), "gray16le")
        if self.output.codec != "ffv1":
            if len(pixels) % 6:  # before version 19, PyAV rounds a buffer's height down to a multiple of 4
                return av.VideoFrame.from_ndarray(pixels, "yuv420p")
            return av.VideoFrame.from_numpy_buffer(pixels, "yuv420p")
        return av.VideoFrame.from_numpy_buffer(pixels, "gray" if pixels.ndim == 2 else "bgra")

    def _add_stream(
        self, container: OutputContainer, picture: av.VideoFrame, rate: Fraction, file: str
    ) -> av.VideoStream:
        output = self.output
        if picture.format.name != "yuv420p":
            # Every frame a keyframe, so that it reads back in any order. Version 3 adds checksums and
            # threads, but cannot slice a tiny picture.
            sliced = min(picture.width, picture.height) >= 16
            encoder, options = "ffv1", {"g": "1", "color_range": "pc"}
            options |= {"level": "3", "slices": "16"} if sliced else {"level": "1"}
        else:
            encoder = "libx265" if output.codec == "hevc" else "libx264"
            options = {"crf": f"{output.crf or CRF:g}", "preset": output.preset or PRESET, **_BT709}
            if self.field in _IN_SOURCE_COLOURS:
                options |= _wide_colour_tags(file)
            if encoder == "libx265":
                if min(picture.width, picture.height) < _LEAST_HEVC:
                    raise OutputError(
                        f"{self.field!r} is {picture.width}x{picture.height}, too small for {output.path!r}.",
                        f"HEVC needs {_LEAST_HEVC} pixels each way. Add a pad transform, or set codec: h264",
                    )
                options["x265-params"] = "log-level=error:info=0:open-gop=0"
        if encoder not in av.codecs_available:
            raise OutputError(
                f"{output.path!r} needs the encoder {encoder}, which this build of PyAV lacks.",
                "Install PyAV's own wheel (pip install av), or choose another codec.",
            )
        stream = container.add_stream(encoder, rate=rate, options=options)
        assert isinstance(stream, av.VideoStream)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = picture.width, picture.height, picture.format.name
        context.thread_type = "AUTO"  # PyAV's default, slices, is slower and larger
        return stream

    def _retimed(
        self,
        packets: Callable[[], Iterator[tuple[int, Packet]]],
        timeline: Timeline,
        stream: av.VideoStream,
        time_base: Fraction,
    ) -> Generator[tuple[float, Packet], None, None]:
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
            f"{self.field!r} changes from {before} to {after}, so it does not fit {self.output.path!r}.",
            "Add a resize transform, or put {sequence} in the output's path.",
        )


def _wide_colour_tags(file: str) -> dict[str, str]:
    """Frames are delivered without tone or gamut mapping, so such a source's tags still hold."""
    if not (video := source_video(file)):
        return {}
    with open_video(video) as container:
        context = find_track(container, video, None).codec_context
        tags = {
            "color_primaries": _WIDE_PRIMARIES.get(context.color_primaries),
            "color_trc": _HDR_TRANSFERS.get(context.color_trc),
        }
    return {key: tag for key, tag in tags.items() if tag}


def _kind(picture: av.VideoFrame | av.VideoCodecContext) -> str:
    return f"{picture.width}x{picture.height} {picture.format.name if picture.format else 'yuv420p'}"
