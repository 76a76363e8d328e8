"""A range for each frame that is steady within a shot, whatever scale and shift a model gives each frame.

Each frame is fitted to the one before it where the picture has changed least. The fits bring the ranges of
the last `HISTORY` frames into its units, and their mean is its range. No older frame has any effect, so a
run may begin anywhere. Nothing here waits for the device, or works frame by frame.
"""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from framepipe.batch import Batch
from framepipe.convert.walk import as_bits
from framepipe.device.transfer import upload
from framepipe.process.pictures import to_uint8

HISTORY = 95
"""Earlier frames that bear on a frame's range: 3 to 4 seconds."""
_GRID = 48
_PARTNER = _GRID * 17 + 19
"""Scale is read from pairs of points this far apart in the grid: a third of the frame each way."""
_LEAST_PAIRS, _LEAST_RELIEF = 16, 0.03
_CUT_MISFIT = 0.1
"""Of the range, at the median still point."""
_CUT_CHANGE, _CUT_PALETTE = 12, 10
"""Levels of colour: at the median point, and between histograms. A pan or a new thing passes only one."""
_FLATTEST = 1 / 16
"""A flatter frame counts as having this share of the widest range, or it would inflate those after it."""


class _Points(NamedTuple):
    colours: Tensor
    """`[N,C,points]` int32."""
    closeness: Tensor
    """`[N,points]` float64; NaN where unknown."""


class ShotRange:
    """Takes batches in order. A frame that does not follow the last one begins a shot."""

    def __init__(self) -> None:
        self._last: _Points | None = None
        self._next: tuple[int, str] | None = None
        self._fits: Tensor | None = None

    def __call__(
        self, batch: Batch, depth: Tensor, valid: Tensor | None, *, distances: bool
    ) -> tuple[Tensor, Tensor]:
        """Each frame's least closeness, and how far its range extends from there, as float64."""
        now = _points(batch.img, depth, valid, distances)
        last, earlier = self._last, self._fits
        if last is None or earlier is None or last.colours.device != depth.device:
            last = _Points(now.colours[:1], torch.full_like(now.closeness[:1], torch.nan))
            earlier = now.closeness.new_zeros(HISTORY, 5)
        points = _Points(*map(torch.cat, zip(last, now, strict=True)))
        fits = torch.cat([earlier, _fit(points, upload(self._follows(batch), depth.device))])
        self._last, self._fits = _Points(*(each[-1:] for each in now)), fits[-HISTORY:]
        return _mean_range(fits)

    def _follows(self, batch: Batch) -> Tensor:
        frames = batch.img.shape[:-3]
        if len(frames) > 1:  # windows may overlap, so each stands alone
            return (torch.arange(frames[1]) > 0).repeat(frames[0])
        follows = [True] * frames[0]  # for a batch made by hand, which has no numbers
        for row, index in enumerate(batch.index.tolist()):
            sequence = batch.sequence[row] if batch.sequence else ""
            follows[row], self._next = (index, sequence) == self._next, (index + 1, sequence)
        return torch.tensor(follows)


def _points(img: Tensor, depth: Tensor, valid: Tensor | None, distances: bool) -> _Points:
    def on_grid(frames: Tensor) -> Tensor:
        planes = as_bits(frames).reshape(-1, frames.shape[-3], frames.shape[-2:].numel())
        return planes.index_select(2, _grid(*frames.shape[-2:], frames.device)).view(frames.dtype)

    values = on_grid(depth.detach())[:, 0].double()
    known = values.isfinite() if valid is None else values.isfinite() & on_grid(valid)[:, 0]
    if distances:
        known, values = known & (values > 0), values.reciprocal()
    return _Points(to_uint8(on_grid(img.detach())).int(), values.where(known, torch.nan))


@functools.lru_cache(16)
def _grid(height: int, width: int, device: torch.device) -> Tensor:
    centres = torch.arange(1, 2 * _GRID, 2)
    rows, columns = (centres * size // (2 * _GRID) for size in (height, width))
    return (rows[:, None] * width + columns).flatten().to(device)


def _fit(points: _Points, follows: Tensor) -> Tensor:
    """For each frame after the first: low, extent, scale and shift from the last, and if those hold."""
    low, high = _percentiles(points.closeness, 1, 99)
    extent = high - low
    change = points.colours.diff(dim=0).abs().amax(1).double()
    [usual_change] = _percentiles(change, 50)
    palette = points.colours.sort().values.diff(dim=0).abs().sum((1, 2)) / points.colours[0].numel()

    still = change <= usual_change
    before, now = (each.where(still, torch.nan) for each in (points.closeness[:-1], points.closeness[1:]))
    relief_before, relief = (each - each.roll(_PARTNER, 1) for each in (before, now))
    least = extent * _LEAST_RELIEF
    telling = (relief_before.abs() > least[:-1]) & (relief.abs() > least[1:])
    [scale] = _percentiles((relief / relief_before).where(telling, torch.nan), 50)
    scale = scale.where(telling.sum(1, keepdim=True) >= _LEAST_PAIRS, 1)
    offsets = now - before * scale
    [shift] = _percentiles(offsets, 50)
    [misfit] = _percentiles((offsets - shift).abs(), 50)

    cut = (usual_change > _CUT_CHANGE) & (palette[:, None] > _CUT_PALETTE)
    linked = follows[:, None] & ~cut & (scale > 0) & (misfit <= extent[1:] * _CUT_MISFIT)
    return torch.cat([low[1:], extent[1:], scale, shift, linked], dim=1).nan_to_num_(0)


def _mean_range(fits: Tensor) -> tuple[Tensor, Tensor]:
    low, extent, scale, shift, linked = fits.unfold(0, HISTORY + 1, 1).flip(-1).unbind(1)  # newest first
    reached = linked[:, :-1].cumprod(1) > 0
    scales = torch.cat([torch.ones_like(scale[:, :1]), scale[:, :-1].where(reached, 1).cumprod(1)], dim=1)
    shifts = (scales[:, :-1] * shift[:, :-1]).where(reached, 0).cumsum(1)
    lows = torch.cat([low[:, :1], low[:, 1:] * scales[:, 1:] + shifts], dim=1)
    # A shot's first frame stands for those before it, so that its range moves no faster at its start.
    ages = torch.arange(HISTORY + 1, device=fits.device).minimum(reached.sum(1, keepdim=True))
    lows, extents = lows.gather(1, ages), (extent * scales).gather(1, ages)
    # The geometric mean, so that a very near thing does not flatten the rest in its first frames.
    extents = extents.maximum(extents.amax(1, keepdim=True) * _FLATTEST)
    return lows.mean(1), extents.log().mean(1).exp()


def _percentiles(values: Tensor, *shares: int) -> list[Tensor]:
    """`[N,1]` for each share, of the values in each row that are not NaN."""
    known = ~values.isnan()
    ordered = values.where(known, torch.inf).sort().values  # a GPU may sort some NaNs first
    count = known.sum(1, keepdim=True)
    return [ordered.gather(1, count * share // 100).where(count > 0, torch.nan) for share in shares]
