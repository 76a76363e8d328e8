"""A source's sound and subtitle tracks, cut to the frames that were written."""

import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.stream import Stream
from numpy.typing import NDArray

from framepipe.catalog.video.file import Packet, stream_of
from framepipe.errors import DecodeError, printable
from framepipe.write.audio import Aac, aac_layout, channels
from framepipe.write.containers import open_output, packets_of
from framepipe.write.subtitles import CAN_CONVERT, TEXT_CODECS, PlainText
from framepipe.write.track_scan import TrackScan, sound_times, subtitle_times

Timed = Generator[tuple[float, Packet], None, None]
"""Packets, each with the time by which it should be in the file."""

_PLAYS_IN_MP4 = ("aac", "mp3", "ac3", "eac3", "alac", "mov_text")
_NOTICEABLE = 0.25
"""Seconds of sound. Less than this overlaps wherever two recordings are joined."""


class Converter(Protocol):
    """Adds a stream to a container, and makes its packets from the source's."""

    @property
    def stream(self) -> Stream: ...
    def convert(self, packet: Packet) -> Iterator[Packet]: ...
    def flush(self) -> Iterator[Packet]: ...


MakeConverter = Callable[[OutputContainer, Any], Converter]


class Copy:
    def __init__(self, container: OutputContainer, template: Any) -> None:
        self.stream = container.add_stream_from_template(template)

    def convert(self, packet: Packet) -> Iterator[Packet]:
        packet.stream = self.stream
        yield packet

    def flush(self) -> Iterator[Packet]:
        return iter(())


@dataclass(frozen=True, eq=False)
class Track:
    index: int
    times: NDArray[np.float64]
    """When each of its packets is due in the written video; NaN for those that are left out."""
    seconds: float
    """The length of that video."""
    converter: MakeConverter
    fallback: MakeConverter | None = None
    """What to try if the container refuses a packet after all."""


def plan_track(stream: Stream, found: TrackScan, seconds: float, suffix: str, path: str) -> Track | None:
    """How this track of `path` gets into the container, if it does. Warns of all that is lost."""

    def warn(fault: str) -> None:
        language = f" ({stream.language})" if stream.language not in (None, "und") else ""
        message = f"{stream.type.title()} track {stream.index}{language} of '{path}' {fault}"
        warnings.warn(printable(message), stacklevel=1)

    if stream.codec_context is None:
        warn("is left out: it is in a format that this PyAV does not know.")
        return None
    plan = _plan_sound if stream.type == "audio" else _plan_subtitles
    return plan(stream, found, seconds, suffix, warn)


def _plan_sound(
    stream: Stream, found: TrackScan, seconds: float, suffix: str, warn: Callable[[str], None]
) -> Track | None:
    times, overlap = sound_times(found, seconds)
    if np.isnan(times).all():
        return None
    if overlap > _NOTICEABLE:
        warn(f"loses {overlap:.1f} s where its clock goes back and the picture's does not.")
    encode = None
    if found.formats:  # if nothing decodes, the fault may be the decoder's
        if damaged := int(np.isfinite(times[found.damaged]).sum()):
            warn(f"has {damaged} damaged packet{'s' * (damaged > 1)}, which will be silent.")
        times[found.damaged] = np.nan
        layout = aac_layout(layout for layout, _ in found.formats)
        encode = partial(Aac, layout=layout)
    codec = _codec_of(stream)
    if len(found.formats) <= 1 and _copies(stream, found.samples, suffix):
        return Track(stream.index, times, seconds, Copy, encode)
    if not (encode and _works(encode, stream, found.samples, suffix)):
        warn(f"is left out: {suffix} does not take this {codec}, and it cannot be converted.")
        return None
    if len(found.formats) > 1:
        formats = " to ".join(f"{layout} at {rate} Hz" for layout, rate in list(found.formats)[:2])
        warn(f"changes from {formats}, so it is encoded again, as {layout} AAC.")
    elif codec != "aac":
        warn(
            f"is encoded as AAC, since {suffix} does not take this {codec}.{_try_mkv(stream, found, suffix)}"
        )
    if (most := max(channels(layout) for layout, _ in found.formats)) > channels(layout):
        warn(f"is mixed down from {most} channels to {layout}.")
    return Track(stream.index, times, seconds, encode)


def _plan_subtitles(
    stream: Stream, found: TrackScan, seconds: float, suffix: str, warn: Callable[[str], None]
) -> Track | None:
    times, codec = subtitle_times(found, seconds), _codec_of(stream)
    if np.isnan(times).all():
        return None
    if _copies(stream, [], suffix):
        return Track(stream.index, times, seconds, Copy)
    if codec in TEXT_CODECS and CAN_CONVERT:
        warn(f"becomes plain text, without styles, since {suffix} does not take {codec}.")
        return Track(stream.index, times, seconds, PlainText)
    advice = " A newer PyAV converts it." if codec in TEXT_CODECS else _try_mkv(stream, found, suffix)
    warn(f"is left out, since {suffix} does not take {codec}.{advice}")
    return None


def _try_mkv(stream: Stream, found: TrackScan, suffix: str) -> str:
    return " To keep it as it is, write .mkv" * (suffix != ".mkv" and _copies(stream, found.samples, ".mkv"))


def _codec_of(stream: Stream) -> str:
    return stream.codec_context.codec.canonical_name if stream.codec_context else "unknown"


def _copies(stream: Stream, samples: list[Packet], suffix: str) -> bool:
    plays = suffix == ".mkv" or _codec_of(stream) in _PLAYS_IN_MP4
    return plays and _works(Copy, stream, samples, suffix)


def _works(make: MakeConverter, template: Stream, samples: list[Packet], suffix: str) -> bool:
    """By trying: a muxer may refuse a format only in its header, or at its first packet."""
    try:
        with open_output(None, suffix) as container:
            converter = make(container, template)
            container.start_encoding()
            for number, sample in enumerate(samples):
                packet = av.Packet(bytes(sample))
                packet.time_base, packet.duration = sample.time_base, sample.duration
                packet.pts = packet.dts = number * (sample.duration or 1)
                container.mux(list(converter.convert(packet)))
            container.mux(list(converter.flush()))
    except (av.FFmpegError, ValueError):
        return False
    return True


def add_tracks(container: OutputContainer, source: InputContainer, tracks: Sequence[Track]) -> Timed:
    """Add the streams now, and give their packets from one pass over the source."""
    converters = {}
    for track in tracks:
        template = source.streams[track.index]
        converters[track.index] = converter = track.converter(container, template)
        converter.stream.disposition = template.disposition.value  # type: ignore[assignment]
        tags = {
            "language": template.language,
            "title": template.metadata.get("title") or template.metadata.get("name"),
        }
        converter.stream.metadata.update({key: tag for key, tag in tags.items() if tag})
    # MP4 refuses two packets at one time. Matroska must take them, since it counts in milliseconds.
    return _packets(source, tracks, converters, least_step=int(container.format.name != "matroska"))


def _packets(
    source: InputContainer, tracks: Sequence[Track], converters: dict[int, Converter], least_step: int
) -> Timed:
    due = {track.index: iter(track.times) for track in tracks}
    left = sum(int(np.isfinite(track.times).sum()) for track in tracks)
    last: dict[int, int] = {}
    now = 0.0
    for packet in packets_of(source, (source.streams[index] for index in due)):
        index = stream_of(packet).index
        if np.isnan(time := next(due[index], np.nan)):
            continue
        ticks = round(time / float(packet.time_base))
        if stream_of(packet).type == "audio":
            now = time
        else:
            end = min(ticks + (packet.duration or 0), round(tracks[0].seconds / float(packet.time_base)))
            ticks = max(ticks, 0)
            packet.duration = max(end - ticks, 0)
        step = least_step if isinstance(converters[index], Copy) else 0
        packet.pts = packet.dts = last[index] = max(ticks, last[index] + step) if index in last else ticks
        # A subtitle goes with the sound beside it: it may lie in the file long before its time.
        yield from ((now, each) for each in converters[index].convert(packet))
        if not (left := left - 1):
            break
    if left:
        raise DecodeError(f"{source.name.removeprefix('file:')} has changed since the run began.")
    for converter in converters.values():
        yield from ((now, each) for each in converter.flush())
