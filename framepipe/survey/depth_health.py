"""What a depth stream's values say about its unit, its holes and its precision."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from framepipe.catalog.units import Meaning
from framepipe.config.stream import Stream, key_of
from framepipe.survey.stored import Stored
from framepipe.wording import some

PLAUSIBLE_METRES = (0.05, 200.0)
"""For a typical pixel: from an endoscope to a drone."""

_VALUES_PER_FRAME = 1 << 13
_FRAMES_FOR_LEVELS = 64
_ENOUGH_LEVELS = 16  # fewer can share a factor by chance
_HALF_MAX, _FAR_BACKGROUND = 65504, 1e9


@dataclass(frozen=True)
class DepthSummary:
    """Of the valid pixels; NaN if there are none."""

    min: float
    median: float
    max: float
    metres: bool
    holes: float
    """The share of all pixels that are invalid."""
    zeros: float
    """The share that are 0 and valid, as they are until a unit or `invalid` is set."""
    relative: bool = False

    def __str__(self) -> str:
        if math.isnan(self.median):
            return "no valid pixel"
        otherwise = "(relative: larger is nearer)" if self.relative else "as stored (no unit is set)"
        unit = "m" if self.metres else otherwise
        span = f"{self.min:.5g} to {self.max:.5g} {unit}, median {self.median:.5g}"
        zeros = f", and {self.zeros:.1%} zeros that count as values" if self.zeros > 0.001 else ""
        return f"{span}; {self.holes:.1%} holes{zeros}"


class DepthHealth:
    """Takes a stream's frames one at a time, and keeps a few numbers for each."""

    def __init__(self, name: str, stream: Stream, meaning: Meaning) -> None:
        self._note, self._relative = meaning.note, meaning.is_relative
        self._key = key_of(name)
        self._stream = stream
        self._metres = stream.in_meters and not self._relative
        self._pixels = self._valid = self._zeros = 0
        self._low, self._high = math.inf, -math.inf
        self._medians: list[float] = []
        self._empty: list[str] = []
        self._levels: NDArray[np.float64] = np.empty(0)

    def add(self, file: str, depth: Tensor, valid: Tensor) -> None:
        values = depth[valid]
        self._pixels += depth.numel()
        self._valid += len(values)
        self._zeros += len(values) - int(values.count_nonzero())
        low, high = map(float, values.aminmax()) if len(values) else (0.0, 0.0)
        if low == high == 0:
            self._empty.append(file)
            return
        self._low, self._high = min(self._low, low), max(self._high, high)
        few = values[:: len(values) // _VALUES_PER_FRAME | 1].numpy(force=True)
        self._medians.append(float(np.median(few)))
        if len(self._medians) <= _FRAMES_FOR_LEVELS:
            self._levels = np.union1d(self._levels, few)

    def summary(self) -> DepthSummary:
        span = (self._low, float(np.median(self._medians)), self._high) if self._medians else (math.nan,) * 3
        shares = 1 - self._valid / self._pixels, self._zeros / self._pixels
        return DepthSummary(*span, self._metres, *shares, self._relative)

    def warnings(self, stored: Stored) -> Iterator[str]:
        if self._empty:
            frames = f"{len(self._empty):,} of {len(self._empty) + len(self._medians):,} frames read"
            yield f"{self._key} is empty in {frames}: {some(self._empty)}"
        if self._medians:
            for warning in (self._noted(), self._unit(), self._marker(stored), self._precision(stored)):
                if warning:
                    yield f"{self._key} {warning}"

    def _noted(self) -> str | None:
        stream, unit = self._stream, self._note.unit
        if self._note.relative and not (stream.encoding or stream.units_per_meter):
            return f"is relative, and its files note a range.\n  To apply it, set {self._key}.relative: true"
        if unit and stream.units_per_meter != unit and not (stream.encoding or stream.relative):
            how = f"at {stream.units_per_meter:g}" if stream.units_per_meter else "as stored"
            return (
                f"is read {how}, but its files note {unit:g} units per metre.\n"
                f"  To go by them, set {self._key}.units_per_meter: file"
            )
        return None

    def _unit(self) -> str | None:
        summary, (least, most) = self.summary(), PLAUSIBLE_METRES
        if not self._metres or summary.median >= _HALF_MAX:
            return None
        if not least <= summary.median <= most:
            return (
                f"has a median of {summary.median:.4g} m, which is implausible.\n"
                f"  Check {self._key}.units_per_meter: the stored value of one metre, 1000 for millimetres."
            )
        if summary.min < 0:
            return f"goes down to {summary.min:.4g} m.\n  If such values mark holes, set {self._key}.min: 0"
        return None

    def _marker(self, stored: Stored) -> str | None:
        top = self._high * self._stream.divisor
        saturated = self._metres and stored.bits == 16 and not self._stream.encoding and round(top) == 65535
        if top >= _FAR_BACKGROUND:
            remedy = f"set {self._key}.max to the farthest real depth"
        elif saturated or (not stored.bits and round(top) == _HALF_MAX):
            listed = ", ".join(f"{each:g}" for each in (*self._stream.invalid_values, round(top)))
            remedy = f"set {self._key}.invalid: [{listed}]"
        else:
            return None
        return f"reaches the stored value {top:g}, which usually marks background.\n  If it does, {remedy}"

    def _precision(self, stored: Stored) -> str | None:
        again = "\n  For measuring, export it again as 16-bit PNG, EXR or lossless 16-bit video."
        if self._stream.encoding:
            return None
        if stored.format == "JPEG":
            return f"is stored as JPEG, which is lossy and blurs its edges.{again}"
        if 0 < stored.bits <= 8:
            return f"is stored in {stored.bits} bits, so it has {1 << stored.bits} levels at most.{again}"
        if len(self._levels) < _ENOUGH_LEVELS or stored.block.yuv:
            return None
        if not stored.bits:
            return (
                f"has lost its low bits: its values are 8-bit steps.{again}" if self._in_256_steps() else None
            )
        codes = np.rint(self._levels * self._stream.divisor).astype(np.int64)
        step = int(np.gcd.reduce(codes))
        if step % 8 == 0 or step % 257 == 0:
            rotated = f"\n  If it is from SUN RGB-D, set {self._key}.encoding: rotated_bits"
            return (
                f"has lost its low bits: every code is a multiple of {step}.{rotated if step == 8 else again}"
            )
        if codes[-1] < 256:
            return f"has lost its low bits, or is very near: no {stored.bits}-bit code is over 255.{again}"
        return None

    def _in_256_steps(self) -> bool:
        steps = (self._levels - self._levels[0]) / np.diff(self._levels).min()
        return bool(steps[-1] < 256 and np.allclose(steps, steps.round(), atol=0.05))
