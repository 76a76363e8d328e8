"""A source video's time, with the jumps of a transport stream's clock closed."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from framepipe import storage
from framepipe.catalog.video.cache import load_index
from framepipe.catalog.video.file import open_video
from framepipe.catalog.video.index import VideoIndex
from framepipe.write.containers import packets_of

_MAY_JUMP = ("mpegts", "mpeg")
LONGEST_GAP = 10.0
"""Seconds. A shorter gap is lost signal and stays, as in FFmpeg."""
_MUX_DELAY = 1.0
"""Seconds by which packets that lie side by side in a transport stream may differ."""


@dataclass(frozen=True, eq=False)
class Clock:
    """Jumps divide a video into parts, and each part has an offset that makes it follow the one before."""

    index: VideoIndex
    part_of: NDArray[np.int64]
    """By frame."""
    offsets: NDArray[np.float64]

    def shift(self, frames: NDArray[np.int64]) -> NDArray[np.float64]:
        """What to add to these frames' timestamps."""
        return self.offsets[self.part_of[frames]]

    def place(self, seconds: float, position: int) -> float:
        """The time of a packet of another track, at this byte of the file. NaN if it fits no part there."""
        if len(self.offsets) == 1:
            return seconds
        positions, frames = self._in_file_order
        frame = frames[max(int(positions.searchsorted(position)) - 1, 0)]
        part = self.part_of[frame]
        beside = self.index.timestamps[frame] + self.offsets[part]
        placed = seconds + self.offsets[part]
        if abs(placed - beside) > _MUX_DELAY:  # the tracks do not jump at the same byte
            near = seconds + self.offsets[max(part - 1, 0) : part + 2]
            placed = near[np.abs(near - beside).argmin()]
        return float(placed) if abs(placed - beside) <= LONGEST_GAP + _MUX_DELAY else np.nan

    @functools.cached_property
    def _in_file_order(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        positions = _positions(self.index)
        frames = np.argsort(positions, kind="stable")
        return positions[frames], frames


def clock_of(video: str, track: int | str | None) -> Clock:
    return _clock(video, track, storage.stat(video))


@functools.lru_cache(4)
def _clock(video: str, track: int | str | None, version: object) -> Clock:
    index = load_index(video, track)
    times = index.timestamps
    steps = np.diff(times)
    usual = float(np.median(steps[steps > 0])) if (steps > 0).any() else 1 / index.rate
    jumps = ((steps < 0) | (steps > max(LONGEST_GAP, 10 * usual))) & (index.container in _MAY_JUMP)
    if len(gaps := np.flatnonzero(jumps & (steps > 0))):
        jumps[gaps] = ~_sound_goes_on(video, index, gaps)
    offsets = np.cumsum([0, *(usual - steps[jumps])], dtype=np.float64)
    return Clock(index, np.cumsum([0, *jumps], dtype=np.int64), offsets)


def _positions(index: VideoIndex) -> NDArray[np.int64]:
    """The byte of the file at which each frame lies."""
    return np.asarray(np.maximum.accumulate(index.packets["position"])[index.packet_of])


def _sound_goes_on(video: str, index: VideoIndex, gaps: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Whether the time after each of these frames really passes, with only the picture standing still."""
    with open_video(video) as source:
        packets = packets_of(source, source.streams.audio)
        timed = ((each.pts * each.time_base, each.pos) for each in packets if each.pts and each.pos)
        sound = np.fromiter(timed, np.dtype((np.float64, 2)))
    positions = _positions(index)
    goes_on = np.zeros(len(gaps), np.bool_)
    for number, frame in enumerate(gaps[gaps + 1 < len(positions)]):
        first, end = index.timestamps[frame : frame + 2]
        between = sound[(sound[:, 1] >= positions[frame]) & (sound[:, 1] <= positions[frame + 1]), 0]
        goes_on[number] = (np.abs(between - (first + end) / 2) < (end - first) / 4).any()
    return goes_on
