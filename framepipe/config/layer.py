"""One source of keys (a preset, a file, or keywords), and how sources merge."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any
from urllib.request import url2pathname

from pydantic import BaseModel

from framepipe.config.output import resolve_paths
from framepipe.config.yaml_keys import Key
from framepipe.storage import paths

Keys = dict[str, Any]

_SHORT_FOR = {"pair": ("by", str), "window": ("length", Integral), "views": ("count", Integral)}
"""The key that a bare value of this type stands for."""


@dataclass(frozen=True)
class Layer:
    """Keys in their long form, and where they were written."""

    keys: Keys
    origin: str = ""
    lines: Mapping[Key, int] = field(default_factory=dict)


def long_form(keys: Mapping[str, Any], folder: str) -> Keys:
    """`keys` with every shorthand spelt out, and the paths that belong to `folder` made absolute."""
    long = {name: _plain(value) for name, value in keys.items()}
    for name in long.keys() & {"img", "depth"}:
        long[name] = _stream(long[name])
    for name, (key, kind) in _SHORT_FOR.items():
        if isinstance(long.get(name), kind):
            long[name] = {key: long[name]}
    if isinstance(extra := long.get("extra"), dict):
        long["extra"] = {name: _stream(stream) for name, stream in extra.items()}
    if isinstance(pair := long.get("pair"), dict) and "list" in pair:
        pair["list"] = _paths(pair["list"])
    if isinstance(long.get("camera"), str | bytes | os.PathLike):
        long["camera"] = {"path": long["camera"]}
    if isinstance(camera := long.get("camera"), dict):
        if "path" in camera:
            camera["path"] = _paths(camera["path"])
        for each in (camera, camera.get("depth")):
            if isinstance(each, dict) and "intrinsics" in each:
                each["intrinsics"] = _pinhole(each["intrinsics"])
        if "poses" in camera:
            camera["poses"] = _with_path(camera["poses"])
    if (root := _paths(long.get("root"))) is not None:
        several = isinstance(root, tuple)
        long["root"] = tuple(absolute(each, folder) for each in root) if several else absolute(root, folder)
    if isinstance(mix := long.get("mix"), list | tuple):
        long["mix"] = [_set(each, folder) for each in mix]
    elif isinstance(mix, dict):
        long["mix"] = {name: _set(each, folder) for name, each in mix.items()}
    if "from" in long:
        long["from"] = absolute(_paths(long["from"]), folder)
    return resolve_paths(long, folder)


def as_mapping(name: str, value: Any) -> Keys:
    """The value of the key `name`, with a bare one under the key that it is short for."""
    if value is None or isinstance(value, dict):
        return value or {}
    return {_SHORT_FOR[name][0] if name in _SHORT_FOR else "path": value}


def _set(keys: Any, folder: str) -> Any:
    return long_form(keys, folder) if isinstance(keys := _plain(keys), dict) else keys


def absolute(path: Any, folder: str) -> Any:
    """`path` from `folder`. What is empty or no text is left for the schema to refuse."""
    if not isinstance(path, str) or not path:
        return path
    if path.startswith("file:///"):  # as a plain path, it is guarded from outputs
        path = url2pathname(path.removeprefix("file://"))
    if paths.is_url(url := paths.join(folder, os.path.expanduser(path).replace("\\", "/"))):
        return paths.normal(paths.without_secret(url))
    joined = os.path.join(folder, os.path.expanduser(path))
    if "\\" in path and not os.path.lexists(joined):
        joined = os.path.join(folder, os.path.expanduser(path.replace("\\", "/")))  # Written on Windows.
    # Tidying `link/..` away would name another folder than the system does.
    head, parent, tail = joined.rpartition(f"{os.sep}..")
    if (
        parent
        and tail[:1] in ("", os.sep)
        and os.path.realpath(head + parent) != os.path.normpath(head + parent)
    ):
        joined = os.path.realpath(head + parent) + tail
    return os.path.normpath(joined)


def merge(base: Keys, over: Keys) -> Keys:
    """Mappings merge; anything else replaces. A null stays in the result, to be removed once checked."""
    merged = dict(base)
    for name, value in over.items():
        both = isinstance(value, dict) and isinstance(base.get(name), dict)
        merged[name] = merge(_still_meant(name, base[name], value), value) if both else value
    return merged


def _still_meant(name: str, base: Keys, over: Keys) -> Keys:
    """`base` without the keys that make no sense beside `over`."""
    if name == "encoding" and over.get("name", base.get("name")) != base.get("name"):
        return {}
    if name == "camera" and over.get("path"):
        # Earlier keys would replace what the file says. Poses that were asked for may go with a recording.
        poses = base.get("poses")
        return {"poses": poses} if isinstance(poses, dict) and not poses.get("optional") else {}
    numbers = {"fx", "fy", "cx", "cy"}
    if name in ("intrinsics", "poses") and over.keys() & {"path", *numbers}:
        # A file and numbers replace one another, and a file that is asked for by name must exist.
        gone = {"per_frame", *({"optional", *numbers} if "path" in over else {"path"})}
        return {key: value for key, value in base.items() if key not in gone}
    return {key: value for key, value in base.items() if key != "optional" or "path" not in over}


def _plain(value: Any, depth: int = 0) -> Any:
    """A copy in which models and other mappings are dicts, so that they merge."""
    if isinstance(value, BaseModel):
        given = value.model_fields_set | {"name"}  # An encoding's name says which model it is.
        value = {name: inner for name, inner in value if name in given}
    if isinstance(value, Mapping) and depth < 8:
        return {name: _plain(inner, depth + 1) for name, inner in value.items()}
    return value


def _paths(value: Any) -> Any:
    """A path, or any collection of them, as text."""
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping) or not hasattr(value, "__iter__"):
        return value
    texts = tuple(os.fsdecode(each) if isinstance(each, bytes | os.PathLike) else each for each in value)
    return tuple(sorted(texts, key=str)) if isinstance(value, set | frozenset) else texts


def _stream(value: Any) -> Any:
    stream = _with_path(value)
    if stream is not None and isinstance(stream.get("encoding"), str):
        return {**stream, "encoding": {"name": stream["encoding"]}}
    return stream


def _with_path(value: Any) -> Any:
    if isinstance(value, dict):
        return {**value, "path": _paths(value["path"])} if "path" in value else value
    return None if value is None else {"path": _paths(value)}


def _pinhole(value: Any) -> Any:
    """A 3x3 matrix (a list, an array or a tensor) or four numbers, as `{fx, fy, cx, cy}`."""
    match value.tolist() if hasattr(value, "tolist") else value:
        case [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] | [int() | float() as fx, fy, cx, cy]:
            return {"fx": fx, "fy": fy, "cx": cx, "cy": cy}
        case [[fx, 0, cx, 0], [0, fy, cy, 0], [0, 0, 1, 0], [0, 0, 0, 1]] | [fx, 0, cx, 0, fy, cy, 0, 0, 1]:
            return {"fx": fx, "fy": fy, "cx": cx, "cy": cy}
        case [*_] as other:
            return other
    return _with_path(value)
