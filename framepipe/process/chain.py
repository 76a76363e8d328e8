"""From the `process` key to callables."""

import hashlib
import inspect
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields
from difflib import get_close_matches
from typing import Any, get_type_hints

import torch
from pydantic import ConfigDict, TypeAdapter, ValidationError
from torch import Tensor

from framepipe.batch import Batch
from framepipe.config.output import split_step
from framepipe.config.schema import Config
from framepipe.errors import ConfigError, Error
from framepipe.process.colormap import Colorize
from framepipe.process.geometry import Normals, Points
from framepipe.process.parallax import Stereo
from framepipe.process.user_code import find, source_file
from framepipe.transforms.join import first_file

BUILT_IN: dict[str, Any] = {"colorize": Colorize, "normals": Normals, "points": Points, "stereo": Stereo}
_METRIC_ENCODINGS = ("disparity", "log")
_IDENTITY = ("file", "index", "sequence", "repeated")


class Chain:
    """A pipeline's processors, ready to run on `device`."""

    def __init__(self, config: Config, device: torch.device) -> None:
        self._steps = [_Step(*split_step(step), config, device) for step in config.process]

    def __call__(self, batch: Batch) -> Batch:
        return _apply(self._steps, batch)

    def calibrate(self, samples: Callable[[], Iterable[Batch]]) -> None:
        """Show each processor that has a `calibrate` method some samples, as they would reach it."""

        def processed(steps: list[_Step]) -> Iterator[Batch]:
            for batch in samples():
                yield _apply(steps, batch)

        for place, step in enumerate(self._steps):
            if hasattr(step.processor, "calibrate"):
                step.processor.calibrate(processed(self._steps[:place]))


def describe_steps(config: Config) -> list[dict[str, Any]]:
    """What must stay the same for the processors to give the same result, their source files included."""
    described = []
    for use, options in map(split_step, config.process):
        code = None
        if (file := source_file(use)) and os.path.isfile(file):
            with open(file, "rb") as source:
                code = hashlib.sha256(source.read()).hexdigest()[:16]
        described.append({"use": _name(use), "options": options, "code": code})
    return described


class _Step:
    def __init__(self, use: Any, options: dict[str, Any], config: Config, device: torch.device) -> None:
        self.name, self._options = _name(use), {}
        if isinstance(use, str) and use in BUILT_IN:
            self.processor = BUILT_IN[use](**_built_in_options(use, options, config))
            return
        self.processor = find(use) if isinstance(use, str) else use
        if inspect.isclass(self.processor):
            if "device" in _parameters(self.processor):
                options = {"device": device, **options}
            self._check_call(**options)
            self.processor = self.processor(**options)
        else:
            self._options = options
        self._check_call(None, **self._options)

    def __call__(self, batch: Batch) -> None:
        try:
            result = self.processor(batch, **self._options)
        except Error:
            raise
        except (Exception, SystemExit) as error:  # or sys.exit() would end an unfinished run as a success
            raise Error(
                f"Processor {self.name} failed on the batch that starts at '{first_file(batch)}'.",
                f"{type(error).__name__}: {error}",
                "Add --debug to see where.",
            ) from error
        if result is None or result is batch:
            return
        if not isinstance(result, Mapping) or not all(isinstance(key, str) for key in result):
            raise ConfigError(
                f"Processor {self.name} returned a {type(result).__name__}.",
                'Return a dict of new or replaced fields, such as {"blurred": tensor}',
            )
        if fixed := [key for key in _IDENTITY if key in result]:
            raise ConfigError(f"Processor {self.name} returned {fixed[0]!r}, which says what a sample is.")
        for key, value in result.items():
            # Validity belongs to the values that it came with.
            mask = "valid" if key == "depth" else f"{key}_valid"
            if (key == "depth" or mask in batch.extra) and mask not in result and isinstance(value, Tensor):
                batch[mask] = _validity(value, batch[mask])
            batch[key] = value

    def _check_call(self, /, *arguments: Any, **options: Any) -> None:
        if not callable(self.processor):
            raise ConfigError(
                f"Processor {self.name} cannot be called.", "Name a function, or a class with __call__"
            )
        try:
            signature = inspect.signature(self.processor)
        except ValueError:  # written in C
            return
        try:
            signature.bind(*arguments, **options)
        except TypeError as error:
            raise ConfigError(f"Processor {self.name}{signature} cannot be called: {error}.") from None


def _apply(steps: list[_Step], batch: Batch) -> Batch:
    with torch.no_grad():
        for step in steps:
            step(batch)
    return batch


def _validity(new: Tensor, mask: Tensor | None) -> Tensor | None:
    """Replaced values are valid, but for old holes that still hold 0."""
    if mask is None or new.shape[-2:] != mask.shape[-2:] or new.ndim != mask.ndim:
        return None
    return mask | (new != 0).any(-3, keepdim=True).to(mask.device)


def _built_in_options(name: str, options: dict[str, Any], config: Config) -> dict[str, Any]:
    known = [each.name for each in fields(BUILT_IN[name])]
    types, checked = get_type_hints(BUILT_IN[name]), {}
    for key, value in options.items():
        if key not in known:
            hint = [f"Did you mean {close}?" for close in get_close_matches(key, known, 1)]
            raise ConfigError(f"{name} has no option {key!r}.", *hint, f"Its options: {', '.join(known)}")
        try:
            checked[key] = TypeAdapter(types[key], config=ConfigDict(allow_inf_nan=False)).validate_python(
                value
            )
        except ValidationError as error:
            raise ConfigError(f"The {key} of {name} is {value!r}.", f"{error.errors()[0]['msg']}.") from None
    stream = config.streams.get(checked.get("field", "depth"))
    metric = stream and (
        stream.units_per_meter or (stream.encoding and stream.encoding.name in _METRIC_ENCODINGS)
    )
    if "relative" in known and "relative" not in checked and not metric and "baseline" not in checked:
        checked["relative"] = _guess_relative(name, checked)
    if name == "points" and stream and not metric:
        warnings.warn("points takes depth as metres, since no units_per_meter is set.", stacklevel=1)
    return checked


def _guess_relative(name: str, options: dict[str, Any]) -> bool:
    if options.get("near") is not None and options.get("far") is not None:
        return bool(options["near"] > options["far"])
    warnings.warn(
        f"Depth has no unit, so {name} takes it as relative: larger is nearer. If it is a distance, set"
        f" depth.units_per_meter; or state the option relative of {name}.",
        stacklevel=1,
    )
    return True


def _parameters(function: Any) -> Iterable[str]:
    try:
        return inspect.signature(function).parameters
    except ValueError:
        return ()


def _name(use: Any) -> str:
    return use if isinstance(use, str) else getattr(use, "__qualname__", type(use).__qualname__)
