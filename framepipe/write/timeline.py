"""When each frame of a written video is shown, and where its sound comes from."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from framepipe.config.output import Output
from framepipe.config.schema import Config
from framepipe.write.clock import clock_of
from framepipe.write.names import source_video, split_frame

_DEFAULT_RATE = Fraction(30)


@dataclass(frozen=True, eq=False)
class Excerpt:
    """Frames that follow each other in one source video."""

    video: str
    start: float
    """When the first is shown in that video, by its `Clock`."""
    seconds: float


@dataclass(frozen=True, eq=False)
class Timeline:
    seconds: NDArray[np.float64]
    """When each frame is shown, from 0; and then when the last one ends."""
    rate: Fraction
    """Frames a second, on average."""
    excerpts: tuple[Excerpt, ...] = ()
    first: str = ""
    """The first frame's file."""
    sequence: str = ""
    """And its sequence."""


def make_timeline(
    output: Output,
    files: Sequence[str],
    sequences: Sequence[str],
    timestamps: NDArray[np.float64],
    config: Config | None = None,
) -> Timeline:
    """The source's timing, sequence after sequence; or a constant rate where it has none, or `fps` is set."""
    ends = np.cumsum([len(list(run)) for _, run in groupby(sequences)], dtype=np.int64)
    timestamps = timestamps + _shifts(files, sequences, config)
    steps = np.diff(timestamps, append=np.nan)
    steps[ends - 1] = np.nan
    timed = not (steps < 0).any() and (steps > 0).any()
    if output.fps:
        rate = _standard(output.fps, tolerance=2e-4)
    else:
        rate = _standard(1 / np.nanmean(steps), tolerance=5e-3) if timed else _DEFAULT_RATE
    if output.fps or not timed:
        steps[:] = np.nan
    seconds = np.concatenate([[0], np.cumsum(np.nan_to_num(steps, nan=float(1 / rate)))])
    excerpts = []
    if timed or len(files) == len(ends):
        for first, end in zip([0, *ends], ends, strict=False):
            if (video := source_video(files[first])) and np.isfinite(timestamps[first]):
                excerpts.append(Excerpt(video, timestamps[first], seconds[end] - seconds[first]))
    return Timeline(seconds, rate, tuple(excerpts), files[0], sequences[0])


def _shifts(files: Sequence[str], sequences: Sequence[str], config: Config | None) -> NDArray[np.float64]:
    """What closes the jumps of each file's clock."""
    shifts, first = np.zeros(len(files)), 0
    frames = ((sequence, *split_frame(file)) for sequence, file in zip(sequences, files, strict=True))
    for (sequence, _), run in groupby(frames, key=lambda frame: frame[:2]):
        numbers = [frame[2] for frame in run]
        if video := source_video(files[first]):
            track = config.of_sequence(sequence).img.track if config else None
            shifts[first : first + len(numbers)] = clock_of(video, track).shift(np.array(numbers))
        first += len(numbers)
    return shifts


def _standard(rate: float, *, tolerance: float) -> Fraction:
    """A whole or NTSC rate if one is this close: 29.97 means 30000/1001."""
    whole = Fraction(round(rate))
    closest = min(whole, whole * 1000 / 1001, key=lambda each: abs(each - rate))
    return closest if abs(closest - rate) <= tolerance * rate else Fraction(max(1, round(rate * 1000)), 1000)
