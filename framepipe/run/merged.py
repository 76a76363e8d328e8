"""The frames of a run with `merge_windows`: which windows they need, and the processors before the merge."""

from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np
import torch
from numpy.typing import NDArray

from framepipe.batch import Batch
from framepipe.loader.pipeline import Pipeline
from framepipe.process.chain import Steps
from framepipe.process.fields import mask_name, value_of
from framepipe.process.merge import (
    Merger,
    MergeWindows,
    fields_of,
    frames_of_window,
    made_fields,
    some_frames,
)
from framepipe.run.record import Journal, Record
from framepipe.run.samples import calibration_samples


class MergedFrames:
    """Stands in for the pipeline: sample `n` is the catalog's row `n`."""

    def __init__(
        self, pipeline: Pipeline, options: MergeWindows, chain: Steps, record: Record | None
    ) -> None:
        assert pipeline.config.window is not None
        self._pipeline, self._options, self._chain, self._record = pipeline, options, chain, record
        self._length, stride = pipeline.config.window.length, pipeline.config.window.stride
        firsts = pipeline.catalog.sequence_first
        self._starts = pipeline.sampler.rows(np.arange(pipeline.sampler.samples))[0][:, 0].copy()
        sequences = pipeline.catalog.sequences(self._starts)
        self._is_first, ends = self._starts == firsts[sequences], firsts[sequences + 1]
        self._stops = np.minimum(self._starts + self._length, ends)
        self._whole_until = np.where(self._stops == ends, ends, self._starts + stride)
        # Padding gives a sequence last windows that hold no new frame.
        self._adds_frames = np.diff(self._stops, prepend=0) > 0
        spread = calibration_samples(len(self._starts) - 1)
        chain.calibrate(lambda: (pipeline.fetch([window]) for window in spread))

    def fetch(self, indices: list[int]) -> Batch:
        [batch] = self.batches(indices)
        return batch

    def batches(self, indices: Iterable[int]) -> Iterator[Batch]:
        """For each window, the frames that it completes: from the first of these to the last."""
        wanted = np.fromiter(indices, np.int64)
        known, journal = (self._record.fits(), Journal(self._record)) if self._record else ({}, None)
        merger, last = Merger(self._options, self._length), -1
        with closing(self._pipeline.batches(self._windows_for(wanted, known))) as loop:  # type: ignore[type-var]
            for windows in loop:
                before = fields_of(windows)
                made = made_fields(self._chain(windows), before)
                _add_channel_axes(windows, made, self._options.field)
                for row, window in enumerate(windows.index.tolist()):
                    if window != last + 1 or self._is_first[window]:
                        merger.restart()
                    start, until, last = int(self._starts[window]), int(self._whole_until[window]), window
                    frames = frames_of_window(windows, row, int(self._stops[window]) - start)
                    frames.index, frames.padded = torch.arange(start, start + len(frames.img)), None
                    fit = merger.add(frames, made, until - start, known.get(window))
                    if len(own := wanted[wanted.searchsorted(start) : wanted.searchsorted(until)] - start):
                        yield some_frames(frames, int(own[0]), int(own[-1]) + 1)
                    if journal and window not in known and self._options.align != "none":
                        with closing(journal):
                            journal.fitted(window, fit)

    def _windows_for(self, wanted: NDArray[np.int64], known: Iterable[int]) -> NDArray[np.int64]:
        """Those that hold these frames, and before each as many as lead back to a known fit."""
        needed = (wanted.searchsorted(self._starts) < wanted.searchsorted(self._stops)) & self._adds_frames
        if self._options.align != "none":
            has_fit = self._is_first.copy()
            has_fit[list(known)] = True
            for window in range(len(needed) - 1, 0, -1):
                needed[window - 1] |= needed[window] and not has_fit[window]
        return np.flatnonzero(needed)


def _add_channel_axes(windows: Batch, made: list[str], aligned: str) -> None:
    """Many models give depth and its validity as `[B,T,H,W]`."""
    for field in made:
        if field == aligned or value_of(windows, mask_name(field)) is not None:
            for name in (field, mask_name(field)):
                if (value := value_of(windows, name)) is not None and value.ndim == 4:
                    windows[name] = value[:, :, None]
