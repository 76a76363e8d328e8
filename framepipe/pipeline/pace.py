"""How fast the consumer could go, and whether the host alone could keep up with it."""

import math
from collections.abc import Hashable

_MEMORY_S = 1.0  # how long an observation counts
_LEAD_S = 0.5  # how far ahead of the consumer to read
_HEADROOM = 0.6  # of the cores: the consumer needs some too, and the estimates wander
_WORTHWHILE = 0.25  # a smaller share would load every core and barely relieve the GPU


class Pace:
    """Estimates that only choose among bit-identical decoders and set the read-ahead, never a result."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._samples = self._seconds = 0.0
        self._host_cost: dict[Hashable, float] = {}

    @property
    def known(self) -> bool:
        return self._seconds > 0

    def consumed(self, samples: int, seconds: float) -> None:
        """The consumer spent this long on that many samples, not counting its wait for them."""
        # Samples fade too, so that one long pause (a checkpoint, a compilation) is soon forgotten.
        seconds = min(seconds, _MEMORY_S)
        kept = math.exp(-seconds / _MEMORY_S) * 0.95
        self._samples = self._samples * kept + samples
        self._seconds = self._seconds * kept + seconds

    def host_took(self, feed: Hashable, seconds_per_sample: float) -> None:
        """One host thread needed this long for one sample's frames of that feed."""
        before = self._host_cost.get(feed, seconds_per_sample)
        self._host_cost[feed] = before + 0.05 * (seconds_per_sample - before)

    def lead(self) -> int:
        """How many samples are worth having ready."""
        return int(self._samples / self._seconds * _LEAD_S) if self.known else 0

    def host_share(self) -> float:
        """The fraction of the frames that the host can decode and still stay ahead."""
        cores_needed = sum(list(self._host_cost.values())) * self._samples / self._seconds
        share = _HEADROOM * self._threads / cores_needed if cores_needed else 0.0
        return min(share, 1.0) if share >= _WORTHWHILE else 0.0
