"""Overlapping windows, aligned and blended into frames."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from framepipe.batch import FIELDS, Batch
from framepipe.errors import ConfigError
from framepipe.process.depth import depth_of
from framepipe.process.fields import mask_name, value_of

Fit = tuple[float, float]
"""The scale and shift that bring a window into the units of its sequence's first."""
_FLAT = 1e-5
"""Of the mean: a spread below this is rounding, and says nothing of scale."""


@dataclass(kw_only=True)
class MergeWindows:
    """The options of `merge_windows`, which is no function of one batch: `run` drives it."""

    align: Literal["scale_shift", "none"] = "scale_shift"
    field: str = "depth"
    """The field to align."""


class Merger:
    """Takes windows in order, and keeps only what the next one overlaps."""

    def __init__(self, options: MergeWindows, length: int) -> None:
        self._options, self._length = options, length
        self._sums: dict[str, tuple[Tensor, Tensor]] = {}
        self._overlap: tuple[Tensor, Tensor] | None = None

    def restart(self) -> None:
        """The next window does not follow the last."""
        self._sums, self._overlap = {}, None

    def add(self, frames: Batch, made: Collection[str], whole: int, fit: Fit | None) -> Fit:
        """Blend the `made` fields of a window's frames in place. No later window has the first `whole`."""
        if self._options.align == "scale_shift":
            field = self._options.field
            depth, valid = depth_of(frames, field)
            fit = fit or (_fit(depth, valid, *self._overlap) if self._overlap else (1.0, 0.0))
            frames[field] = depth = (depth.double() * fit[0] + fit[1]).float()
            self._overlap, made = (depth[whole:], valid[whole:]), {*made, field}
        for name in made:
            if frames[name].ndim >= 3:
                self._blend(frames, name, whole)
        return fit or (1.0, 0.0)

    def _blend(self, frames: Batch, name: str, whole: int) -> None:
        values, mask = frames[name], mask_name(name)
        given = value_of(frames, mask)
        valid = values.isfinite() if given is None else values.isfinite() & given
        # A frame counts for less the nearer it is to its window's end, where a model has least to go by.
        places = torch.arange(len(values), device=values.device, dtype=torch.float32)
        weights = torch.minimum(places + 1, self._length - places).view(-1, *[1] * (values.ndim - 1)) * valid
        sums = values.where(valid, 0) * weights
        for total, earlier in zip((sums, weights), self._sums.get(name, ()), strict=False):
            total[: len(earlier)] += earlier
        self._sums[name] = sums[whole:], weights[whole:]
        frames[name] = (sums / weights).to(values.dtype)
        if given is not None:
            frames[mask] = (weights > 0).all(-3, keepdim=True)
            frames[name] = frames[name].where(frames[mask], 0)


def frames_of_window(windows: Batch, row: int, count: int) -> Batch:
    """The first frames of one window, as a batch of frames."""
    size, length = windows.img.shape[:2]

    def frames(value: Any) -> Any:
        if isinstance(value, Tensor) and value.shape[:2] == (size, length):
            return value[row, :count]
        if isinstance(value, Tensor) and value.shape[:1] == (size,):
            return value[row].expand(count, *value.shape[1:])
        if isinstance(value, list) and len(value) == size:
            return value[row][:count] if isinstance(value[row], list) else [value[row]] * count
        return value

    return _mapped(windows, frames)


def some_frames(frames: Batch, start: int, stop: int) -> Batch:
    def part(value: Any) -> Any:
        rows = (
            value.shape[:1] if isinstance(value, Tensor) else (len(value),) if isinstance(value, list) else ()
        )
        return value[start:stop] if rows == (len(frames.img),) else value

    return _mapped(frames, part)


def made_fields(windows: Batch, before: dict[str, Any]) -> list[str]:
    """The floats that processors have added or replaced, given the batch's fields `before` them."""
    made = []
    for name, value in fields_of(windows).items():
        if value is before.get(name) or not (isinstance(value, Tensor) and value.is_floating_point()):
            continue
        if value.shape[:2] == windows.img.shape[:2]:
            made.append(name)
        elif value.ndim >= 4:
            raise ConfigError(
                f"merge_windows needs {name!r} as [B,T,...], but it is {list(value.shape)}.",
                f"Return a frame for each of the window's: here B and T are {list(windows.img.shape[:2])}.",
            )
    return made


def fields_of(batch: Batch) -> dict[str, Any]:
    return {"img": batch.img, "depth": batch.depth, **batch.extra}


def _mapped(batch: Batch, function: Callable[[Any], Any]) -> Batch:
    def each(value: Any) -> Any:
        return (
            {key: each(item) for key, item in value.items()} if isinstance(value, dict) else function(value)
        )

    return Batch(**{name: each(getattr(batch, name)) for name in (*FIELDS, "extra")})


def _fit(depth: Tensor, valid: Tensor, earlier: Tensor, earlier_valid: Tensor) -> Fit:
    """Match means and spreads. Least squares would shrink the scale a little at each window, by the noise."""
    both = valid[: len(earlier)] & earlier_valid
    pairs = torch.stack([depth[: len(earlier)][both], earlier[both]]).double()
    if not pairs.shape[1]:
        return 1.0, 0.0
    (spread, wanted_spread), (mean, wanted_mean) = (
        each.tolist() for each in torch.std_mean(pairs, dim=1, correction=0)
    )
    is_flat = spread <= _FLAT * abs(mean) or wanted_spread <= _FLAT * abs(wanted_mean)
    scale = 1.0 if is_flat else wanted_spread / spread
    return scale, wanted_mean - scale * mean
