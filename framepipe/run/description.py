"""What decides a run's result, to compare a resumed run with the one that began."""

import json
from collections.abc import Iterator
from typing import Any

from framepipe import __version__
from framepipe.loader.pipeline import Pipeline
from framepipe.process.chain import describe_steps

# These say how the work is done, or how faults are met: one may well change them to get a run finished.
_FREE = {"batch_size", "threads", "memory_limit", "cache", "cache_limit", "device", "decoder", "shard"}
_FREE |= {"on_error", "max_skipped", "shuffle", "drop_last", "process"}


def describe(pipeline: Pipeline) -> dict[str, Any]:
    config = pipeline.config
    keys = config.model_dump(exclude=_FREE, exclude_defaults=True, warnings=False)
    for stream in (keys["img"], keys.get("depth", {}), *keys.get("extra", {}).values()):
        stream.pop("decoder", None)
        stream.pop("optional", None)
    # Presets set these for all captures. Where they make a difference, the data shows it.
    if keys.get("pair", {}).pop("count_hidden", None) and not keys["pair"]:
        del keys["pair"]
    if pipeline.catalog.frame_intrinsics is None:
        keys.get("camera", {}).get("intrinsics", {}).pop("per_frame", None)
    # With defaults left out, two transforms that take no values would look alike.
    keys["transforms"] = config.model_dump(include={"transforms"}, warnings=False)["transforms"]
    keys |= {
        "process": describe_steps(config),
        "data": pipeline.catalog.fingerprint(),
        "framepipe": __version__,
    }
    described: dict[str, Any] = json.loads(json.dumps(keys, default=_name), parse_constant=str)
    return described


def differences(before: Any, now: Any, key: str = "") -> Iterator[str]:
    """A line for each key that has changed."""
    if isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        before, now = dict(enumerate(before)), dict(enumerate(now))
    if isinstance(before, dict) and isinstance(now, dict):
        for name in before | now:
            yield from differences(before.get(name), now.get(name), f"{key}.{name}".lstrip("."))
    elif before != now:
        yield f"{key} was {_shown(before)}, and is now {_shown(now)}"


def _shown(value: Any) -> str:
    return "not set" if value is None else json.dumps(value)[:200]


def _name(value: Any) -> str:
    text = repr(value)
    return getattr(value, "__qualname__", type(value).__qualname__) if " at 0x" in text else text
