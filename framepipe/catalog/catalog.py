"""The table of paired frames."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.source import Source

ABSENT = -1


@dataclass(frozen=True, eq=False)
class Catalog:
    """A row for each instant at which the streams are paired, sequence after sequence."""

    sources: dict[str, Source]
    """By stream name."""
    frames: dict[str, NDArray[np.int64]]
    """By stream name, each row's frame in that stream's source; `ABSENT` where flow is one short."""
    sequence_names: tuple[str, ...]
    sequence_first: NDArray[np.int64]
    """Sequence `i` holds rows `sequence_first[i]` up to `sequence_first[i + 1]`."""
    timestamps: NDArray[np.float64]
    intrinsics: NDArray[np.float32] | None = None
    """`[sequences,3,3]`, for the image after `upright` and `region`, before any transform."""
    poses: NDArray[np.float32] | None = None
    """`[rows,4,4]`; the identity where `pose_valid` is false."""
    pose_valid: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return int(self.sequence_first[-1])

    def sequences(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """The number of each row's sequence."""
        return np.searchsorted(self.sequence_first, rows, side="right") - 1
