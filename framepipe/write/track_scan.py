"""One pass over a source's sound and subtitles: when each packet is due, and what is wrong with them."""

from array import array
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise

import av
import numpy as np
from av.container import InputContainer
from av.stream import Stream
from numpy.typing import NDArray

from framepipe.catalog.video.file import Packet, stream_of
from framepipe.write.clock import LONGEST_GAP, Clock
from framepipe.write.containers import packets_of

_BREAK = 0.1
"""Seconds by which a packet must miss the end of the one before, to be more than a rough timestamp."""
_LONGEST_STRAY = 1.0
"""Seconds. In a transport stream one timestamp serves several packets."""
_ROUNDING = 0.002
_WARM_UP = 1.0
"""Seconds before the cut at which decoding starts, since a packet may lean on those before it."""
_PAST_THE_END = 2000
"""Packets in a row that show a track to be past the end, and not merely stamped so."""
_SAMPLES = 8


@dataclass
class TrackScan:
    """One track. Times count from the start of the written video."""

    starts: "array[float]" = field(default_factory=lambda: array("d"))
    durations: "array[float]" = field(default_factory=lambda: array("d"))
    formats: dict[tuple[str, int], None] = field(default_factory=dict)
    """Each layout and rate that the sound has."""
    damaged: list[int] = field(default_factory=list)
    """The packets that do not decode."""
    samples: list[Packet] = field(default_factory=list)
    """The first few that do."""
    past_the_end: int = 0


def scan_tracks(
    source: InputContainer, streams: list[Stream], clock: Clock | None, start: float, seconds: float
) -> dict[int, TrackScan]:
    """By stream index. Sound is decoded over `seconds` from `start`."""
    scans = {stream.index: TrackScan() for stream in streams}
    sounds = [scans[stream.index] for stream in streams if stream.type == "audio"]
    position = 0
    for packet in packets_of(source, streams):
        found, tick = scans[stream_of(packet).index], float(packet.time_base)
        position = packet.pos or position
        time = np.nan if packet.pts is None else packet.pts * tick
        time = (clock.place(time, position) if clock else time) - start
        found.starts.append(time)
        found.durations.append((packet.duration or 0) * tick)
        found.past_the_end = found.past_the_end + 1 if time >= seconds else 0
        if found.past_the_end:
            if sounds and all(each.past_the_end > _PAST_THE_END for each in sounds):
                break
        elif stream_of(packet).type == "audio" and not time < -_WARM_UP:
            _decode(packet, found)
    return scans


def _decode(packet: Packet, found: TrackScan) -> None:
    with suppress(av.FFmpegError):
        for frame in packet.decode():
            assert isinstance(frame, av.AudioFrame)
            found.formats[frame.layout.name, frame.sample_rate] = None
        if len(found.samples) < _SAMPLES:
            found.samples.append(packet)
        return
    found.damaged.append(len(found.starts) - 1)


def sound_times(found: TrackScan, seconds: float) -> tuple[NDArray[np.float64], float]:
    """When each packet is played, or NaN if it is not; and the seconds lost where the track overlaps."""
    starts, durations = np.array(found.starts), np.array(found.durations)
    times = _mended(starts, durations)
    # One packet early, since a decoder needs it to make the next.
    inside = ((times + 2 * durations > 0) | (times >= 0)) & (times < seconds)
    latest = np.maximum.accumulate(np.where(inside, times, -np.inf))
    overlaps = inside & (times < latest - _ROUNDING)
    return np.where(inside & ~overlaps, latest, np.nan), float(durations[overlaps].sum())


def subtitle_times(found: TrackScan, seconds: float) -> NDArray[np.float64]:
    """As `sound_times`. A subtitle that is on screen at the cut has a time before 0."""
    starts = np.array(found.starts)
    inside = ((starts + np.array(found.durations) > 0) | (starts >= 0)) & (starts < seconds)
    return np.where(inside, starts, np.nan)


def _mended(starts: NDArray[np.float64], durations: NDArray[np.float64]) -> NDArray[np.float64]:
    """Packets with no time, and short runs whose time is out of order, follow on from their neighbours."""
    played = np.cumsum(durations) - durations
    lag = starts - played  # constant while the sound is unbroken
    if not len(timed := np.flatnonzero(np.isfinite(lag))):
        return played
    lag = lag[timed[np.maximum(np.searchsorted(timed, np.arange(len(lag)), side="right") - 1, 0)]]
    # A run at either end has only one neighbour to go by, so that is mended first.
    _put_back(lag, durations, ends=False)
    _put_back(lag, durations, ends=True)
    return np.asarray(lag + played)


def _put_back(lag: NDArray[np.float64], durations: NDArray[np.float64], *, ends: bool) -> None:
    runs = list(pairwise([0, *np.flatnonzero(np.abs(np.diff(lag)) > _BREAK) + 1, len(lag)]))
    for first, end in runs if ends and len(runs) > 1 else runs[1:-1]:
        if durations[first:end].sum() <= _LONGEST_STRAY:
            before = lag[first - 1] if first else lag[end]
            after = lag[end] if end < len(lag) else before
            # Real gaps leave a run's lag between its neighbours'.
            low = min(before, after) - (_BREAK if first else LONGEST_GAP)
            high = max(before, after) + (_BREAK if end < len(lag) else LONGEST_GAP)
            if not low <= lag[first] <= high:
                lag[first:end] = before
