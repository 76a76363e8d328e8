"""All of a film but its pictures: sound, subtitles, fonts, chapters and tags.

It is planned before the first frame, so that what will be lost is known then, and written at the join.
"""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.stream import Disposition, Stream

from framepipe import storage
from framepipe.catalog.video.file import open_video
from framepipe.config.output import Output
from framepipe.config.schema import Config
from framepipe.errors import ConfigError, DecodeError, printable
from framepipe.write.clock import Clock, clock_of
from framepipe.write.names import source_video
from framepipe.write.timeline import Timeline
from framepipe.write.track_scan import TrackScan, scan_tracks
from framepipe.write.tracks import Timed, Track, add_tracks, plan_track

_SOUND_FILES = "wav,w64,aiff,caf,flac,mp3,aac,ac3,eac3,dts,truehd"
_TAGS = ("title", "artist", "album", "show", "date", "genre", "comment", "description", "copyright")
"""Not the place or the device, nor what describes the source's encoding."""
_MATROSKA_CHAPTERS = bytes.fromhex("53ab841043a770")
"""Their entry in the table at the start of the file."""
_MISMATCH = 1.0
"""Seconds by which a sound file's length may differ from the video's without a warning."""


@dataclass
class Film:
    tracks: dict[str, list[Track]] = field(default_factory=dict)
    """By the file that they come from."""
    tags: dict[str, str] = field(default_factory=dict)
    chapters: list[Any] = field(default_factory=list)
    attachments: list[tuple[str, str, bytes]] = field(default_factory=list)
    """Name, media type and contents."""

    def add_to(self, container: OutputContainer, stack: ExitStack) -> list[Timed]:
        """Add the streams and headers now. The packets can be read until `stack` closes."""
        container.metadata.update(self.tags)
        if self.chapters:
            container.set_chapters(self.chapters)
        packets = [
            stack.enter_context(closing(add_tracks(container, stack.enter_context(_open(path)), tracks)))
            for path, tracks in self.tracks.items()
            if tracks
        ]
        for attachment in self.attachments:
            container.add_attachment(*attachment)
        return packets

    def fallbacks(self) -> Iterator[tuple["Film", str]]:
        """Ever less of it, with what each loses: a fault that planning missed must not cost the frames."""
        if self == Film():
            return
        sound = {
            path: [replace(track, converter=track.fallback) for track in tracks if track.fallback]
            for path, tracks in self.tracks.items()
        }
        if any(sound.values()):
            yield Film(sound), "has its sound encoded as AAC, and no subtitles, chapters or title"
        yield Film(), "has only its pictures"


def plan_film(output: Output, timeline: Timeline, config: Config | None) -> Film:
    """Warns of all that `output` cannot keep."""
    film, excerpts, seconds = Film(), timeline.excerpts, float(timeline.seconds[-1])
    own_sound = not output.fps if output.audio is None else output.audio is True
    skipped = None
    if len(excerpts) == 1 and excerpts[0].seconds == seconds:
        excerpt, clock = excerpts[0], clock_of(excerpts[0].video, config.img.track if config else None)
        skipped = excerpt.start - clock.index.timestamps[0]
        with _open(excerpt.video) as source:
            cut = _Cut(film, output, source, excerpt.video, clock, excerpt.start, seconds)
            cut.add_tags()
            if output.fps and output.audio is not True:
                cut.warn_of_lost_timing()
            else:
                cut.add_tracks(sound=own_sound, subtitles=True)
                cut.add_chapters()
                cut.add_attachments()
    elif lost := _lost_by_joining(timeline, own_sound):
        _warn(
            f"A video that joins {max(len(excerpts), 2)} sequences has no {lost}. To keep it, put"
            " {sequence} in the output's path" + "; to go without, set audio: false" * (lost == "sound")
        )
    elif own_sound and not excerpts and (video := source_video(timeline.first)):
        with _open(video) as source:
            if source.streams.audio:
                _warn(
                    f"'{output.path}' has no sound, since its frames do not follow the times of '{video}'."
                    " To go without, set audio: false"
                )
    if isinstance(output.audio, str):
        skipped = _skipped_frames(timeline, config) if skipped is None else skipped
        stops = bool(config and (config.stop or config.stop_s))
        _add_sound_file(film, output, output.audio, skipped, timeline, stops=stops)
    return film


def check_sound_file(path: str) -> None:
    try:
        with _open(path) as source:
            has_sound = bool(source.streams.audio)
    except DecodeError as error:
        fault = (
            "it is damaged, or no sound or video file" if storage.is_file(path) else "there is no such file"
        )
        raise ConfigError(
            f"audio is '{path}', but {fault}.", "Give true, false, or a file with sound."
        ) from error
    if not has_sound:
        raise ConfigError(f"audio is '{path}', which has no sound.", "Give another file, or audio: false")


def _add_sound_file(
    film: Film, output: Output, path: str, skipped: float, timeline: Timeline, *, stops: bool
) -> None:
    """Its start lines up with the source's first frame, whether or not that is written."""
    seconds = float(timeline.seconds[-1])
    with _open(path) as source:
        is_film = any(not each.disposition & Disposition.attached_pic for each in source.streams.video)
        clock = clock_of(path, None) if is_film else None
        # A sound file's start time is that of its first sample after the encoder's lead-in.
        origin = clock.index.timestamps[0] if clock else max(source.start_time or 0, 0) / av.time_base
        cut = _Cut(film, output, source, path, clock, origin + skipped, seconds)
        whole = is_film and not timeline.excerpts  # the frames were taken out of it
        cut.add_tracks(sound=True, subtitles=whole)
        if whole:
            cut.add_tags()
            cut.add_chapters()
            cut.add_attachments()
        source_duration = (source.duration or 0) / av.time_base
        length = max(source_duration - skipped, 0)
        rate = f" Its own frame rate is {clock.index.rate:.5g}." if clock else ""
    if source_duration and (seconds - length > _MISMATCH or (length - seconds > _MISMATCH and not stops)):
        _warn(
            f"'{path}' gives {length:.1f} s of sound for {seconds:.1f} s of video at"
            f" {float(timeline.rate):.5g} frames a second.{rate} If they should match, set the output's fps."
        )


@dataclass
class _Cut:
    """The stretch of one open file that goes into the film."""

    film: Film
    output: Output
    source: InputContainer
    path: str
    clock: Clock | None
    start: float
    seconds: float

    def add_tags(self) -> None:
        tags = {key.lower(): tag for key, tag in self.source.metadata.items()}
        self.film.tags = {key: tags[key] for key in _TAGS if tags.get(key)}

    def add_tracks(self, *, sound: bool, subtitles: bool) -> None:
        streams: list[Stream] = [*self.source.streams.audio] if sound else []
        streams += self.source.streams.subtitles if subtitles else ()
        known = [stream for stream in streams if stream.codec_context is not None]
        scans = scan_tracks(self.source, known, self.clock, self.start, self.seconds)
        tracks = self.film.tracks.setdefault(self.path, [])
        for stream in streams:
            found = scans.get(stream.index, TrackScan())
            if track := plan_track(stream, found, self.seconds, self.output.suffix, self.path):
                tracks.append(track)

    def add_chapters(self) -> None:
        if not hasattr(OutputContainer, "set_chapters"):
            if self._has_chapters():
                _warn(f"The chapters of '{self.path}' are left out. A newer PyAV keeps them.")
            return
        for chapter in self.source.chapters():
            tick = float(chapter["time_base"] or 0)
            edges = np.array([chapter["start"], chapter["end"]]) * tick - self.start
            first, end = (round(1000 * edge) for edge in edges.clip(0, self.seconds))
            if first < end:
                times = {"start": first, "end": end, "time_base": Fraction(1, 1000)}
                self.film.chapters.append({**chapter, **times, "id": len(self.film.chapters) + 1})

    def add_attachments(self) -> None:
        files: list[Any] = [each for each in self.source.streams if each.type == "attachment"]
        if files and self.output.suffix == ".mkv" and hasattr(OutputContainer, "add_attachment"):
            self.film.attachments = [
                (each.name or "", each.mimetype or "application/octet-stream", each.data) for each in files
            ]
        elif files:
            needed = "a newer PyAV" if self.output.suffix == ".mkv" else ".mkv"
            _warn(f"The files attached to '{self.path}', such as fonts, are left out. They need {needed}")
        if any(each.disposition & Disposition.attached_pic for each in self.source.streams.video):
            _warn(f"The cover art of '{self.path}' is left out.")

    def warn_of_lost_timing(self) -> None:
        if self.source.streams.subtitles or self._has_chapters():
            _warn(
                f"The subtitles and chapters of '{self.path}' are left out, since fps changes the timing."
                " To keep them and the sound all the same, set audio: true"
            )

    def _has_chapters(self) -> bool:
        if hasattr(self.source, "chapters"):
            return bool(self.source.chapters())
        with storage.open_file(self.path) as file:  # PyAV 15 does not show them
            in_matroska = _MATROSKA_CHAPTERS in file.read(1024)
        return in_matroska or any(
            each.metadata.get("handler_name") == "SubtitleHandler" for each in self.source.streams.data
        )


def _skipped_frames(timeline: Timeline, config: Config | None) -> float:
    """The seconds of a folder of frames that `start` passes over."""
    if not (config and config.start):
        return (config.start_s or 0.0) if config else 0.0
    if config.start < 0:
        raise ConfigError(
            f"start is {config.start}, so the frames cannot be lined up with the file that audio names.",
            "Count start from the beginning.",
        )
    return config.start / config.step / float(timeline.rate)


def _lost_by_joining(timeline: Timeline, sound: bool) -> str | None:
    lost = None
    for excerpt in timeline.excerpts:
        with _open(excerpt.video) as source:
            if sound and source.streams.audio:
                return "sound"
            lost = lost or ("subtitles" if source.streams.subtitles else None)
    return lost


def _open(path: str) -> InputContainer:
    return open_video(path, other_formats=_SOUND_FILES)


def _warn(message: str) -> None:
    warnings.warn(printable(message), stacklevel=1)
