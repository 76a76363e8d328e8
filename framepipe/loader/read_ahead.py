"""How far ahead of the consumer each feed plans."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from framepipe.config.schema import Window
from framepipe.loader.feed import Feed
from framepipe.loader.pace import Pace
from framepipe.loader.route import Router
from framepipe.loader.workers import Workers
from framepipe.schedule.plan import Plan
from framepipe.schedule.schedule import Schedule

if TYPE_CHECKING:
    from framepipe.loader.engine import Engine

_LEAST_LEAD = 2  # batches
_LEAD_S = 1.0
_PORTIONS, _SMALL_PORTION, _LARGE_PORTION = 16, 32, 256


class ReadAhead:
    """Keeps the feeds as far ahead as the consumer's pace calls for and `memory_limit` allows.

    The batch that the consumer waits for is always planned, whatever the limit.
    """

    def __init__(
        self, engine: "Engine", workers: Workers, schedule: Schedule, plan: Plan, pace: Pace, lone: bool
    ) -> None:
        self._schedule, self._plan, self._pace = schedule, plan, pace
        self._pools = plan.pools
        self.budget = engine.memory_limit()
        share = self.budget // len(engine.supplies)
        self.feeds = [
            Feed(engine, workers, supply, Router(engine, supply, pace, share), lone)
            for supply in engine.supplies
        ]
        window = engine.config.window
        stride = _usual_step(plan) * (window.stride if window else 1)
        self._fresh, self._reach = _overlap(window, stride, pooled=self._pools is not None)
        self._stride = stride * engine.config.step
        """How far in its source a sample lies after the one before; 0 if they are not in order."""
        self._rest_until = 0

    def require(self, start: int, stop: int) -> None:
        """Plan this batch, and the samples that will use its frames again."""
        needed = min(stop + self._reach, len(self._plan.samples))
        for feed in self.feeds:
            if feed.planned < needed:
                self._plan_needed(feed, needed)
                self._rest_until = 0
        if start >= self._rest_until:
            self._plan_ahead(start, stop - start)

    def release(self, start: int, stop: int) -> None:
        """This batch has been taken: let go of its frames, and plan more in their place."""
        released = [feed.release(stop) for feed in self.feeds]
        if any(released) or stop >= self._rest_until:
            self._plan_ahead(stop, stop - start)

    def sample_bytes(self) -> int:
        return self._fresh * sum(feed.frame_cost() for feed in self.feeds)

    def _plan_needed(self, feed: Feed, needed: int) -> None:
        self._prepare(feed, needed - feed.planned, urgent=True)
        pool_end = self._pool_end(needed)
        fits = pool_end > needed and feed.supply.frame_bytes and self._fits(feed, pool_end - feed.planned)
        self._extend(feed, pool_end if fits else needed)

    def _plan_ahead(self, position: int, batch: int) -> None:
        # Until a frame of each feed has been decoded, nothing says what more would cost.
        if not all(feed.supply.frame_bytes for feed in self.feeds):
            return
        total = len(self._plan.samples)
        least = batch * (_LEAST_LEAD if self._pace.rate else 1)
        feeds = [feed for feed in self.feeds if feed.planned < total]
        self._rest_until = total
        while feeds:
            feed = min(feeds, key=lambda feed: feed.planned)
            self._prepare(feed, least, urgent=False)
            samples, lead = self._portion_and_lead(feed, position, batch, least)
            stop, reach = min(self._pool_end(feed.planned + samples), total), position + lead
            if feed.planned >= reach:
                self._rest_until = min(self._rest_until, position + feed.planned - reach + 1)
                feeds.remove(feed)
                continue
            if not self._fits(feed, stop - feed.planned):
                # Running jobs will give their scratch back, so look again soon.
                self._rest_until = min(self._rest_until, position + max(samples // 4, 1))
                return
            self._extend(feed, stop)
            if stop == total:
                feeds.remove(feed)

    def _portion_and_lead(self, feed: Feed, position: int, batch: int, least: int) -> tuple[int, int]:
        """How many samples to plan in one go, and how far ahead of the consumer."""
        portion, depth = feed.portion // self._fresh, feed.depth // self._fresh
        lead = int(self._pace.rate * _LEAD_S)
        outruns = lead > depth // 2
        # Otherwise the lead builds up gradually, or planning it would hold the first batch back.
        lead = max(lead if outruns else min(lead, 8 * position), least)
        if feed.to_keyframe and self._stride:  # a lane takes a keyframe's frames, in as few jobs as it can
            portion = min(portion, -(-feed.to_keyframe // self._stride))
        else:
            if outruns:  # the decoders are the limit, and smaller portions keep more lanes busy
                in_memory = self.budget // (2 * _PORTIONS * feed.frame_cost() * self._fresh)
                of_epoch = max(len(self._plan.samples) // _PORTIONS, _SMALL_PORTION)
                portion = min(portion, in_memory, of_epoch, _LARGE_PORTION)
                if not feed.to_keyframe:  # two jobs a lane: more would only lie finished, and take memory
                    rivals = sum(other.decoder == feed.decoder for other in self.feeds)
                    depth = min(depth, 2 * feed.lanes * portion // rivals)
            # Early portions are small, so that the first batches do not wait for a full group.
            portion = min(portion, lead // 2, max(4 * feed.planned, batch))
        return max(portion, 1), max(min(lead, depth), least)

    def _fits(self, feed: Feed, samples: int) -> bool:
        more = samples * self._fresh
        return sum(each.held_bytes(more if each is feed else 0) for each in self.feeds) <= self.budget

    def _pool_end(self, stop: int) -> int:
        """Shuffled video is mixed within pools, whose frames are cheap only if they are decoded together."""
        pools = self._pools
        if pools is None or not len(pools) or stop >= pools[-1]:
            return stop
        return min(int(pools[np.searchsorted(pools, stop)]), stop + self.budget // 2 // self.sample_bytes())

    def _prepare(self, feed: Feed, samples: int, urgent: bool) -> None:
        feed.prepare(int(self._frames(feed, feed.planned + 1)[-1]), samples * self._fresh, urgent)

    def _extend(self, feed: Feed, stop: int) -> None:
        feed.plan(self._frames(feed, stop), stop, self._fresh)

    def _frames(self, feed: Feed, stop: int) -> NDArray[np.int64]:
        rows, _ = self._schedule.rows(self._plan.samples[feed.planned : stop])
        return feed.supply.frames[rows.ravel()]


def _usual_step(plan: Plan) -> int:
    """From one sample's number to the next; 0 if they do not ascend."""
    steps = np.diff(plan.samples[:100])
    return int(np.median(steps)) if len(steps) and not plan.pool_size and (steps > 0).mean() >= 0.9 else 0


def _overlap(window: Window | None, stride: int, pooled: bool) -> tuple[int, int]:
    """The frames that a sample adds to those before it, and how many samples later a frame may come again."""
    if window is None:
        return 1, 0
    if not stride:
        return min(window.length, window.stride) if pooled else window.length, 0
    return min(window.length, stride), (window.length - 1) * window.dilation // stride
