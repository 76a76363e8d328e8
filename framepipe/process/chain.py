"""From the `process` key to callables."""

import hashlib
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields
from difflib import get_close_matches
from typing import Any, get_type_hints

import torch
from pydantic import ConfigDict, TypeAdapter, ValidationError

from framepipe.batch import Batch
from framepipe.config.output import merge_place, split_step
from framepipe.config.schema import Config
from framepipe.errors import ConfigError, Error
from framepipe.process.colormap import Colorize
from framepipe.process.estimate import EstimateDepth
from framepipe.process.fields import assign
from framepipe.process.geometry import Normals, Points
from framepipe.process.kinds import Kinds
from framepipe.process.merge import MergeWindows
from framepipe.process.parallax import Stereo
from framepipe.process.shots import HISTORY
from framepipe.process.user_code import find, source_file
from framepipe.transforms.join import first_file

BUILT_IN: dict[str, Any] = {
    "colorize": Colorize,
    "estimate_depth": EstimateDepth,
    "merge_windows": MergeWindows,
    "normals": Normals,
    "points": Points,
    "stereo": Stereo,
}
_IDENTITY = ("file", "index", "sequence", "repeated")


class Steps:
    """Processors that run one after another."""

    def __init__(self, steps: list["_Step"]) -> None:
        self._steps = steps

    def __call__(self, batch: Batch) -> Batch:
        return _apply(self._steps, batch)

    def calibrate(self, samples: Callable[[], Iterable[Batch]]) -> None:
        """Show each processor that has a `calibrate` method some samples, as they would reach it."""

        def processed(place: int) -> Iterator[Batch]:
            for batch in samples():
                self._steps[place].prepare(_apply(self._steps[:place], batch))
                yield batch

        for place, step in enumerate(self._steps):
            if hasattr(step.processor, "calibrate"):
                step.processor.calibrate(processed(place))


class Chain(Steps):
    """A pipeline's processors, ready to run on `device`. Those before `merge_windows` are kept apart."""

    def __init__(self, config: Config, device: torch.device) -> None:
        kinds, place = Kinds(), merge_place(config.process) or 0
        steps = [_Step(*step, kinds, device) for step in _steps_of(config) if step[0] != "merge_windows"]
        super().__init__(steps[place:])
        self.before_merge = Steps(steps[:place])


def history_of(config: Config) -> int:
    """How many samples before it a sample's result depends on."""
    return HISTORY * sum(
        _is(use, "stereo") and options.get("range", getattr(use, "range", None)) == "shot"
        for use, options in _steps_of(config)
    )


def _is(use: Any, name: str) -> bool:
    """Whether this is that built-in processor: by name, as a class or as an instance."""
    return use == name or issubclass(use if inspect.isclass(use) else type(use), BUILT_IN[name])


def _steps_of(config: Config) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each processor and its options. A model's depth jitters, so stereo follows it shot by shot."""
    estimated = False
    for use, options in map(split_step, config.process):
        estimated |= _is(use, "estimate_depth") or use == "merge_windows"
        fixed = any(options.get(key) is not None for key in ("near", "far", "baseline"))
        if use == "stereo" and estimated and not fixed and options.get("field", "depth") == "depth":
            options.setdefault("range", "shot")
        yield use, options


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
    def __init__(self, use: Any, options: dict[str, Any], kinds: Kinds, device: torch.device) -> None:
        self.name, self._options, self._kinds = _name(use), {}, kinds
        self._is_built_in = isinstance(use, str) and use in BUILT_IN
        if self._is_built_in:
            use, options = BUILT_IN[use], built_in_options(use, options)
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
        self.prepare(batch)
        with self._kinds.following(batch, self.processor, self.name):
            self._run(batch)

    def prepare(self, batch: Batch) -> None:
        if self._is_built_in:
            self._kinds.tell(self.processor, self.name, batch)

    def _run(self, batch: Batch) -> None:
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
        assign(batch, result)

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


def built_in_options(name: str, options: dict[str, Any]) -> dict[str, Any]:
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
    return checked


def _parameters(function: Any) -> Iterable[str]:
    try:
        return inspect.signature(function).parameters
    except ValueError:
        return ()


def _name(use: Any) -> str:
    return use if isinstance(use, str) else getattr(use, "__qualname__", type(use).__qualname__)
