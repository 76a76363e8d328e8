"""Samples of a plan, and what the catalog says of them."""

from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.catalog import Catalog
from framepipe.loader.frames import BatchFrames, Frames
from framepipe.schedule.plan import Plan
from framepipe.schedule.schedule import Schedule


@dataclass(eq=False, slots=True)
class Samples:
    index: NDArray[np.int64]
    positions: NDArray[np.int64]
    repeated: NDArray[np.bool_]
    rows: NDArray[np.int64]
    """`[B,T]` rows of the catalog."""
    padded: NDArray[np.bool_]
    timestamps: NDArray[np.float64]
    files: list[Any]
    sequences: list[str]
    frames: BatchFrames = field(default_factory=dict)
    """By stream, a frame for each of `rows`."""

    @classmethod
    def look_up(
        cls, catalog: Catalog, schedule: Schedule, plan: Plan, part: slice, windowed: bool
    ) -> "Samples":
        """Best asked for many batches at once: most of its time is the same for any number."""
        index = plan.samples[part].astype(np.int64)
        rows, padded = schedule.rows_in(plan, part)
        files: list[Any] = catalog.sources["img"].names(catalog.frames["img"][rows.ravel()])
        if windowed:
            files = [files[at : at + rows.shape[1]] for at in range(0, len(files), rows.shape[1])]
        times = catalog.timestamps[rows if windowed else rows[:, 0]]
        sequences = [catalog.sequence_names[i] for i in catalog.sequences(rows[:, 0]).tolist()]
        return cls(index, plan.positions[part], plan.repeated[part], rows, padded, times, files, sequences)

    def cut(self, part: slice, frames: BatchFrames) -> "Samples":
        return Samples(
            self.index[part],
            self.positions[part],
            self.repeated[part],
            self.rows[part],
            self.padded[part],
            self.timestamps[part],
            self.files[part],
            self.sequences[part],
            frames,
        )

    def first_views(self, count: int) -> "Samples":
        length = self.rows.shape[1]
        return replace(
            self,
            rows=self.rows[:, :count],
            padded=self.padded[:, :count],
            timestamps=self.timestamps[:, :count],
            files=[files[:count] for files in self.files],
            frames={
                name: (
                    frames,
                    [at for first in range(0, len(places), length) for at in places[first : first + count]],
                )
                for name, (frames, places) in self.frames.items()
            },
        )

    def select(self, chosen: list[int]) -> "Samples":
        length = self.rows.shape[1]
        uses = [sample * length + step for sample in chosen for step in range(length)]
        return Samples(
            self.index[chosen],
            self.positions[chosen],
            self.repeated[chosen],
            self.rows[chosen],
            self.padded[chosen],
            self.timestamps[chosen],
            [copy(self.files[sample]) for sample in chosen],
            [self.sequences[sample] for sample in chosen],
            {
                name: _selected(frames, [places[use] for use in uses])
                for name, (frames, places) in self.frames.items()
            },
        )


def _selected(frames: Frames, places: list[int]) -> tuple[Frames, range]:
    """In a table of their own, which outlives the loop that decoded them."""
    return Frames([frames.blocks[at] for at in places], [frames.rows[at] for at in places]), range(
        len(places)
    )
