"""Which rows of the catalog make each sample."""

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.source import span_of
from framepipe.config.schema import Window
from framepipe.errors import ConfigError


class Windows:
    """Windows numbered straight through, sequence after sequence. Without `window`, a row each."""

    def __init__(self, window: Window | None, sequence_first: NDArray[np.int64]) -> None:
        self._windowed = window is not None
        self._stride = window.stride if window else 1
        self._offsets = np.arange(window.length) * window.dilation if window else np.zeros(1, np.int64)
        self._first_row = sequence_first
        lengths = np.diff(sequence_first)
        reach = 0 if window and window.pad else int(self._offsets[-1])
        counts = -(-np.maximum(lengths - reach, 0) // self._stride)
        self._first_window = np.concatenate(([0], np.cumsum(counts)))
        if reach and not len(self):
            raise ConfigError(
                f"window spans {reach + 1} frames, but the longest sequence has {lengths.max(initial=0)}.",
                "Lower window.length or window.dilation, or set window.pad: true",
            )

    def __len__(self) -> int:
        return int(self._first_window[-1])

    @property
    def first(self) -> NDArray[np.int64]:
        """Sequence `i` holds samples `first[i]` up to `first[i + 1]`."""
        return self._first_window

    def rows(self, samples: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Each sample's rows, `[n,T]`, and which of them only repeat their sequence's last row."""
        if not self._windowed:
            return samples[:, None], np.full((len(samples), 1), False)
        sequence = span_of(self._first_window, samples)
        start = self._first_row[sequence] + (samples - self._first_window[sequence]) * self._stride
        rows = start[:, None] + self._offsets
        last = self._first_row[sequence + 1][:, None] - 1
        return np.minimum(rows, last), rows > last
