"""A preset, a YAML file and keywords into one `Config`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, get_args

from pydantic import ValidationError

from framepipe.config import presets
from framepipe.config.faults import config_error, where
from framepipe.config.layer import Keys, Layer, as_mapping, long_form, merge
from framepipe.config.mix import Mix, as_entry, layers_of_sets, without_pathless
from framepipe.config.model import Model
from framepipe.config.schema import Config, Data, all_streams
from framepipe.config.stream import Kind
from framepipe.config.text import read_text
from framepipe.config.vocabulary import is_unknown
from framepipe.config.yaml_keys import MAX_BYTES, Key, parse_yaml
from framepipe.errors import ConfigError
from framepipe.storage.paths import is_url
from framepipe.wording import quoted

_Model = TypeVar("_Model", bound=Model)


def load_config(file: str | os.PathLike[str] | None, overrides: Mapping[str, Any]) -> Config:
    """Merge the preset, then `file`, then `overrides`. The result is free of the working folder."""
    folder = os.getcwd()
    layers = [Layer(long_form(overrides, folder))]
    if file is not None:
        path = os.path.expanduser(os.fsdecode(file))
        folder = os.path.dirname(os.path.abspath(path))
        layers.insert(0, _file_layer(path))
    if sets := layers_of_sets(layers, _file_layer):
        return _mix(sets, layers, folder)
    layers = _with_preset(layers, folder)
    return _validated(Config, _merged(layers, folder), layers)


def _mix(sets: list[list[Layer]], layers: list[Layer], folder: str) -> Config:
    """The pipeline's own keys that describe data have gone to its sets, and it takes their streams."""
    entries, origins = [], []
    for number, own in enumerate(sets):
        with_preset = _with_preset(own, folder)
        entries.append(without_pathless(_merged(with_preset, folder), own[len(layers) :]))
        if isinstance(entries[-1].get("from"), str):
            del entries[-1]["from"]  # It has been read.
        origins += [as_entry(layer, number) for layer in with_preset]
    mix = _validated(Mix, {"mix": entries}, origins).mix
    shared = {key: value for key, value in _merged(layers, folder).items() if key not in Data.model_fields}
    return _validated(Config, shared | {"root": folder, "mix": mix, **all_streams(mix)}, layers)


def _with_preset(layers: list[Layer], folder: str) -> list[Layer]:
    preset = next((layer.keys["preset"] for layer in reversed(layers) if "preset" in layer.keys), None)
    if preset is None:
        return layers
    try:
        return [_layer(presets.text(preset), f"preset {preset}", folder), *layers]
    except ConfigError as error:
        raise ConfigError(f"{where(('preset',), layers)}{error}") from None


def _merged(layers: list[Layer], folder: str) -> Keys:
    keys: Keys = {}
    for layer in layers:
        keys = merge(keys, layer.keys)
    return {"root": folder} | _without_nulls(_with_implied(keys))


def _validated(model: type[_Model], keys: Keys, layers: list[Layer]) -> _Model:
    try:
        return model.model_validate(keys)
    except ValidationError as error:
        raise config_error(error, keys, layers) from None


def _file_layer(path: str) -> Layer:
    if is_url(path):  # its outputs and processors would have no folder
        raise ConfigError(
            "A pipeline's YAML file is given as a URL", "Copy it to a disk, and give its root the data's URL."
        )
    return _layer(read_text(path, MAX_BYTES), path, os.path.dirname(os.path.abspath(path)))


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """Nested keys from `key.sub=value` texts, each value read as it would be in a YAML file."""
    keys: Keys = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        key = tuple(part.strip() for part in name.split("."))
        if not equals or not all(key):
            raise ConfigError(
                f"--set {setting}: no key=value", "Write it as in --set depth.units_per_meter=1000"
            )
        value = _setting(text.strip(), key, f"--set {setting}")
        inner = keys
        for part in key[:-1]:
            # A bare value given earlier is spelt out, so that `depth=d` and `depth.invalid=[0]` add up.
            inner[part] = as_mapping(part, inner.get(part))
            inner = inner[part]
        if isinstance(earlier := inner.get(key[-1]), dict) and value is not None:
            value = merge(earlier, as_mapping(key[-1], value))
        inner[key[-1]] = value
    return keys


def _setting(text: str, key: Key, origin: str) -> Any:
    structured = text[:1] + text[-1:] in ("[]", "{}", "''", '""')
    if text[:1] == "{" and "," in text and ":" not in text:
        return text  # A glob's choices.
    try:
        value, _ = parse_yaml(text, origin, key)
    except ConfigError:
        if structured:
            raise
        return text  # The shell has taken the quotes from a path such as *.png.
    # Outside brackets, `#` and `: ` are part of the text.
    return value if structured or (not isinstance(value, str | dict | list) and "#" not in text) else text


def _layer(text: str, origin: str, folder: str) -> Layer:
    keys, lines = parse_yaml(text, origin)
    if not isinstance(keys, dict | None):
        raise ConfigError(
            f"{origin}, line {lines[()]}: found {quoted(str(keys)[:60])} in place of keys",
            "Write a key a line, with a space after its colon, as in img: rgb",
        )
    return Layer(long_form(keys or {}, folder), origin, lines)


def _with_implied(keys: Keys) -> Keys:
    """Fill in what other keys make plain."""
    _imply_transforms_json(keys)
    if isinstance(pair := keys.get("pair"), dict) and pair.get("list") is not None:
        # The list names the files, so its streams need no path of their own.
        for name in ("img",) if "img" in keys and "depth" not in keys else ("img", "depth"):
            if isinstance(stream := keys.get(name, {}), dict):
                keys[name] = {"path": ".", **stream}
    if isinstance(extra := keys.get("extra"), dict):
        for name in extra.keys() & get_args(Kind):
            if isinstance(extra[name], dict):
                extra[name] = {"kind": name, **extra[name]}
    return keys


def _imply_transforms_json(keys: Keys) -> None:
    """Such a file names both samples and cameras, so it need be given only once."""
    pair, camera, img = (keys.get(name, {}) for name in ("pair", "camera", "img"))
    if not (isinstance(pair, dict) and isinstance(camera, dict) and isinstance(img, dict)):
        return
    for samples in (pair.get("list"), img.get("path")):
        if str(samples).lower().endswith(".json"):
            keys["camera"] = {"path": samples} | camera
    if "path" not in img and str(camera.get("path")).lower().endswith(".json"):
        keys["pair"] = {"list": camera["path"]} | pair


def _without_nulls(keys: Keys, at: Key = ()) -> Keys:
    """A misspelt key stays even when null, to be reported: it has not removed what it was meant to."""
    return {
        name: _without_nulls(value, (*at, name)) if isinstance(value, dict) and len(at) < 8 else value
        for name, value in keys.items()
        if value is not None or is_unknown((*at, name))
    }
