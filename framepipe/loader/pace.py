"""How fast the consumer could go, and whether the host alone could keep up with it."""

import math
import time
from collections.abc import Hashable
from dataclasses import dataclass

_MEMORY_S = 1.0  # how long an observation of the consumer counts
_LONG_MEMORY_S = 10.0
_HEADROOM = 0.6  # of the cores: the consumer needs some too, and the estimates wander
_CROWDED = 0.5
# Each takes the GIL from the consumer, for up to a millisecond, and a model needs it to launch its kernels.
_MOST_FRAMES_A_SECOND = 100
_WORTHWHILE = 0.25  # a smaller share would load every core and barely relieve the GPU


@dataclass
class _Cost:
    """Seconds of one host thread for one sample."""

    elapsed: float = 0.0
    busy: float = 0.0
    frames: int = 1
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

    def host_took(self, feed: Hashable, elapsed: float, busy: float, frames: int = 1) -> None:
        """One sample's `frames` of that feed took a host thread this long, of which it ran for `busy`."""
        cost = self._host_cost.setdefault(feed, _Cost())
        cost.frames, cost.count, cost.when = frames, cost.count + 1, time.monotonic()
        if not self.rate:  # the first frames wait for threads and pinned memory, which later ones find ready
            elapsed = busy
        weight = max(1 / cost.count, 0.05)
        cost.elapsed += weight * (elapsed - cost.elapsed)
        cost.busy += weight * (busy - cost.busy)

    def host_lanes(self) -> int:
        """The threads that keep the host ahead. More would only queue for the GIL, beside the consumer."""
        cores_needed = self.rate * sum(cost.busy for cost in list(self._host_cost.values()))
        return min(math.ceil(cores_needed / _HEADROOM) + 1, self._threads)

    def host_share(self) -> float:
        """The fraction of the frames that the host can decode and still stay ahead, and out of the way."""
        costs = list(self._host_cost.values())
        if not (costs and self.rate):
            return float(bool(costs))
        busy, waited = sum(cost.busy for cost in costs), sum(cost.waited() for cost in costs)
        cores_needed = (busy + waited) * self.rate
        share = _MOST_FRAMES_A_SECOND / (self.rate * sum(cost.frames for cost in costs))
        if cores_needed > 1:
            # Where our threads queue the consumer's does too, which costs far more than the GPU's part.
            crowded = waited > _CROWDED * busy
            share = 0.0 if crowded else min(share, _HEADROOM * self._threads / cores_needed)
        return min(share, 1.0) if share >= _WORTHWHILE else 0.0
