"""PQ and HLG to BT.709, with the curve of ITU-R BT.2390 for a display whose white is 203 cd/m2.

Every power is tabulated on the host, so each device gives the same bits.
"""

import functools
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.pixel_meaning import Hdr

_WHITE, _BLACK = 203.0, 0.203  # cd/m2: BT.2408's reference white, at a contrast of 1000
_STEPS = 65535
_PIXELS_AT_ONCE = 1 << 23
_M1, _M2, _C1, _C2, _C3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128  # of PQ
_XY = {
    "bt709": ((0.64, 0.33), (0.3, 0.6), (0.15, 0.06)),
    "bt2020": ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046)),
    "p3": ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06)),
}
_D65 = np.array([0.3127, 0.329, 0.3583]) / 0.329

Array = NDArray[np.float64]


class _Tables(NamedTuple):
    """The last two go by the fourth root of light, which spaces their entries about as the eye does."""

    light: Tensor
    """From a code to light, 0 to 1: the display's for PQ, and the scene's for HLG."""
    gain: Tensor
    """From luminance to what that light is multiplied by, for a white of 1."""
    code: Tensor


def tone_map(codes: Tensor, bits: int, hdr: Hdr, to_bits: int) -> Tensor:
    """`[N,3,H,W]` unsigned RGB codes as uint8, or as int16 that holds 16-bit codes."""
    tables = _tables(hdr, bits, to_bits, codes.device)
    to_xyz = _to_xyz(hdr.primaries)
    weights, to_bt709 = to_xyz[1], np.linalg.solve(_to_xyz("bt709"), to_xyz)
    parts = []
    for part in codes.split(max(1, _PIXELS_AT_ONCE // codes.shape[-2:].numel()) if codes.is_cuda else 1):
        light = tables.light[part.int() & (1 << bits) - 1]
        # One gain for the three channels keeps the hue.
        light *= _look_up(tables.gain, _mix(light, weights))[:, None]
        parts.append(_look_up(tables.code, torch.stack([_mix(light, row) for row in to_bt709], dim=1)))
    return torch.cat(parts)


def _mix(light: Tensor, weights: Array) -> Tensor:
    """Not a matrix product, whose rounding differs between devices."""
    red, green, blue = (light[:, channel] * float(weights[channel]) for channel in range(3))
    return red.add_(green).add_(blue)


def _look_up(table: Tensor, light: Tensor) -> Tensor:
    return table[light.clamp_(0, 1).sqrt_().sqrt_().mul_(_STEPS).round_().int()]


@functools.lru_cache(16)
def _tables(hdr: Hdr, bits: int, to_bits: int, device: torch.device) -> _Tables:
    signal, steps = np.linspace(0, 1, 1 << bits), np.linspace(0, 1, _STEPS + 1).clip(1 / _STEPS) ** 4
    if hdr.transfer == "pq":
        light, shown = np.minimum(_from_pq(signal) / hdr.peak, 1), steps * hdr.peak
    else:
        light, shown = _from_hlg(signal), steps**1.2 * hdr.peak
    gain = _rolled_off(shown, hdr.peak) / _WHITE / steps
    # Shadows are lifted in each channel: as a gain, the lift would turn their noise into vivid blotches.
    code = np.rint(_to_bt1886(_lifted(steps * _WHITE, hdr.peak)) * ((1 << to_bits) - 1))
    whole = code.astype(np.uint8) if to_bits == 8 else code.astype(np.uint16).view(np.int16)
    arrays = light.astype(np.float32), gain.astype(np.float32), whole
    return _Tables(*(torch.from_numpy(each).to(device) for each in arrays))


def _rolled_off(nits: Array, peak: float) -> Array:
    """BT.2390's EETF: unchanged up to a knee, and then a spline that brings `peak` to white."""
    if peak <= _WHITE:
        return nits
    scale = _to_pq(np.array(peak))
    level, top = _to_pq(nits) / scale, _to_pq(np.array(_WHITE)) / scale
    knee = 1.5 * top - 0.5
    t = (level - knee) / (1 - knee)
    spline = (2 * t**3 - 3 * t**2 + 1) * knee + (t**3 - 2 * t**2 + t) * (1 - knee) + (3 - 2 * t) * t**2 * top
    return _from_pq(np.where(level < knee, level, spline) * scale)


def _lifted(nits: Array, peak: float) -> Array:
    """The EETF's last step, which raises the shadows to the display's black. White stays where it is."""
    scale = _to_pq(np.array(max(peak, _WHITE)))
    level, top, black = (_to_pq(np.asarray(each)) / scale for each in (nits, _WHITE, _BLACK))
    raised, raised_top = (each + black * (1 - each) ** 4 for each in (level, top))
    return _from_pq((black + (raised - black) * (top - black) / (raised_top - black)) * scale)


def _to_pq(nits: Array) -> Array:
    power = (nits / 10000) ** _M1
    return np.asarray(((_C1 + _C2 * power) / (1 + _C3 * power)) ** _M2)


def _from_pq(signal: Array) -> Array:
    power = signal ** (1 / _M2)
    return np.asarray(10000 * (np.maximum(power - _C1, 0) / (_C2 - _C3 * power)) ** (1 / _M1))


def _from_hlg(signal: Array) -> Array:
    a, b, c = 0.17883277, 0.28466892, 0.55991073
    return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12)


def _to_bt1886(nits: Array) -> Array:
    black, white = _BLACK ** (1 / 2.4), _WHITE ** (1 / 2.4)
    return np.asarray(((nits ** (1 / 2.4) - black) / (white - black)).clip(0, 1))


@functools.cache
def _to_xyz(primaries: str) -> Array:
    columns = np.array([(x, y, 1 - x - y) for x, y in _XY[primaries]]).T
    return np.asarray(columns * np.linalg.solve(columns, _D65))
