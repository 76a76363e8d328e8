"""An epoch's order over all ranks. Saved states point into it, so it may never change."""

import numpy as np
from numpy.typing import NDArray

from framepipe.schedule.hashing import mix, permutation

RUN_FRAMES = 32
POOL_RUNS = 16

# Negative, so that no draw here shares its keys with one made for a position in the epoch.
_SAMPLES, _OFFSET, _RUNS, _WITHIN = -1, -2, -3, -4


def shuffle(count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    """Every sample once, in any order."""
    return permutation(count, seed, epoch, _SAMPLES)


def shuffle_in_runs(count: int, run: int, seed: int, epoch: int) -> NDArray[np.int64]:
    """Every sample once, with each `run * POOL_RUNS` positions drawn from `POOL_RUNS` runs of neighbours.

    A pool takes from its runs in turn. Ranks take from the order in turn too, so with 2, 4, 8 or 16
    of them each run goes to one rank, and the others need not decode it.
    """
    offset = int(mix(seed, epoch, _OFFSET)) % count  # so that runs end elsewhere in each epoch
    whole = count // run
    runs = permutation(whole, seed, epoch, _RUNS)[:, None] * run + np.arange(run)
    pooled = whole - whole % POOL_RUNS
    pools = _mixed(runs[:pooled], seed, epoch).reshape(-1, POOL_RUNS, run).transpose(0, 2, 1)
    rest = _mixed(np.concatenate((runs[pooled:].ravel(), np.arange(whole * run, count))), seed, epoch)
    order: NDArray[np.int64] = (np.concatenate((pools.ravel(), rest)) + offset) % count
    return order


def _mixed(samples: NDArray[np.int64], seed: int, epoch: int) -> NDArray[np.int64]:
    return np.take_along_axis(samples, np.argsort(mix(seed, epoch, _WITHIN, samples)), axis=-1)
