"""Pairing two series of instants."""

import heapq

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.catalog import ABSENT


def closest_first(
    ours: NDArray[np.float64], theirs: NDArray[np.float64], tolerance_s: float
) -> NDArray[np.int64]:
    """For each of our instants, one of theirs or `ABSENT`: one to one, the closest pairs first."""
    both = np.concatenate([ours, theirs])
    line = np.argsort(both, kind="stable")[: int(np.isfinite(both).sum())]
    partner = np.full(len(ours), ABSENT, np.int64)

    # The closest pair that remains is always next to each other on the time line. Nearly all are closer
    # to each other than to what lies on either side, and those are settled at once.
    gaps = _gaps(both, line, len(ours), tolerance_s)
    spans = np.concatenate([[np.inf], _rounded(np.diff(both[line])), [np.inf]])
    settled = np.flatnonzero((gaps < spans[:-2]) & (gaps < spans[2:]))
    first, second = line[settled], line[settled + 1]
    partner[np.minimum(first, second)] = np.maximum(first, second) - len(ours)
    line = np.delete(line, np.concatenate([settled, settled + 1]))

    gaps = _gaps(both, line, len(ours), tolerance_s)
    heap = sorted((gap, n, n + 1) for n, gap in enumerate(gaps.tolist()) if gap != np.inf)
    who, free = line.tolist(), [True] * len(line)
    before, after = list(range(-1, len(line))), list(range(1, len(line) + 2))
    while heap:
        _, left, right = heapq.heappop(heap)
        if not (free[left] and free[right]):
            continue
        free[left] = free[right] = False
        partner[min(who[left], who[right])] = max(who[left], who[right]) - len(ours)
        left, right = before[left], after[right]
        after[left], before[right] = right, left
        if left >= 0 and right < len(line) and (who[left] < len(ours)) != (who[right] < len(ours)):
            gap = round(float(both[who[right]] - both[who[left]]), 6)
            if gap <= tolerance_s:
                heapq.heappush(heap, (gap, left, right))
    return partner


def _gaps(
    both: NDArray[np.float64], line: NDArray[np.int64], ours: int, tolerance_s: float
) -> NDArray[np.float64]:
    """The time from each instant on the line to the next; infinite where the two can't be a pair."""
    gaps, is_ours = _rounded(np.diff(both[line])), line < ours
    return np.where((is_ours[1:] != is_ours[:-1]) & (gaps <= tolerance_s), gaps, np.inf)


def _rounded(seconds: NDArray[np.float64]) -> NDArray[np.float64]:
    # A float64 holds today's Unix time to a quarter of a microsecond, so finer differences are noise.
    return np.round(seconds, 6)
