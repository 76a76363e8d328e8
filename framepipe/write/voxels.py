"""Merging a cloud's points into one for each cube of a grid.

The sums are whole numbers, so the result does not depend on how the frames were shared out.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from framepipe.errors import OutputError

VERTEX = np.dtype([("xyz", "<f4", 3), ("rgb", "u1", 3)])
CELL = np.dtype([("key", "<i8"), ("sums", "<i8", 7)])
"""The sums are of the count, the place within the cube, and the colour."""

_AXIS_BITS = 21
_REACH = 1 << (_AXIS_BITS - 1)
_SHIFTS = np.array([2, 1, 0], np.int64) * _AXIS_BITS
_STEPS = 1 << 16
"""Of a place within its cube."""


class Voxels:
    """Holds at most about twice as many cells as the cloud has cubes, and the last that were added."""

    def __init__(self, size: float) -> None:
        self.size = size
        self._parts: list[NDArray[Any]] = [np.empty(0, CELL)]

    def add_vertices(self, vertices: NDArray[Any]) -> None:
        places = vertices["xyz"].astype(np.float64) / self.size
        if len(places) and (farthest := np.abs(places).max()) >= _REACH:
            raise OutputError(
                f"A point lies {farthest * self.size:.4g} from the origin, and voxels of {self.size:g} "
                f"reach {_REACH * self.size:.4g}.",
                "Give points a larger voxel, or leave the sky out with its option far.",
            )
        cubes, cells = np.floor(places), np.empty(len(places), CELL)
        cells["key"] = ((cubes.astype(np.int64) + _REACH) << _SHIFTS).sum(axis=1)
        sums = cells["sums"]
        sums[:, 0], sums[:, 1:4], sums[:, 4:] = 1, (places - cubes) * _STEPS, vertices["rgb"]
        self.add_cells(cells)

    def add_cells(self, cells: NDArray[Any]) -> None:
        self._parts.append(cells)
        if sum(map(len, self._parts)) > 2 * len(self._parts[0]):
            self.cells()

    def cells(self) -> NDArray[Any]:
        """One for each cube, in the order of their keys."""
        if len(self._parts) > 1:
            every, self._parts = np.concatenate(self._parts), []
            keys, cube = np.unique(every["key"], return_inverse=True)
            merged = np.empty(len(keys), CELL)
            merged["key"] = keys
            for column, values in enumerate(every["sums"].T):
                merged["sums"][:, column] = np.bincount(cube, values)  # exact up to 2 ** 53
            self._parts = [merged]
        return self._parts[0]

    def vertices(self) -> NDArray[Any]:
        """The mean place and colour of each cube's points."""
        cells = self.cells()
        means, vertices = cells["sums"][:, 1:] / cells["sums"][:, :1], np.empty(len(cells), VERTEX)
        cubes = (cells["key"][:, None] >> _SHIFTS) % (2 * _REACH) - _REACH
        vertices["xyz"] = (cubes + (means[:, :3] + 0.5) / _STEPS) * self.size
        vertices["rgb"] = means[:, 3:].round()
        return vertices
