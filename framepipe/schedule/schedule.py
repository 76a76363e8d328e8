"""Which samples each loop gets, and how far the loops have come."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from hashlib import blake2b
from itertools import pairwise, starmap
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.catalog import Catalog
from framepipe.catalog.earlier import is_earlier_fingerprint
from framepipe.catalog.source import Media
from framepipe.config.schema import Config, Shard
from framepipe.errors import ConfigError
from framepipe.schedule import ranks, state
from framepipe.schedule.mixture import Mixture, SetSamples
from framepipe.schedule.plan import (
    Plan,
    deal_batches,
    deal_samples,
    deal_steps,
    deal_to_worker,
    share,
    sort_batches,
)
from framepipe.schedule.sampler import users_sampler
from framepipe.schedule.shuffle import POOL_RUNS, RUN_FRAMES, shuffle, shuffle_in_runs
from framepipe.schedule.state import Place
from framepipe.schedule.views import ViewSamples, view_counts
from framepipe.schedule.windows import Windows
from framepipe.wording import some

__all__ = ["Plan", "Schedule"]

_log = logging.getLogger("framepipe")


class Schedule:
    """All ranks agree on one order for an epoch, and take from it in turn.

    So a single position says where every rank stands, whatever the batch size and the number of ranks.
    """

    _mixture: Mixture | None = None

    def __init__(self, config: Config, catalog: Catalog) -> None:
        self._config, self._catalog = config, catalog
        self._windows = (
            ViewSamples(config.views, catalog)
            if config.views
            else Windows(config.window, catalog.sequence_first)
        )
        self.samples = len(self._windows)
        if short := [catalog.sequence_names[n] for n in np.flatnonzero(np.diff(self._windows.first) == 0)]:
            _log.warning(
                "%d of %d sequences are too short for a sample of %s, and are left out: %s",
                len(short),
                len(catalog.sequence_names),
                "views" if config.views else "window",
                some(short),
            )
        self._sampler = users_sampler(config, self.samples)
        self._run = _run_length(config, catalog) if config.shuffle and not catalog.sets else None
        if catalog.sets or config.epoch_samples:
            first = self._windows.first[catalog.sequence_first.searchsorted(catalog.set_first)]
            sets = catalog.sets.values() if catalog.sets else [catalog]
            self._mixture = Mixture(config, first, [_run_length(config, each) for each in sets])
        self._even = config.shard.even if isinstance(config.shard, Shard) else True
        self._made_in_worker = ranks.worker() is not None
        self._senders_rank: ranks.Rank | None = None
        self._next = Place()  # where the next loop starts
        self._reached = Place()  # what a state holds
        self._revision = 0

    def __getstate__(self) -> dict[str, Any]:
        # A spawned DataLoader worker belongs to no process group, but serves its parent's rank.
        return {**self.__dict__, "_senders_rank": ranks.joined_rank()}

    def __len__(self) -> int:
        """This rank's batches in a whole epoch, even when the next loop resumes in the middle of one."""
        total = self._epoch_samples if self._sampler is None else len(self._sampler)
        if self._config.views and self._config.views.frames_per_batch:
            return len(self._deal(self._reached.epoch, np.arange(total), 0, self._rank()).ends)
        batched = self._sampler is not None and self._sampler.batched
        size, drop_last = (1, False) if batched else (self._config.batch_size, self._config.drop_last)
        return -(-share(total, self._rank(), size=size, even=self._even, drop_last=drop_last) // size)

    @property
    def epoch(self) -> int:
        """The epoch that the next loop gets."""
        return self._next.epoch

    @property
    def sequences(self) -> dict[str, range]:
        """By each sequence's name, the numbers of its samples."""
        ranges = starmap(range, pairwise(self._windows.first.tolist()))
        return dict(zip(self._catalog.sequence_names, ranges, strict=True))

    @property
    def sets(self) -> dict[str, SetSamples]:
        """The sets of a mix, by name."""
        return self._mixture.sets if self._mixture and self._config.mix else {}

    def rows(self, samples: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Each sample's rows of the catalog, `[n,T]`, and which are padding. Of views, only the first."""
        return self._windows.rows(samples)

    def rows_in(self, plan: Plan, part: slice) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """The same for a part of a plan, with all views. Past its batch's count, the first repeats."""
        if not isinstance(self._windows, ViewSamples):
            return self._windows.rows(plan.samples[part])
        rows = self._windows.draw(plan.samples[part], plan.positions[part], self._config.seed, plan.epoch)
        if plan.views is not None:
            counts = plan.views[plan.ends.searchsorted(part.start + np.arange(len(rows)), "right")]
            rows = np.where(np.arange(rows.shape[1]) < counts[:, None], rows, rows[:, :1])
        return rows, np.zeros(rows.shape, np.bool_)

    def plan(self) -> Plan:
        """What the next loop delivers. The epoch is not used up until `delivered` says so."""
        config, rank, worker = self._config, self._rank(), self._worker()
        if self._sampler is not None and (epoch := self._sampler.epoch_set_directly()) is not None:
            self.set_epoch(epoch)
        epoch, start, _ = self._next
        order, ends = (self._order(epoch), None) if self._sampler is None else self._sampler.draw(epoch)
        digest = self._digest(order, ends)
        if self._sampler is not None:
            state.check_digest(self._next, digest, self._sampler.key)
        if ends is None:
            size, drop_last = config.batch_size, config.drop_last
            plan = self._deal(epoch, order, start, rank)
            if drop_last and not start and len(order) < size * rank.world_size:
                _log.warning(
                    "drop_last leaves out all %d samples, as a full step takes %d. Lower batch_size.",
                    len(order),
                    size * rank.world_size,
                )
        else:
            plan = deal_batches(epoch, order, ends, start, rank, even=self._even)
        if config.views and config.views.fewest < config.views.most:
            # By where the step starts, on which all ranks agree.
            steps = np.append([start], plan.reached)[:-1]
            plan = replace(plan, views=view_counts(config.views, config.seed, epoch, steps))
        if self._mixture and self._sampler is None:  # a set's samples are converted together
            plan = sort_batches(plan, self._mixture.sets_of(plan.samples))
        if worker is not None:
            plan = deal_to_worker(plan, worker)
        pool_size = self._run * POOL_RUNS if self._run else None
        return replace(plan, pool_size=pool_size, digest=digest, revision=self._revision)

    def delivered(self, plan: Plan, batches: int) -> None:
        """Note that the first `batches` of the plan's batches have reached the consumer."""
        if batches:
            self._advance(plan, int(plan.reached[batches - 1]))

    def finished(self, plan: Plan) -> None:
        """Note that the plan's loop ran to its end, perhaps with fewer batches than other ranks, or none."""
        self._advance(plan, -1)

    def set_epoch(self, epoch: int) -> None:
        """Give the next loop this epoch. A position loaded for that same epoch is kept."""
        if not isinstance(epoch, Integral) or epoch < 0:
            raise ConfigError(f"set_epoch got {epoch!r}.", "An epoch is a whole number, from 0.")
        self._go_to(self._next if epoch == self._next.epoch else Place(int(epoch)))

    def state_dict(self) -> dict[str, Any]:
        """The place after the last delivered batch: small, JSON-safe and the same on every rank."""
        return state.save(self._reached, self._settings(), self._fingerprint)

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Start the next loop at a saved place, unless the data or the order has changed since."""
        data = saved.get("data") if isinstance(saved, Mapping) else None
        if not is_earlier_fingerprint(data, self._fingerprint, self._catalog, self._config):
            data = self._fingerprint
        self._go_to(state.load(saved, self._settings(), data))

    def _go_to(self, place: Place) -> None:
        self._next = self._reached = place
        self._revision += 1
        if self._sampler is not None:
            self._sampler.set_epoch(place.epoch)

    def _advance(self, plan: Plan, position: int) -> None:
        following = Place(plan.epoch + 1)
        self._reached = following if position < 0 else Place(plan.epoch, position, plan.digest)
        # A loop that is still under way doesn't undo a later set_epoch, nor a later loop's progress.
        if plan.revision == self._revision and plan.epoch == self._next.epoch:
            self._next = following

    @property
    def _epoch_samples(self) -> int:
        return self._config.epoch_samples or self.samples

    def _deal(self, epoch: int, order: NDArray[np.int64], start: int, rank: ranks.Rank) -> Plan:
        config, views, even = self._config, self._config.views, self._even
        if views is None or views.frames_per_batch is None:
            size = config.batch_size
            return deal_samples(epoch, order, start, rank, size=size, even=even, drop_last=config.drop_last)
        sizes = views.frames_per_batch // view_counts(views, config.seed, epoch, np.arange(len(order)))
        return deal_steps(epoch, order, start, rank, sizes=sizes, even=even, drop_last=config.drop_last)

    def _order(self, epoch: int) -> NDArray[np.int64]:
        if self._mixture:
            return self._mixture.order(epoch)
        if self._run:
            return shuffle_in_runs(self.samples, self._run, self._config.seed, epoch)
        if self._config.shuffle:
            return shuffle(self.samples, self._config.seed, epoch)
        return np.arange(self.samples)

    def _digest(self, order: NDArray[np.int64], ends: NDArray[np.int64] | None) -> str | None:
        # With shard: none, each rank's sampler may rightly give an order of its own.
        if self._sampler is None or self._sampler.replicas > 1 or self._config.shard == "none":
            return None
        numbers = order if ends is None else np.concatenate((order, ends))
        return blake2b(numbers.astype("<i8").tobytes(), digest_size=8).hexdigest()

    def _rank(self) -> ranks.Rank:
        rank = ranks.resolve_rank(self._config.shard, self._senders_rank if ranks.worker() else None)
        if rank.world_size > 1 and self._sampler is not None and self._sampler.replicas > 1:
            raise ConfigError(
                f"{self._sampler.key} splits the data among {self._sampler.replicas} ranks, and shard"
                " would split each part again.",
                "Set shard: none, or leave the sampler out and set shuffle: true",
            )
        return rank

    def _worker(self) -> ranks.Rank | None:
        """This process's turn among the DataLoader workers that share the rank's batches."""
        worker, shard = ranks.worker(), self._config.shard
        if worker is None or worker.world_size == 1 or shard == "none":
            return None
        if shard is None:
            raise ConfigError(
                f"shard is not set, but this Pipeline is in one of {worker.world_size} DataLoader workers.",
                "Loop over the Pipeline in the main process: it decodes in parallel by itself.",
                "To give each worker its own part of the batches, set shard: auto",
                "To give this worker all of them, set shard: none",
            )
        chose_its_own = self._made_in_worker and isinstance(shard, Shard) and shard.rank is not None
        return None if chose_its_own else worker

    def _settings(self) -> dict[str, Any]:
        config, window = self._config, self._config.window
        return {
            "shuffle": config.shuffle,
            "seed": config.seed,
            # Named one by one, so that a key added to `window` later doesn't orphan saved states.
            "window": window and window.model_dump(include={"length", "stride", "dilation", "pad"}),
            "run": self._run,
            "sampler": None if self._sampler is None else self._sampler.key,
            **({"views": config.views.model_dump(include={"count", "within"})} if config.views else {}),
            **(self._mixture.settings() if self._mixture else {}),
        }

    @cached_property
    def _fingerprint(self) -> dict[str, Any]:
        return self._catalog.fingerprint()


def _run_length(config: Config, catalog: Catalog) -> int | None:
    """How many neighbouring samples a shuffle keeps near each other; None where every frame is a file."""
    if not any((source.media >= int(Media.STACK)).any() for source in catalog.sources.values()):
        return None
    return max(RUN_FRAMES // (config.step * (config.window.stride if config.window else 1)), 1)
