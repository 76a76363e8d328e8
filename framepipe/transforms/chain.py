"""Running a pipeline's `transforms` on each batch."""

import functools
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from framepipe.batch import Batch
from framepipe.config.schema import Config
from framepipe.config.torchvision_transforms import is_torchvision
from framepipe.config.transforms import Step, normalizes
from framepipe.schedule.hashing import mix
from framepipe.transforms import colour, geometry, resized_crop
from framepipe.transforms.callables import Calls
from framepipe.transforms.canvas import Canvas
from framepipe.transforms.join import can_join, join
from framepipe.transforms.normalized import is_normalized, mark_normalized
from framepipe.transforms.register import register
from framepipe.transforms.undistort import undistort
from framepipe.transforms.with_torchvision import TorchvisionStep

Draws = NDArray[np.float64]
_Apply = Callable[[Canvas, Draws], None]

# Saved runs resume into these draws, so neither number may change.
_SALT = 0x7472616E73666F72
_DRAWS_PER_STEP = 4


class _LensStep(functools.partial[None]):
    """Changes a batch in place and keeps it true, so it needs none of the checks on a user's transform."""


class Transforms:
    """Works on the current stream, and never waits for the device."""

    def __init__(self, config: Config, device: torch.device) -> None:
        self._seed, self._count = config.seed, len(config.transforms)
        self._kinds = {name: stream.kind for name, stream in config.streams.items()}
        self._stages: list[list[tuple[int, _Apply]] | TorchvisionStep | Callable[[Batch], Any]] = []
        self._normalizing = {number for number, step in enumerate(config.transforms) if normalizes(step)}
        self._by_batch = [
            number for number, step in enumerate(config.transforms) if isinstance(step, Step) and step.fit
        ]
        for built_in, run in groupby(enumerate(config.transforms), lambda each: isinstance(each[1], Step)):
            steps: list[tuple[int, Any]] = list(run)
            if built_in:
                self._stages.append([(n, _prepare(step, config.transforms[n:])) for n, step in steps])
            else:
                self._stages.extend(self._function(config, number) for number, _ in steps)
        self._optional_cameras = config.camera.optional and not config.camera.intrinsics
        self._draws = not all(map(callable, self._stages))

    def _function(self, config: Config, number: int) -> TorchvisionStep | Callable[[Batch], Any]:
        transform, streams = (
            config.transforms[number],
            config.camera.depth.streams if config.camera.depth else (),
        )
        of_depth = ("depth", "valid", *streams, *(f"{name}_valid" for name in streams))
        if transform == "register":
            return _LensStep(register, streams=self._kinds, of_depth=of_depth)
        if transform == "undistort":
            # `register` sees through depth's lens itself. To resample twice would shift depth, and narrow it.
            depth_too = "register" not in config.transforms[number:]
            return _LensStep(undistort, kinds=self._kinds, of_depth=of_depth, depth_too=depth_too)
        if is_torchvision(transform):
            return TorchvisionStep(transform, self._kinds, number)
        assert callable(transform)
        return transform

    def __call__(
        self, parts: list[Batch], epoch: int, positions: NDArray[np.int64], reached: int = -1
    ) -> Batch:
        """One batch from consecutive runs of its samples, which may be changed in place.

        `positions` has each sample's place in the epoch's order. `reached` is where all ranks go on after
        this batch, which therefore decides what is drawn for a whole batch.
        """
        if not self._stages:
            return join(parts)
        draws = draw(self._seed, epoch, positions, self._count) if self._draws else np.empty(0)
        for number in self._by_batch:
            draws[number] = draw(self._seed, epoch, np.array([reached]), self._count)[number]
        calls, normalized = Calls(self._optional_cameras), set[str]()
        for stage in self._stages:
            if can_join(parts):
                parts = [join(parts)]
            if isinstance(stage, _LensStep):
                for part in parts:
                    stage(part)
                continue
            if callable(stage):
                _mark(parts, normalized)
                first, *_ = parts = calls(stage, parts)
                normalized = {name for name in normalized if name in first and is_normalized(first[name])}
                continue
            if isinstance(stage, TorchvisionStep):
                own_draws = draws[stage.number]
                parts = [each for part, own in _spans(parts) for each in stage.apply(part, own_draws[:, own])]
                continue
            for part, own in _spans(parts):
                canvas = Canvas(part, self._kinds)
                for number, apply in stage:
                    apply(canvas, draws[number, :, own])
                    if number in self._normalizing:
                        normalized.update(canvas.images)
                canvas.finish()
        calls.check()
        _mark([batch := join(parts)], normalized)
        return batch


def draw(seed: int, epoch: int, positions: NDArray[np.int64], steps: int) -> Draws:
    """`[steps,4,samples]` numbers from 0 up to 1."""
    return (mix(_keys(seed, epoch, steps) + positions.astype(np.uint64)) >> np.uint64(11)) * 2.0**-53


@functools.lru_cache(8)
def _keys(seed: int, epoch: int, steps: int) -> NDArray[np.uint64]:
    return mix(_SALT, seed, epoch, np.arange(steps * _DRAWS_PER_STEP).reshape(steps, _DRAWS_PER_STEP, 1))


def _spans(parts: list[Batch]) -> Iterator[tuple[Batch, slice]]:
    """Each part, and its samples' places in the batch."""
    done = 0
    for part in parts:
        yield part, slice(done, done := done + len(part.img))


def _mark(parts: list[Batch], names: set[str]) -> None:
    for name in names:
        for part in parts:
            mark_normalized(part[name])


def _prepare(step: Step, onward: Sequence[object]) -> _Apply:
    if resize := step.resize:
        return lambda canvas, _: geometry.resize(canvas, resize)
    if size := step.center_crop or step.random_crop:
        return lambda canvas, draws: geometry.crop(canvas, size, draws if step.random_crop else None)
    if part := step.random_resized_crop:
        return lambda canvas, draws: resized_crop.random_resized_crop(canvas, part, draws)
    if fit := step.fit:
        return lambda canvas, draws: resized_crop.fit(canvas, fit, draws)
    if pad := step.pad:
        mark = "undistort" in onward or "register" in onward
        return lambda canvas, _: geometry.pad(canvas, pad, mark)
    if axis := step.flip:
        return lambda canvas, _: geometry.flip(canvas, axis, np.ones(1, np.bool_))
    if flip := step.random_flip:
        return lambda canvas, draws: geometry.flip(canvas, flip.axis, draws[0] < flip.p)
    if jitter := step.color_jitter:
        return lambda canvas, draws: colour.jitter(canvas, jitter, draws)
    assert step.normalize
    normalize = colour.Normalizer(step.normalize)
    return lambda canvas, _: normalize(canvas)
