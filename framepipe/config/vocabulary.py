"""Which keys exist where, and what an unknown one was meant to be."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from framepipe.config.schema import Config
from framepipe.config.yaml_keys import Key

ANY = "*"

# What other loaders call our keys.
_SYNONYMS = {
    "img": ("image", "images", "rgb", "color", "colour", "frames", "video"),
    "threads": ("num_workers", "workers", "num_threads"),
    "memory_limit": ("prefetch_factor", "prefetch", "prefetch_queue_depth"),
    "units_per_meter": ("depth_scale", "scale", "depth_factor", "depth_unit", "unit", "units"),
    "device": ("device_id", "gpu", "pin_memory"),
    "root": ("data_root", "data_dir", "root_dir", "dataset"),
    "path": ("file", "files", "folder", "dir", "glob", "pattern"),
    "intrinsics": ("k", "camera_matrix"),
    "poses": ("trajectory", "extrinsics"),
    "window": ("sequence_length", "clip_length"),
    "stop": ("end", "limit", "max_frames"),
}


@cache
def known_keys() -> tuple[tuple[str, ...], ...]:
    """The path of every key, in the schema's order. `ANY` stands for a name or a place in a list."""
    return tuple(dict.fromkeys(_keys_in(Config, ())))


def is_unknown(key: Key) -> bool:
    """Whether `key` stands where the schema names the keys, and is none of them."""
    siblings = _children(key[:-1])
    return bool(siblings) and ANY not in siblings and key[-1] not in siblings


def advice_for(key: Key) -> str:
    """What to write in place of the unknown `key`."""
    typed = str(key[-1]).strip().lower().replace("-", "_").replace(" ", "_")
    if ":" in typed or "=" in typed:
        return "Write it as key: value, with a space after the colon."
    if "." in typed:
        outer, _, inner = typed.partition(".")
        return f"Nest it, as {outer}: {{{inner}: ...}}"
    siblings = _children(key[:-1])
    names = {path[-1] for path in known_keys()} - {ANY}
    meant = next((name for name, others in _SYNONYMS.items() if typed in others), None)
    guesses = [
        *get_close_matches(typed, siblings, 1, 0.8),
        *([typed] if typed in names else []),
        *([meant] if meant else []),
        *get_close_matches(typed, sorted(names), 1, 0.8),
        *(name for name in siblings if name.startswith(f"{typed}_")),
        *get_close_matches(typed, siblings, 1, 0.6),
    ]
    if not guesses:
        return f"The keys here are: {', '.join(siblings)}"
    if guesses[0] in siblings:
        return f"Did you mean {dotted((*key[:-1], guesses[0]))}?"
    places = [dotted(path) for path in known_keys() if path[-1] == guesses[0]]
    places = [place for place in places if place.startswith("mix.") == (key[0] == "mix")] or places
    if guesses[0] in ("units_per_meter", "invalid"):  # Any stream takes these, but they are about depth.
        places = [place for place in places if not place.startswith("img.")]
    return f"Did you mean {' or '.join(places[:2])}?"


def dotted(key: Key) -> str:
    """A key as messages give it: `depth.invalid[0]`."""
    parts = (f"[{part}]" if isinstance(part, int) else f".{'NAME' if part == ANY else part}" for part in key)
    return "".join(parts).removeprefix(".")


def _children(parent: Key) -> list[str]:
    return [
        path[-1]
        for path in known_keys()
        if len(path) == len(parent) + 1
        and all(ours in (ANY, theirs) for ours, theirs in zip(path, parent, strict=False))
    ]


def _keys_in(annotation: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    origin = get_origin(annotation)
    if origin is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            inner = (*path, field.alias or name)
            yield inner
            yield from _keys_in(field.annotation, inner)
        return
    if origin in (dict, tuple, list):
        path = (*path, ANY)
        yield path
    for argument in get_args(annotation):
        yield from _keys_in(argument, path)
