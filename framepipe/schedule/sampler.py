"""An order that the user's `sampler` or `batch_sampler` gives."""

from collections.abc import Iterable, Iterator, Sized
from itertools import chain, islice
from operator import index
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framepipe.config.schema import Config
from framepipe.errors import ConfigError

# An epoch is drawn whole, so a sampler that never stops would fill the memory.
_ENDLESS = 10_000_000


class Sampler:
    """Wraps any iterable of sample numbers or, if `batched`, of lists of them."""

    def __init__(self, source: Iterable[Any], samples: int, *, batched: bool) -> None:
        self.batched = batched
        self.key = "batch_sampler" if batched else "sampler"
        if isinstance(source, Iterator):
            raise ConfigError(
                f"{self.key} is a {type(source).__name__}, which would be empty after one epoch.",
                "Pass a list, or an object with __iter__ such as a torch Sampler.",
            )
        self._source, self._samples = source, samples
        # torch's BatchSampler keeps the sampler that knows of epochs and ranks inside it.
        self._layers = (source, getattr(source, "sampler", None))
        self._known_epoch: int | None = 0

    def __len__(self) -> int:
        if not isinstance(self._source, Sized):
            # Not a ConfigError: list() and Lightning take a TypeError to mean "unknown".
            raise TypeError(f"this Pipeline has no len(), as its {self.key} has none")
        return len(self._source)

    @property
    def replicas(self) -> int:
        """Among how many ranks it splits the data by itself, as a DistributedSampler does."""
        return max(getattr(layer, "num_replicas", 1) for layer in self._layers)

    def set_epoch(self, epoch: int) -> None:
        for layer in self._layers:
            if hasattr(layer, "set_epoch"):
                layer.set_epoch(epoch)  # type: ignore[union-attr]
        self._known_epoch = self._epoch()

    def epoch_set_directly(self) -> int | None:
        """The epoch that the user has given to the sampler itself, as with a DataLoader."""
        epoch = self._epoch()
        return None if epoch == self._known_epoch else epoch

    def draw(self, epoch: int) -> tuple[NDArray[np.int64], NDArray[np.int64] | None]:
        """That epoch's samples, and where its batches end if the sampler decides that."""
        self.set_epoch(epoch)
        limit = max(_ENDLESS, self._samples, len(self._source) if isinstance(self._source, Sized) else 0)
        sizes: list[int] = []
        try:
            numbers = chain.from_iterable(self._batches(sizes)) if self.batched else self._source
            order = np.fromiter(map(sample_number, islice(numbers, limit + 1)), np.int64)
        except (TypeError, OverflowError) as error:
            raise ConfigError(
                f"{self.key} must give {'lists of ' if self.batched else ''}sample numbers: {error}.",
                "Use sampler for single integers, and batch_sampler for lists of them.",
            ) from error
        self._known_epoch = self._epoch()  # some count their own epochs as they are read
        if len(order) > limit:
            raise ConfigError(
                f"{self.key} gave over {limit:,} samples and did not stop.",
                "Make it end after an epoch, and loop over the Pipeline again for the next.",
            )
        if len(outside := order[(order < 0) | (order >= self._samples)]):
            raise ConfigError(
                f"{self.key} gave sample {outside[0]}, but the samples are 0 to {self._samples - 1}.",
                "Build it for that many samples; len(pipe) counts batches.",
            )
        return order, np.cumsum(sizes, dtype=np.int64) if self.batched else None

    def _batches(self, sizes: list[int]) -> Iterator[list[Any]]:
        for batch in map(list, self._source):
            if not batch:
                raise ConfigError(f"{self.key} gave an empty batch (number {len(sizes)}).", "Leave it out.")
            sizes.append(len(batch))
            yield batch

    def _epoch(self) -> int | None:
        epochs = (getattr(layer, "epoch", None) for layer in self._layers if hasattr(layer, "set_epoch"))
        return next((epoch for epoch in epochs if isinstance(epoch, int)), None)


def users_sampler(config: Config, samples: int) -> Sampler | None:
    """The config's sampler, if it has one. Keys that it would silently overrule are refused."""
    batched = config.batch_sampler is not None
    source = config.batch_sampler if batched else config.sampler
    if source is None:
        return None
    sampler = Sampler(source, samples, batched=batched)
    overruled = {
        "shuffle": config.shuffle,
        "sampler": batched and config.sampler is not None,
        "batch_size": batched and config.batch_size != 1,
        "drop_last": batched and config.drop_last,
        "epoch_samples": config.epoch_samples,
        "weight": any(each.weight for each in config.mix),
        "views.frames_per_batch": batched and config.views and config.views.frames_per_batch,
    }
    if clash := next((key for key, given in overruled.items() if given), None):
        raise ConfigError(
            f"{sampler.key} and {clash} are both set, but {sampler.key} decides that itself.",
            f"Leave one out; to undo a file's or preset's value, pass {clash}=None",
        )
    return sampler


def sample_number(value: Any) -> int:
    """`value` as an int. A truth value is a TypeError, or a mask would give samples 0 and 1."""
    if type(value) is int:
        return value
    if isinstance(value, bool) or "bool" in str(getattr(value, "dtype", "")):
        raise TypeError("found a mask, not the numbers of its true entries")
    return index(value)
