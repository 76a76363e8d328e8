"""Which rows of the catalog make a sample of several views. Saved runs resume into these draws."""

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.catalog import Catalog
from framepipe.catalog.source import span_of
from framepipe.config.views import Views
from framepipe.errors import ConfigError
from framepipe.schedule.hashing import mix

_VIEWS, _COUNT = -7, -8  # these follow mixture.py's keys


class ViewSamples:
    """A sample for each frame of the sequences that are long enough. That frame is its first view."""

    def __init__(self, views: Views, catalog: Catalog) -> None:
        self._views, self._first_row = views, catalog.sequence_first
        lengths = np.diff(self._first_row)
        short = lengths < views.most
        if short.all():
            raise ConfigError(
                f"views takes {views.most} frames, but the longest sequence has {lengths.max()}.",
                "Lower views.count.",
            )
        self.first = np.append([0], (lengths * ~short).cumsum())
        """Sequence `i` holds samples `first[i]` up to `first[i + 1]`."""

    def __len__(self) -> int:
        return int(self.first[-1])

    def rows(self, samples: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Each sample's first view, `[n,1]`, which is no padding."""
        sequence = span_of(self.first, samples)
        rows = samples + self._first_row[sequence] - self.first[sequence]
        return rows[:, None], np.full((len(samples), 1), False)

    def draw(
        self, samples: NDArray[np.int64], positions: NDArray[np.int64], seed: int, epoch: int
    ) -> NDArray[np.int64]:
        """`[n,most]` different rows, from a stretch that lies anywhere around the first."""
        sequence, most = span_of(self.first, samples), self._views.most
        own, length = samples - self.first[sequence], np.diff(self.first)[sequence]
        stretch = length if self._views.within is None else np.minimum(length, self._views.within + 1)
        numbers = mix(seed, epoch, _VIEWS, np.arange(most)[:, None], positions) >> np.uint64(1)
        draws = numbers.astype(np.int64)
        earliest, latest = np.maximum(own - stretch + 1, 0), np.minimum(own, length - stretch)
        start = earliest + draws[0] % (latest - earliest + 1)
        chosen = np.empty((len(samples), most), np.int64)
        chosen[:, 0] = own - start
        for view in range(1, most):
            # The n-th free frame lies past each taken one that has at most n free frames before it.
            free = draws[view] % (stretch - view)
            free_before = np.sort(chosen[:, :view]) - np.arange(view)
            chosen[:, view] = free + (free_before <= free[:, None]).sum(1)
        rows: NDArray[np.int64] = chosen + (self._first_row[sequence] + start)[:, None]
        return rows


def view_counts(views: Views, seed: int, epoch: int, positions: NDArray[np.int64]) -> NDArray[np.int64]:
    """The number of views of the steps that start at these positions."""
    choices = np.uint64(views.most - views.fewest + 1)
    return views.fewest + (mix(seed, epoch, _COUNT, positions) % choices).astype(np.int64)
