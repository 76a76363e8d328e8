"""The entries of `mix`: the layers that each set's keys come from, and what the sets must agree on."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from pydantic import field_validator

from framepipe.config.faults import where
from framepipe.config.layer import Keys, Layer, merge
from framepipe.config.model import Model
from framepipe.config.schema import Config, Data, MixedSet
from framepipe.errors import ConfigError

SHARED_KEYS = Config.model_fields.keys() - Data.model_fields.keys()
"""Those that only the whole pipeline has."""
_SHAPING = ("epoch_samples", "window", "views", "transforms")
_ADDED_FIELDS = ("source", "intrinsics_valid")
DEFAULT_DTYPES = {"image": "uint8", "depth": "float32", "flow": "float32"}
_EXAMPLE = "Write mix: [{name: a, preset: tum, root: a}, {from: b.yaml}]"

_log = logging.getLogger("framepipe")


class Mix(Model):
    mix: tuple[MixedSet, ...]

    @field_validator("mix")
    @classmethod
    def _fit_one_batch(cls, sets: tuple[MixedSet, ...]) -> tuple[MixedSet, ...]:
        names = [each.name for each in sets]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two sets are called {twice[0]!r}; give each a name of its own")
        if len(weighted := {each.weight is not None: each.name for each in sets}) > 1:
            raise ValueError(f"set {weighted[True]} has a weight and {weighted[False]} none; give all one")
        first: dict[tuple[str, str], tuple[str, str]] = {}
        for each in sets:
            for name, stream in each.streams.items():
                if name in _ADDED_FIELDS:
                    raise ValueError(f"set {each.name} has a stream {name!r}, which a mix adds; rename it")
                dtype = stream.dtype or DEFAULT_DTYPES.get(stream.kind, "not set")
                for key, value in (("kind", stream.kind), ("dtype", dtype)):
                    other, theirs = first.setdefault((name, key), (each.name, value))
                    if value != theirs:
                        raise ValueError(
                            f"{name}.{key} is {theirs} in set {other}, but {value} in set {each.name}; "
                            "make them the same, since they share a tensor"
                        )
        return sets


def layers_of_sets(layers: Sequence[Layer], read: Callable[[str], Layer]) -> list[list[Layer]]:
    """For each set, lowest first: the pipeline's keys that describe data, its file, and its entry."""
    shared = [
        replace(each, keys={k: v for k, v in each.keys.items() if k in Data.model_fields}) for each in layers
    ]
    sets = []
    for number, entry in enumerate(_entries(layers)):
        if misplaced := sorted(key for layer in entry for key in layer.keys.keys() & SHARED_KEYS):
            raise ConfigError(
                f"{where(('mix', number, misplaced[0]), layers)}mix[{number}] has {misplaced[0]}, "
                "which is the same for all sets",
                "Move it to the top level.",
            )
        own, file = [*entry], _last(entry, "from")
        if isinstance(file, str) and file:
            own.insert(0, _included(file, read))
        if _last(entry, "name") is None:
            own.append(Layer({"name": _name(entry, number)}))
        sets.append([*shared, *own])
    return sets


def without_pathless(keys: Keys, own: Sequence[Layer]) -> Keys:
    """A shared key such as `depth.max` gives no depth to a set that has none."""
    streams: Keys = {}
    for layer in own:
        streams = merge(streams, layer.keys)

    def is_there(stream: object, named: object) -> bool:
        return not isinstance(stream, dict) or "path" in stream or named is not None

    if not is_there(keys.get("depth"), streams.get("depth")):
        del keys["depth"]
    if isinstance(extra := keys.get("extra"), dict) and isinstance(named := streams.get("extra") or {}, dict):
        keys["extra"] = {name: each for name, each in extra.items() if is_there(each, named.get(name))}
    return keys


def as_entry(layer: Layer, number: int) -> Layer:
    """A set's layer as a part of the pipeline's keys, for messages."""
    lines = {("mix", number, *key): line for key, line in layer.lines.items()}
    return Layer({"mix": [*[None] * number, layer.keys]}, layer.origin, lines)


def _entries(layers: Sequence[Layer]) -> list[list[Layer]]:
    """A list replaces the sets. A mapping, as `--set` gives, changes those that it names or numbers."""
    entries: list[list[Layer]] = []
    for layer in (layer for layer in layers if "mix" in layer.keys):
        mix, at = layer.keys["mix"], where(("mix",), [layer])
        if isinstance(mix, dict) and entries:
            names = [str(_last(entry, "name") or _name(entry, n)) for n, entry in enumerate(entries)]
            numbers = {str(n): n for n in range(len(names))} | {name: n for n, name in enumerate(names)}
            if unknown := [name for name in mix if str(name) not in numbers]:
                raise ConfigError(f"{at}mix has no set {unknown[0]!r}", f"Its sets are: {', '.join(names)}")
            for name in mix:
                entries[numbers[str(name)]].append(_entry(layer, name))
        elif isinstance(mix, list) or mix is None:
            entries = [[_entry(layer, number)] for number in range(len(mix or ()))]
        else:
            raise ConfigError(f"{at}mix: {mix!r:.80} should be a list of sets", _EXAMPLE)
    return entries


def _entry(layer: Layer, key: str | int) -> Layer:
    if not isinstance(keys := layer.keys["mix"][key], dict):
        raise ConfigError(f"{where(('mix', key), [layer])}mix: {keys!r:.80} should be a set's keys", _EXAMPLE)
    lines = {at[2:]: line for at, line in layer.lines.items() if at[:2] == ("mix", key)}
    return Layer(keys, layer.origin, lines)


def _included(file: str, read: Callable[[str], Layer]) -> Layer:
    layer = read(file)
    if layer.keys.get("mix"):
        raise ConfigError(f"{file} is itself a mix, so it cannot be one set", "List its sets one by one.")
    if unused := [key for key in _SHAPING if layer.keys.get(key)]:
        _log.warning("A mix takes only the data of %s, and not its %s.", file, " or ".join(unused))
    data = {key: value for key, value in layer.keys.items() if key not in SHARED_KEYS}
    return replace(layer, keys={"root": os.path.dirname(file)} | data)


def _name(entry: Sequence[Layer], number: int) -> str:
    stem = os.path.splitext(os.path.basename(str(_last(entry, "from") or "")))[0]
    return stem or str(_last(entry, "preset") or number)


def _last(layers: Sequence[Layer], key: str) -> object:
    return next((layer.keys[key] for layer in reversed(layers) if key in layer.keys), None)
