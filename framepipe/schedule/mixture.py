"""An epoch's order over sets that are drawn by weight. Saved states point into it, so it may never change."""

import logging
from fractions import Fraction
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from framepipe.config.schema import Config
from framepipe.errors import ConfigError
from framepipe.schedule.hashing import mix
from framepipe.schedule.shuffle import POOL_RUNS, shuffle_in_runs

_SET, _TURNS = -5, -6  # these follow shuffle.py's keys

_log = logging.getLogger("framepipe")


class SetSamples(NamedTuple):
    samples: range
    """The numbers of the set's samples."""
    per_epoch: int
    """How many of them an epoch draws, over all ranks."""


class Mixture:
    """Each set gives every epoch the same number of samples, and carries on where the last epoch stopped.

    Set `i` holds samples `first[i]` up to `first[i + 1]`, and is shuffled in runs of `runs[i]`, if at all.
    """

    def __init__(self, config: Config, first: NDArray[np.int64], runs: list[int | None]) -> None:
        self._first, self._seed, self._shuffle = first, config.seed, config.shuffle
        self._runs = runs if config.shuffle else [None] * len(runs)
        self._names = [each.name for each in config.mix] or ["all"]
        self._sizes: list[int] = np.diff(first).tolist()
        if 0 in self._sizes:
            key = "views.count" if config.views else "window.length"
            raise ConfigError(
                f"Set {self._names[self._sizes.index(0)]} has no sequence that is long enough for a sample.",
                f"Lower {key}, or take the set out of mix.",
            )
        weights = [each.weight for each in config.mix if each.weight] or [*map(float, self._sizes)]
        self._quotas = _apportion(config.epoch_samples or first.item(-1), weights)
        for name in (name for name, quota in zip(self._names, self._quotas, strict=True) if not quota):
            _log.warning("Set %s gets no sample of an epoch. Raise its weight, or epoch_samples.", name)

    @property
    def sets(self) -> dict[str, SetSamples]:
        ranges = starmap(range, pairwise(self._first.tolist()))
        return dict(zip(self._names, map(SetSamples, ranges, self._quotas), strict=True))

    def sets_of(self, samples: NDArray[np.int64]) -> NDArray[np.int64]:
        return self._first.searchsorted(samples, "right") - 1

    def settings(self) -> dict[str, Any]:
        """What a saved position depends on."""
        return {"samples an epoch": list(zip(self._names, self._quotas, strict=True)), "runs": self._runs}

    def order(self, epoch: int) -> NDArray[np.int64]:
        """A set's samples are spread evenly, so that any stretch of the order has about the right shares.

        Each falls anywhere in its slot: strict turns would give some ranks the same set every time.
        """
        samples, times = [], []
        for number, quota in enumerate(self._quotas):
            slots = np.arange(quota)
            within = (mix(self._seed, epoch, _TURNS, number, slots) >> np.uint64(40)) * 2.0**-24
            times.append((slots + within) / max(quota, 1))
            samples.append(self._first[number] + self._drawn(number, epoch * quota, quota))
        order: NDArray[np.int64] = np.concatenate(samples)[np.concatenate(times).argsort(kind="stable")]
        return order

    def _drawn(self, number: int, start: int, count: int) -> NDArray[np.int64]:
        """A stretch of a set's endless order, which is one pass over all its samples after another."""
        size, run, seed = self._sizes[number], self._runs[number], int(mix(self._seed, _SET, number))
        first, skipped = divmod(start, size)
        if not self._shuffle or not count:
            return (skipped + np.arange(count)) % size
        passes = first + np.arange(-(-(skipped + count) // size))
        if run and size >= run * POOL_RUNS:
            orders = np.stack([shuffle_in_runs(size, run, seed, each) for each in passes.tolist()])
        else:
            orders = np.argsort(mix(seed, passes[:, None], np.arange(size)))
        return orders.ravel()[skipped : skipped + count]


def _apportion(total: int, weights: list[float]) -> list[int]:
    """Whole numbers that add up to `total`, each within one of its exact share."""
    whole = sum(map(Fraction, weights))
    shares = [total * Fraction(weight) / whole for weight in weights]
    quotas = [int(share) for share in shares]
    for number in sorted(range(len(shares)), key=lambda n: -(shares[n] % 1))[: total - sum(quotas)]:
        quotas[number] += 1
    return quotas
