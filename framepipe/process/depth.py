"""What the built-in processors share: finding a batch's depth, and one range for all of it."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor

from framepipe.batch import Batch
from framepipe.errors import ConfigError
from framepipe.process.fields import mask_name, value_of

_VALUES_PER_FRAME = 1 << 15
_SKY = 100
"""Times the lower quartile."""


def depth_of(batch: Batch, field: str) -> tuple[Tensor, Tensor]:
    """A field as float32 `[...,1,H,W]`, and where it is a measurement."""
    depth, valid = stored_depth(batch, field)
    return depth, depth.isfinite() if valid is None else depth.isfinite() & valid


def stored_depth(batch: Batch, field: str) -> tuple[Tensor, Tensor | None]:
    """As `depth_of`, without a pass over the pixels: the mask may be missing, or pass what is not finite."""
    depth = value_of(batch, field)
    if not isinstance(depth, Tensor):
        raise ConfigError(
            f"A processor needs depth, but the batch has no {field!r}.",
            "Add a depth stream, put a processor that makes depth before it, or set its `field` option.",
        )
    valid = value_of(batch, mask := mask_name(field))
    if depth.ndim == 3:  # as many models give it
        depth = depth[:, None]
    if valid is not None and valid.ndim == 3 and depth.ndim == 4:
        valid = valid[:, None]
    if depth.ndim < 4 or depth.shape[-3] != 1:
        raise ConfigError(f"A processor needs {field!r} as [B,1,H,W], but it is {list(depth.shape)}.")
    if valid is not None and valid.shape[-2:] not in (depth.shape[-2:], (1, 1)):
        raise ConfigError(
            f"{mask!r} is {list(valid.shape)}, but {field!r} is {list(depth.shape)}.",
            f"If you replace {field}, replace its validity too, or set batch.{mask} = None",
        )
    return depth.float(), valid


def is_relative(batch: Batch, field: str) -> bool:
    """Whether the batch says so."""
    return batch.depth_kinds.get(field, "distance") != "distance"


def depth_range(
    frames: Iterable[tuple[Tensor, Tensor | None]], *, relative: bool = False
) -> tuple[float, float]:
    """The 1st and 99th percentile of the valid values in pairs of depth and validity; (0, 1) if none.

    Distances far beyond the rest, which mark the sky, are left out; `relative` values have no such marks.
    """
    values = [np.empty(0, np.float32)]
    for depth, valid in frames:
        known = depth.isfinite() if valid is None else depth.isfinite() & valid
        for frame, mask in zip(
            depth.flatten(-2).flatten(0, -2), known.flatten(-2).flatten(0, -2), strict=True
        ):
            # An odd step does not keep to the same few columns of an even width.
            step = len(frame) // _VALUES_PER_FRAME | 1
            values.append(frame[::step].float()[mask[::step]].numpy(force=True))
    pooled = np.concatenate(values)
    if not len(pooled):
        return 0.0, 1.0
    if not relative and (typical := np.percentile(pooled, 25)) > 0:
        pooled = pooled[pooled <= typical * _SKY]
    low, high = np.percentile(pooled, [1, 99])
    return float(low), float(high)


@dataclass(kw_only=True)
class Ranged:
    """A processor that holds one depth range for all frames, so that its result does not flicker."""

    near: float | None = None
    far: float | None = None
    """The ends of the range, in the depth's own values. What is left out is measured once."""
    relative: bool | None = None
    """Whether larger values are nearer, as most monocular models give them. By default the batch says."""
    field: str = "depth"

    def __post_init__(self) -> None:
        """Refuse options that do not go together. This runs again once `relative` is known."""

    def settle(self, batch: Batch, guess: bool | None = None) -> None:
        """Take `relative` from the batch, unless it is set. `guess` is for a batch that does not say."""
        if self.relative is not None:
            return
        kind = batch.depth_kinds.get(self.field)
        if kind is None and guess is None and self.needs_direction:
            warnings.warn(
                f"{self.field!r} has no unit, so {type(self).__name__} takes it as a distance: smaller is"
                " nearer. If it is relative, as most models give it, near and far are swapped. State"
                " relative=True or False.",
                stacklevel=1,
            )
        self.relative = bool(guess) if kind is None else kind != "distance"
        self.__post_init__()

    @property
    def needs_direction(self) -> bool:
        """Whether the other options leave it open which end is near."""
        return (self.near is None or self.far is None) and getattr(self, "baseline", None) is None

    def calibrate(self, batches: Iterable[Batch]) -> None:
        """Measure the missing ends of the range on these batches."""
        if self.near is not None and self.far is not None:
            return
        rest = iter(batches)
        if first := list(islice(rest, 1)):
            self.settle(first[0])
        low, high = depth_range(self._measurements(chain(first, rest)), relative=bool(self.relative))
        near, far = (high, low) if self.relative else (low, high)
        self.near = near if self.near is None else self.near
        self.far = far if self.far is None else self.far

    def span(self, batch: Batch) -> tuple[float, float]:
        """`near` and `far`. Without `calibrate`, the first frame ever seen sets them."""
        self.settle(batch)
        if self.near is None or self.far is None:
            depth, valid = (each[:1] for each in depth_of(batch, self.field))
            first = Batch(batch.img[:1])
            first[self.field] = torch.where(valid, depth, torch.nan)
            self.calibrate([first])
        assert self.near is not None and self.far is not None
        backwards = self.near < self.far if self.relative else self.near > self.far
        if backwards and (self.relative or self.field in batch.depth_kinds):
            warnings.warn(
                f"near is {self.near:g} and far is {self.far:g}, but in {self.field!r}"
                f" {'larger' if self.relative else 'smaller'} is nearer, so {type(self).__name__} shows"
                " the far as near. Give both, the other way round.",
                stacklevel=1,
            )
        return self.near, self.far

    def _measurements(self, batches: Iterable[Batch]) -> Iterator[tuple[Tensor, Tensor]]:
        for batch in batches:
            depth, valid = depth_of(batch, self.field)
            yield depth, valid if self.relative else valid & (depth > 0)
