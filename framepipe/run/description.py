"""What decides a run's result, to compare a resumed run with the one that began."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from framepipe import __version__
from framepipe.config.output import literal, split_pattern
from framepipe.loader.pipeline import Pipeline
from framepipe.process.chain import describe_steps

# These say how the work is done, or how faults are met: one may well change them to get a run finished.
_FREE = {"batch_size", "threads", "memory_limit", "cache", "cache_limit", "device", "decoder", "shard"}
_FREE |= {"on_error", "max_skipped", "shuffle", "drop_last", "process"}
_PROCESSOR = re.compile(r"process\.\d+\.use")


def describe(pipeline: Pipeline) -> dict[str, Any]:
    config = pipeline.config
    keys = config.model_dump(exclude=_FREE, exclude_defaults=True, warnings=False)
    for data in (keys, *keys.get("mix", ())):
        for stream in (data["img"], data.get("depth", {}), *data.get("extra", {}).values()):
            stream.pop("decoder", None)
            stream.pop("optional", None)
    # Presets set these for all captures. Where they make a difference, the data shows it.
    if keys.get("pair", {}).pop("count_hidden", None) and not keys["pair"]:
        del keys["pair"]
    if pipeline.catalog.frame_intrinsics is None:
        keys.get("camera", {}).get("intrinsics", {}).pop("per_frame", None)
    if config.camera.optional and config.camera.path:
        del keys["camera"]["optional"], keys["camera"]["path"]
        if not keys["camera"]:
            del keys["camera"]
    # With defaults left out, two transforms that take no values would look alike.
    keys["transforms"] = config.model_dump(include={"transforms"}, warnings=False)["transforms"]
    keys |= {
        "process": describe_steps(config),
        "data": pipeline.catalog.fingerprint(),
        "framepipe": __version__,
    }
    described: dict[str, Any] = json.loads(json.dumps(keys, default=_name), parse_constant=str)
    return described


def differences(before: dict[str, Any], now: dict[str, Any], output: str) -> dict[str, str]:
    """A line for each key that has changed. A path that has moved along with this output has not."""
    old, new = _move(*(each.get("output", {}).get(output, {}).get("path") for each in (before, now)))

    def same(key: str, was: Any, value: Any) -> bool:
        if not (isinstance(was, str) and isinstance(value, str)):
            return bool(was == value)
        if _PROCESSOR.fullmatch(key):  # its code is compared, wherever that lies
            return os.path.basename(was) == os.path.basename(value)
        moved = ((was + os.sep).replace(spell(old), spell(new), 1) for spell in (str, literal))
        return was == value or value + os.sep in moved

    return {
        key: f"{key} was {_shown(was)}, and is now {_shown(value)}"
        for key, was, value in _leaves(before, now)
        if not same(key, was, value)
    }


def _leaves(before: Any, now: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    if isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        before, now = dict(enumerate(before)), dict(enumerate(now))
    if isinstance(before, dict) and isinstance(now, dict):
        for name in before | now:
            yield from _leaves(before.get(name), now.get(name), f"{key}.{name}".lstrip("."))
    else:
        yield key, before, now


def _move(before: str | None, now: str) -> tuple[str, str]:
    """The folder that has moved, as it was and as it is, going by an output's two paths."""
    old, new = (PurePath(split_pattern(path or now)[0]) for path in (before, now))
    while old.name and old.name == new.name:
        old, new = old.parent, new.parent
    return os.path.join(old, ""), os.path.join(new, "")


def _shown(value: Any) -> str:
    if value is None:
        return "not set"
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value[:8]))}{', ...' * (len(value) > 8)}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_shown(each)}' for key, each in value.items())}}}"
    return f"'{value}'" if isinstance(value, str) else json.dumps(value)


def _name(value: Any) -> str:
    text = repr(value)
    return getattr(value, "__qualname__", type(value).__qualname__) if " at 0x" in text else text
