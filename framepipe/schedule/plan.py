"""One process's part of one epoch."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from framepipe.schedule.ranks import Rank


@dataclass(frozen=True, eq=False)
class Plan:
    """The samples of one loop, in order, and where its batches end."""

    epoch: int
    samples: NDArray[np.int64]
    positions: NDArray[np.int64]
    """Each sample's place in the epoch's order over all ranks. Fillers lie past the order's end."""
    repeated: NDArray[np.bool_]
    ends: NDArray[np.int64]
    """Where each batch ends in `samples`."""
    reached: NDArray[np.int64]
    """The position at which all ranks go on after each batch; -1 where the epoch is then over."""
    in_step: bool = False
    """Whether other ranks wait for this one at every batch, so that none may be left out."""
    pool_size: int | None = None
    """For clips shuffled in runs: how many positions a pool of mixed runs takes up."""
    digest: str | None = None
    """Of the order that a user's sampler gave."""
    revision: int = 0
    """How often the schedule had been told where to go on, when it made this plan."""
    views: NDArray[np.int64] | None = None
    """Each batch's number of views, where that is drawn."""

    @property
    def pools(self) -> NDArray[np.int64] | None:
        """Where each pool of mixed runs ends in `samples`. A pool's frames are best decoded together."""
        if self.pool_size is None:
            return None
        return np.flatnonzero(np.diff(self.positions // self.pool_size, append=-1)) + 1


def deal_samples(
    epoch: int, order: NDArray[np.int64], start: int, rank: Rank, *, size: int, even: bool, drop_last: bool
) -> Plan:
    """Deal `order[start:]` to the ranks a sample each in turn, and cut this rank's into batches."""
    left = max(len(order) - start, 0)
    count = share(left, rank, size=size, even=even, drop_last=drop_last)
    longest = share(left, Rank(0, rank.world_size), size=size, even=even, drop_last=drop_last)
    positions = start + rank.rank + np.arange(count) * rank.world_size
    cuts = np.arange(size, count + size, size)
    return Plan(
        epoch=epoch,
        samples=order[positions % max(len(order), 1)],
        positions=positions,
        repeated=positions >= len(order),
        ends=np.minimum(cuts, count),
        reached=np.where(cuts < longest, start + cuts * rank.world_size, -1),
        in_step=even and rank.world_size > 1,
    )


def deal_steps(
    epoch: int,
    order: NDArray[np.int64],
    start: int,
    rank: Rank,
    *,
    sizes: NDArray[np.int64],
    even: bool,
    drop_last: bool,
) -> Plan:
    """As `deal_samples`, where a step that starts at position `n` has batches of `sizes[n]` samples."""
    at, turns, cuts = start, 0, []
    while at < len(order):
        turns += sizes.item(at)
        at = start + turns * rank.world_size
        cuts.append(turns)
    whole = deal_samples(epoch, order, start, rank, size=1, even=even, drop_last=False)
    count = len(whole.samples)
    if drop_last and at > len(order):
        cuts.pop()
        count = cuts[-1] if cuts else 0
    steps = np.array(cuts, np.int64)
    reached = np.where(steps < max(cuts, default=0), start + steps * rank.world_size, -1)
    own = steps - np.diff(steps, prepend=0) < count
    return replace(_picked(whole, np.arange(count)), ends=np.minimum(steps, count)[own], reached=reached[own])


def deal_batches(
    epoch: int, order: NDArray[np.int64], ends: NDArray[np.int64], start: int, rank: Rank, *, even: bool
) -> Plan:
    """Deal the batches that end at `ends` in `order`, from position `start` on, a whole one each in turn."""
    done = int(np.searchsorted(ends, start, side="right"))
    turns = deal_samples(epoch, np.arange(len(ends)), done, rank, size=1, even=even, drop_last=False)
    bounds = np.concatenate(([0], ends))
    places, own_ends = _select(bounds, turns.samples)
    repeated = np.repeat(turns.repeated, np.diff(own_ends, prepend=0))
    return replace(
        turns,
        samples=order[places],
        positions=places + repeated * len(order),
        repeated=repeated,
        ends=own_ends,
        reached=np.where(turns.reached < 0, -1, bounds[turns.reached]),
    )


def deal_to_worker(plan: Plan, worker: Rank) -> Plan:
    """Every so many batches. A DataLoader asks its workers in turn, which restores the plan's order."""
    batches = np.arange(worker.rank, len(plan.ends), worker.world_size)
    places, ends = _select(np.concatenate(([0], plan.ends)), batches)
    views = None if plan.views is None else plan.views[batches]
    return replace(_picked(plan, places), ends=ends, reached=plan.reached[batches], views=views)


def sort_batches(plan: Plan, keys: NDArray[np.int64]) -> Plan:
    """Each batch's samples in the order of their keys. Fillers stay last."""
    batches = np.repeat(np.arange(len(plan.ends)), np.diff(plan.ends, prepend=0))
    return _picked(plan, np.lexsort((keys, plan.repeated, batches)))


def share(total: int, rank: Rank, *, size: int, even: bool, drop_last: bool) -> int:
    """How many of `total` samples a rank gets, fillers included."""
    if even and drop_last:
        return total // (size * rank.world_size) * size
    count = len(range(0 if even else rank.rank, total, rank.world_size))
    return count - count % size if drop_last else count


def _picked(plan: Plan, places: NDArray[np.int64]) -> Plan:
    return replace(
        plan, samples=plan.samples[places], positions=plan.positions[places], repeated=plan.repeated[places]
    )


def _select(
    bounds: NDArray[np.int64], batches: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The places that these batches cover, end to end, and where each batch then ends."""
    sizes = np.diff(bounds)[batches]
    ends = np.cumsum(sizes)
    return np.repeat(bounds[batches + 1] - ends, sizes) + np.arange(sizes.sum()), ends
