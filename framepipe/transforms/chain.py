"""Running a pipeline's `transforms` on each batch."""

import functools
from collections.abc import Callable, Mapping
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from framepipe.batch import Batch
from framepipe.config.schema import Config
from framepipe.config.transforms import Step
from framepipe.errors import ConfigError
from framepipe.schedule.hashing import mix
from framepipe.transforms import colour, geometry
from framepipe.transforms.canvas import Canvas
from framepipe.transforms.join import can_join, join
from framepipe.transforms.register import register
from framepipe.transforms.undistort import undistort

Draws = NDArray[np.float64]
_Apply = Callable[[Canvas, Draws], None]

# Saved runs resume into these draws, so neither number may change.
_SALT = 0x7472616E73666F72
_DRAWS_PER_STEP = 4


class Transforms:
    """Works on the current stream, and never waits for the device."""

    def __init__(self, config: Config, device: torch.device) -> None:
        self._seed, self._count = config.seed, len(config.transforms)
        self._kinds = {name: stream.kind for name, stream in config.streams.items()}
        self._stages: list[list[tuple[int, _Apply]] | Callable[[Batch], Any]] = []
        for built_in, run in groupby(enumerate(config.transforms), lambda each: isinstance(each[1], Step)):
            steps: list[tuple[int, Any]] = list(run)
            if built_in:
                self._stages.append([(number, _prepare(step)) for number, step in steps])
            else:
                self._stages.extend(self._function(config, number) for number, _ in steps)

    def _function(self, config: Config, number: int) -> Callable[[Batch], Any]:
        transform, streams = (
            config.transforms[number],
            config.camera.depth.streams if config.camera.depth else (),
        )
        of_depth = ("depth", "valid", *streams, *(f"{name}_valid" for name in streams))
        if transform == "register":
            return functools.partial(register, of_depth=of_depth)
        if transform == "undistort":
            # `register` sees through depth's lens itself. To resample twice would shift depth, and narrow it.
            depth_too = "register" not in config.transforms[number:]
            return functools.partial(undistort, kinds=self._kinds, of_depth=of_depth, depth_too=depth_too)
        assert callable(transform)
        return transform

    def __call__(self, parts: list[Batch], epoch: int, positions: NDArray[np.int64]) -> Batch:
        """One batch from consecutive runs of its samples, which may be changed in place.

        `positions` has each sample's place in the epoch's order.
        """
        if not self._stages:
            return join(parts)
        draws = draw(self._seed, epoch, positions, self._count)
        for stage in self._stages:
            if can_join(parts):
                parts = [join(parts)]
            if callable(stage):
                parts = [_call(stage, part) for part in parts]
                continue
            done = 0
            for part in parts:
                canvas, own = Canvas(part, self._kinds), slice(done, done + len(part.img))
                for number, apply in stage:
                    apply(canvas, draws[number, :, own])
                canvas.finish()
                done = own.stop
        return join(parts)


def draw(seed: int, epoch: int, positions: NDArray[np.int64], steps: int) -> Draws:
    """`[steps,4,samples]` numbers from 0 up to 1."""
    return (mix(_keys(seed, epoch, steps) + positions.astype(np.uint64)) >> np.uint64(11)) * 2.0**-53


@functools.lru_cache(8)
def _keys(seed: int, epoch: int, steps: int) -> NDArray[np.uint64]:
    return mix(_SALT, seed, epoch, np.arange(steps * _DRAWS_PER_STEP).reshape(steps, _DRAWS_PER_STEP, 1))


def _prepare(step: Step) -> _Apply:
    if resize := step.resize:
        return lambda canvas, _: geometry.resize(canvas, resize)
    if size := step.center_crop or step.random_crop:
        return lambda canvas, draws: geometry.crop(canvas, size, draws if step.random_crop else None)
    if pad := step.pad:
        return lambda canvas, _: geometry.pad(canvas, pad)
    if axis := step.flip:
        return lambda canvas, _: geometry.flip(canvas, axis, np.ones(1, np.bool_))
    if flip := step.random_flip:
        return lambda canvas, draws: geometry.flip(canvas, flip.axis, draws[0] < flip.p)
    if jitter := step.color_jitter:
        return lambda canvas, draws: colour.jitter(canvas, jitter, draws)
    assert step.normalize
    normalize = colour.Normalizer(step.normalize)
    return lambda canvas, _: normalize(canvas)


def _call(function: Callable[[Batch], Any], batch: Batch) -> Batch:
    samples, result = len(batch.img), function(batch)
    name = getattr(function, "__name__", type(function).__name__)
    if isinstance(result, Mapping):
        for key, value in result.items():
            batch[key] = value
    elif isinstance(result, Batch):
        batch = result
    elif result is not None:
        raise ConfigError(
            f"The transform {name} returned a {type(result).__name__}.",
            "A transform takes a Batch, and returns a Batch, a dict of new or replaced fields, or None.",
        )
    if not isinstance(batch.img, torch.Tensor):
        raise ConfigError(
            f"The transform {name} left img as a {type(batch.img).__name__}.",
            "Keep it a tensor, and give other results a key of their own.",
        )
    if len(batch.img) != samples:
        raise ConfigError(
            f"The transform {name} turned {samples} samples into {len(batch.img)}.",
            "Drop or add samples in your own loop, or choose them with `sampler`.",
        )
    return batch
