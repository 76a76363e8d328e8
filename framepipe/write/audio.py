"""The source's sound, cut to the frames that were written."""

import warnings
from collections.abc import Generator, Iterator, Sequence
from fractions import Fraction

import av
from av.container import OutputContainer

from framepipe.catalog.video.file import Packet, open_video
from framepipe.write.timeline import Scene

Track = Generator[tuple[float, Packet], None, None]
"""Packets with their times, in order."""

_PLAYS_IN_MP4 = ("aac", "mp3", "mp3float", "ac3", "eac3", "alac")


def copy_audio(scenes: Sequence[Scene], container: OutputContainer) -> list[Track]:
    """Add every audio track of the source: as it is where the container takes it, else as AAC."""
    if len(scenes) > 1:
        if any(_has_audio(scene.video) for scene in scenes):
            warnings.warn(
                f"A video that joins {len(scenes)} sequences has no sound. To keep it, put {{sequence}} in"
                " the output's path; to go without, set audio: false",
                stacklevel=1,
            )
        return []
    tracks = []
    for scene in scenes:
        with open_video(scene.video) as source:
            for template in source.streams.audio:
                if template.codec_context is None:
                    warnings.warn(f"An audio track of {scene.video!r} is in an unknown format.", stacklevel=1)
                    continue
                stream = _add_copy(container, template)
                copied = stream is not None
                stream = stream or _add_aac(container, template)
                stream.metadata.update(
                    {k: v for k, v in template.metadata.items() if k in ("language", "title")}
                )
                tracks.append((_copied if copied else _encoded)(scene, template.index, stream))
    return tracks


def _has_audio(video: str) -> bool:
    with open_video(video) as source:
        return bool(source.streams.audio)


def _add_copy(container: OutputContainer, template: av.AudioStream) -> av.AudioStream | None:
    context = template.codec_context
    if container.format.name != "matroska" and context.name not in _PLAYS_IN_MP4:
        return None
    if container.format.name == "matroska" and context.name == "aac" and not context.extradata:
        return None  # from a transport stream, which states its format in each packet
    try:
        return container.add_stream_from_template(template)
    except ValueError:
        return None


def _add_aac(container: OutputContainer, template: av.AudioStream) -> av.AudioStream:
    channels = template.codec_context.channels
    stream = container.add_stream("aac", rate=48000, layout={1: "mono", 6: "5.1"}.get(channels, "stereo"))
    stream.codec_context.bit_rate = 96000 * min(channels, 4)
    return stream


def _packets(scene: Scene, index: int) -> Iterator[Packet]:
    """The packets that sound during the scene, with the scene's start as time 0."""
    with open_video(scene.video) as source:
        last = None
        for packet in source.demux(source.streams[index]):
            if not packet.size or packet.pts is None or (last is not None and packet.pts <= last):
                continue
            last = packet.pts
            packet.pts = packet.dts = packet.pts - round(scene.start / packet.time_base)
            if packet.pts * packet.time_base >= scene.seconds:
                return
            # One packet early, since a decoder needs it to make the next.
            if packet.pts + 2 * (packet.duration or 0) > 0 or packet.pts == 0:
                yield packet


def _copied(scene: Scene, index: int, stream: av.AudioStream) -> Track:
    for packet in _packets(scene, index):
        assert packet.pts is not None
        packet.stream = stream
        yield float(packet.pts * packet.time_base), packet


def _encoded(scene: Scene, index: int, stream: av.AudioStream) -> Track:
    for frame in _frames(scene, index):
        for packet in stream.encode(frame):
            yield float((packet.pts or 0) * packet.time_base), packet


def _frames(scene: Scene, index: int) -> Iterator[av.AudioFrame | None]:
    for packet in _packets(scene, index):
        for frame in packet.decode():
            assert isinstance(frame, av.AudioFrame)
            if frame.pts is not None:
                frame.pts = round(frame.pts * packet.time_base * frame.sample_rate)
            frame.time_base = Fraction(1, frame.sample_rate)
            yield frame
    yield None
