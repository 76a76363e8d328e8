"""How fast the consumer could go, and whether the host alone could keep up with it."""

import math
import time
from collections.abc import Hashable
from dataclasses import dataclass

_MEMORY_S = 1.0  # how long an observation of the consumer counts
_LONG_MEMORY_S = 10.0
_HEADROOM = 0.6  # of the cores: the consumer needs some too, and the estimates wander
_CROWDED = 0.5
_WORTHWHILE = 0.25  # a smaller share would load every core and barely relieve the GPU


@dataclass
class _Cost:
    """Seconds of one host thread for one sample."""

    elapsed: float = 0.0
    busy: float = 0.0
    count: int = 0
    when: float = 0.0

    def waited(self) -> float:
        """For the GIL or a core. It fades, so that the host is tried again in time."""
        return max(self.elapsed - self.busy, 0) * math.exp((self.when - time.monotonic()) / _LONG_MEMORY_S)


class Pace:
    """Estimates that only choose among bit-identical decoders and set the read-ahead, never a result."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._samples = self._seconds = 0.0
        self._batches = 0
        self._host_cost: dict[Hashable, _Cost] = {}
        self.rate = 0.0
        """Samples a second; 0 until it is known.

        This is the best of late, not the mean. Busy host threads slow the consumer down, and
        a slower consumer would then seem to be one that the host can feed.
        """

    def consumed(self, samples: int, seconds: float) -> None:
        """The consumer spent this long on that many samples, not counting its wait for them."""
        # Samples fade too, so that one long pause (a checkpoint, a compilation) is soon forgotten.
        seconds = min(max(seconds, 1e-6), _MEMORY_S)
        self._batches += 1
        # A first batch says little: it pays for all that a model sets up.
        kept = math.exp(-seconds / _MEMORY_S) * 0.9 * (self._batches > 2)
        self._samples = self._samples * kept + samples
        self._seconds = self._seconds * kept + seconds
        recent = self._samples / self._seconds
        # A peak far above the present is from another kind of loop, such as an evaluation.
        self.rate = min(max(recent, self.rate * math.exp(-seconds / _LONG_MEMORY_S)), 8 * recent)

    def host_took(self, feed: Hashable, elapsed: float, busy: float) -> None:
        """One sample's frames of that feed took a host thread this long, of which it ran for `busy`."""
        cost = self._host_cost.setdefault(feed, _Cost())
        cost.count, cost.when = cost.count + 1, time.monotonic()
        weight = max(1 / cost.count, 0.05)
        cost.elapsed += weight * (elapsed - cost.elapsed)
        cost.busy += weight * (busy - cost.busy)

    def host_share(self) -> float:
        """The fraction of the frames that the host can decode and still stay ahead."""
        costs = list(self._host_cost.values())
        busy, waited = sum(cost.busy for cost in costs), sum(cost.waited() for cost in costs)
        cores_needed = (busy + waited) * self.rate
        if cores_needed <= 1:
            return float(bool(costs))
        # Where our threads queue the consumer's does too, which costs a model far more than the GPU's part.
        if waited > _CROWDED * busy:
            return 0.0
        share = _HEADROOM * self._threads / cores_needed
        return min(share, 1.0) if share >= _WORTHWHILE else 0.0
