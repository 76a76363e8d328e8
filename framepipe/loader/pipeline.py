"""The public `Pipeline`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn, SupportsIndex

import torch

from framepipe.batch import Batch
from framepipe.catalog.build import build_catalog
from framepipe.catalog.catalog import Catalog
from framepipe.config.load import load_config
from framepipe.config.schema import Config
from framepipe.device.resolve import resolve_device
from framepipe.errors import ConfigError
from framepipe.loader.epoch import Epoch, close_loops, plan_of
from framepipe.loader.explain import Explanations, explain
from framepipe.loader.inputs import find_inputs
from framepipe.loader.resources import Resources
from framepipe.loader.stats import Stats
from framepipe.schedule.ranks import worker
from framepipe.schedule.sampler import sample_number
from framepipe.schedule.schedule import Schedule

_CLOSE_PATIENCE_S = 10.0  # a signal's handler may have interrupted the holder of a lock that the threads need


class NoSuchSampleError(ConfigError, IndexError):
    """A sample was asked for that does not exist."""


class WrongCallError(ConfigError, TypeError):
    """A pipeline was given, or used as, something of the wrong type."""


class Pipeline:
    """Paired frames as batches on the GPU. Each loop over it is an epoch.

        for img, depth, file in Pipeline(img="shot/frames", depth="shot/depth", batch_size=8):
            ...

    The keywords are the keys of a YAML file. Frames are listed and paired at once, so faults in either
    are raised here. CUDA is not touched until first use, and a pipeline pickles.
    """

    batch_sampler = None  # Lightning reads this of any loader that has a `sampler`

    def __init__(self, *unnamed: NoReturn, **keys: Any) -> None:
        if unnamed:
            raise WrongCallError(
                f"Pipeline takes keywords only, but got {unnamed[0]!r:.80} without one.",
                "Write Pipeline(img=..., depth=...), Pipeline(**keys) or Pipeline.from_yaml(file).",
            )
        self._set_up(load_config(None, keys))

    @classmethod
    def from_yaml(cls, file: str | os.PathLike[str], /, **keys: Any) -> "Pipeline":
        """The pipeline that a YAML file describes. Keywords override the file."""
        return cls.from_config(load_config(file, keys))

    @classmethod
    def from_config(cls, config: Config, catalog: Catalog | None = None) -> "Pipeline":
        """A pipeline from validated settings, such as another one's `config` and `catalog`."""
        pipeline = cls.__new__(cls)
        pipeline._set_up(config, catalog)
        return pipeline

    def _set_up(self, config: Config, catalog: Catalog | None = None) -> None:
        self.catalog = build_catalog(config) if catalog is None else catalog
        self.config = config = self.catalog.narrowed(config)
        find_inputs(config, self.catalog)  # to refuse an impossible decoder now
        self.sampler = Schedule(config, self.catalog)
        """The order of the samples. Trainers look here for `set_epoch`."""
        self._stats = Stats()
        self._started: Resources | None = None

    def __iter__(self) -> Iterator[Batch]:
        resources, plan = self._resources, self.sampler.plan()
        with Epoch(resources, self.sampler, plan) as epoch:
            for number in range(1, len(plan.ends) + 1):
                batch = epoch.next_batch()
                self.sampler.delivered(plan, number)
                if batch is not None:
                    yield batch
        self.sampler.finished(plan)

    def __len__(self) -> int:
        """Batches in an epoch, on this rank."""
        return len(self.sampler)

    def __getitem__(self, index: NoReturn) -> NoReturn:
        if worker() is not None:
            resolve_device(self.config.device)  # CUDA in a worker is the graver mistake, so it is told first
        raise WrongCallError(
            f"A Pipeline is a loader, not a data set, so it has no item {index!r}.",
            "Loop over it in place of a DataLoader, with no workers: it decodes in parallel by itself.",
            "For chosen samples, call pipe.fetch([0, 1]).",
        )

    def __enter__(self) -> "Pipeline":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_started": None}

    def __repr__(self) -> str:
        streams = ", ".join(self.config.streams)
        return (
            f"<Pipeline of {self.sampler.samples} samples ({streams}), batch_size {self.config.batch_size}>"
        )

    @property
    def device(self) -> torch.device:
        """Where batches are delivered."""
        return self._resources.device

    def fetch(self, indices: Iterable[SupportsIndex]) -> Batch:
        """One batch of these samples, in this order. The epoch is not affected, and nothing is skipped."""
        wanted = self._checked(indices)
        if not wanted:
            raise ConfigError(
                "fetch: the list of samples is empty.", "Ask for at least one, as in fetch([0])."
            )
        with Epoch(
            self._resources, self.sampler, plan_of(wanted, len(wanted), self.sampler.epoch), lone=True
        ) as epoch:
            batch = epoch.next_batch()
        assert batch is not None  # a lone epoch skips nothing
        return batch

    def batches(self, indices: Iterable[SupportsIndex]) -> Iterator[Batch]:
        """These samples in this order, streamed in batches of `batch_size`. The epoch is not affected."""
        plan = plan_of(self._checked(indices), self.config.batch_size, self.sampler.epoch)
        with Epoch(self._resources, self.sampler, plan) as epoch:
            for _ in plan.ends:
                if (batch := epoch.next_batch()) is not None:
                    yield batch

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch."""
        self.sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where the pipeline stands, counting delivered batches only. JSON-safe; the same on all ranks."""
        return self.sampler.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on from `state`."""
        self.sampler.load_state_dict(state)

    def explain(self) -> Explanations:
        """For each stream, the decoder that it gets and why."""
        return explain(self._resources)

    def stats(self) -> dict[str, Any]:
        """Totals: `samples`, `batches`, `frames` by decoder, `declined`, `seconds` by stage, `skipped`."""
        return self._stats.report(list(self.config.streams))

    def close(self) -> None:
        """Stop any loop, and release the decoders and the cache. A later loop starts them again."""
        resources, self._started = self._started, None
        if resources is not None:
            close_loops(resources, _CLOSE_PATIENCE_S)
            resources.close()

    @property
    def _resources(self) -> Resources:
        if self._started is None or self._started.pid != os.getpid():
            self._started = Resources(self.config, self.catalog, self._stats)
        return self._started

    def _checked(self, indices: Iterable[SupportsIndex]) -> list[int]:
        try:
            count, wanted = self.sampler.samples, list(map(sample_number, indices))
        except TypeError as error:
            raise WrongCallError(
                f"indices must be sample numbers: {error}.", "Give a list or a range, such as [0, 5]."
            ) from error
        if missing := [index for index in wanted if not -count <= index < count]:
            raise NoSuchSampleError(f"There is no sample {missing[0]}.", f"The samples are 0 to {count - 1}.")
        return [index % count for index in wanted]
