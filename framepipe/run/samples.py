"""What each sample is called, and the chunks in which the work is shared out and finished."""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from framepipe.config.output import merge_place, split_step
from framepipe.config.schema import Config
from framepipe.errors import ConfigError
from framepipe.loader.pipeline import Pipeline
from framepipe.process.chain import built_in_options, history_of
from framepipe.process.merge import MergeWindows
from framepipe.write.choose import is_joined

_LONGEST = 250
"""Encoders put a keyframe this often anyway, so cutting there costs nothing."""
_SHORTEST_SEGMENT = 48
_FEWEST_CHUNKS = 8
_CALIBRATION_SAMPLES = 8


def calibration_samples(last: int) -> NDArray[np.int64]:
    """Evenly spaced, from 0 to `last`."""
    return np.unique(np.linspace(0, last, _CALIBRATION_SAMPLES).round().astype(np.int64))


def _merge_options(config: Config) -> MergeWindows | None:
    """None if the pipeline has no `merge_windows`."""
    if (place := merge_place(config.process)) is None:
        return None
    options = MergeWindows(**built_in_options("merge_windows", split_step(config.process[place])[1]))
    window = config.window
    if window is None or not window.pad or window.dilation > 1 or window.stride > window.length:
        raise ConfigError(
            "merge_windows needs windows that leave no frame out.",
            "Give a stride within the length, and no dilation: window: {length: 32, stride: 22, pad: true}",
        )
    if window.stride == window.length and options.align != "none":
        raise ConfigError(
            f"Windows of {window.length} frames at a stride of {window.stride} share none to be aligned by.",
            "Lower window.stride, or set the align of merge_windows to none.",
        )
    others = {
        "on_error: skip": config.on_error == "skip",
        "mix": config.mix,
        "epoch_samples": config.epoch_samples,
    }
    others["a second merge_windows"] = merge_place(config.process[place + 1 :]) is not None
    if found := [name for name, value in others.items() if value]:
        raise ConfigError(
            f"merge_windows gives each frame once, so it cannot go with {found[0]}.", "Leave that out."
        )
    return options


class RunSamples:
    """A window goes by its first frame; with `merge_windows`, each frame is a sample.

    Nothing here depends on the batch size or the number of workers.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self.config = pipeline.config
        self._catalog = catalog = pipeline.catalog
        self._sampler, self.merge = pipeline.sampler, _merge_options(self.config)
        self._rows = np.arange(len(catalog)) if self.merge else self.sources()[:, 0].copy()
        self.count = len(self._rows)
        starts = np.unique(np.searchsorted(self._rows, catalog.sequence_first)).tolist()
        length = self._chunk_length()
        self.chunks = [chunk for first, end in pairwise(starts) for chunk in _cut(first, end, length)]
        """Ranges of samples, each within one sequence."""
        # A later frame's scale is known only once every window before it has been through the model.
        last = 0 if self.merge and self.merge.align != "none" else self.count - 1
        self.calibration = calibration_samples(last)
        """The few that processors measure first: the same on every process and at every resume."""
        self.history = history_of(self.config)
        """How many samples the processors must have seen before each."""

    def sources(self) -> NDArray[np.int64]:
        """For each sample, the catalog's rows that it is made from: if merged, those of its last window."""
        windows = self._sampler.rows(np.arange(self._sampler.samples))[0]
        return windows[windows[:, 0].searchsorted(self._rows, "right") - 1] if self.merge else windows

    def with_history(self, flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """These samples, and those that they depend on."""
        return self.with_dependants(flags[::-1])[::-1]

    def with_dependants(self, flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """These samples, and those that depend on them."""
        counts = np.pad(flags.cumsum(), (self.history + 1, 0))
        return np.asarray(counts[self.history + 1 :] > counts[: len(flags)])

    def files(self, samples: range) -> list[str]:
        return self._catalog.sources["img"].names(self._catalog.frames["img"][self._of(samples)])

    def sequences(self, samples: range) -> list[str]:
        return [
            self._catalog.sequence_names[each] for each in self._catalog.sequences(self._of(samples)).tolist()
        ]

    def timestamps(self, samples: range) -> NDArray[np.float64]:
        return self._catalog.timestamps[self._of(samples)]

    def _of(self, samples: range) -> NDArray[np.int64]:
        return self._rows[samples.start : samples.stop]

    def _chunk_length(self) -> int:
        outputs = self.config.output.values()
        if asked := [output.segment_frames for output in outputs if output.segment_frames]:
            return min(asked)
        joined = any(map(is_joined, outputs))
        return min(max(math.ceil(self.count / _FEWEST_CHUNKS), _SHORTEST_SEGMENT if joined else 1), _LONGEST)


def _cut(first: int, end: int, length: int) -> list[range]:
    return [range(start, min(start + length, end)) for start in range(first, end, length)]
