"""The schema's objections, reworded to name the line, the key, the value and the remedy."""

import re
import reprlib
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from framepipe.config.layer import Keys, Layer
from framepipe.config.vocabulary import advice_for, dotted
from framepipe.config.yaml_keys import Key
from framepipe.errors import ConfigError

MAX_SHOWN = 8


class _Short(reprlib.Repr):
    def repr_str(self, x: str, level: int) -> str:
        return super().repr_str(x, level).replace("\\\\", "\\")  # a Windows path as it was written


_SHORT = _Short()
_SHORT.maxstring = _SHORT.maxother = 120
_SHORT.maxlevel, _SHORT.maxdict = 3, 6

_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "text",
    "tuple": "a list",
    "list": "a list",
    "dict": "a mapping of keys",
    "model": "a mapping of keys",
}
_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


def config_error(error: ValidationError, keys: Keys, layers: Sequence[Layer]) -> ConfigError:
    """One error for all that is wrong with `keys`, which were merged from `layers`."""
    found: dict[Key, list[Mapping[str, Any]]] = {}
    for detail in error.errors()[:200]:
        found.setdefault(_key_of(detail, keys), []).append(detail)
    # Where a key has several forms, each objects. The one that got furthest is the one that was meant.
    outer = {key[:n] for key in found for n in range(len(key))}
    misspelt = {key[:-1] for key, details in found.items() if details[0]["type"] == "extra_forbidden"}
    faults = [
        _describe(key, details, where(key, layers) or _file(details, layers))
        for key, details in found.items()
        if key not in outer and not (details[0]["type"] == "missing" and key[:-1] in misspelt)
    ]
    lines = [line for fault in faults[:MAX_SHOWN] for line in fault]
    return ConfigError(*lines, *([f"And {len(faults) - MAX_SHOWN} more."] if len(faults) > MAX_SHOWN else []))


def where(key: Key, layers: Sequence[Layer]) -> str:
    """The file and line that set `key`, as the start of a message; nothing for a keyword."""
    for length in range(len(key), 0, -1):
        for layer in reversed(layers):
            if _holds(layer.keys, key[:length]):
                lines = (layer.lines[key[:n]] for n in range(length, 0, -1) if key[:n] in layer.lines)
                return f"{layer.origin}, line {next(lines, 1)}: " if layer.origin else ""
    return ""


def _file(details: Sequence[Mapping[str, Any]], layers: Sequence[Layer]) -> str:
    """A key that is missing has no line, but the file that lacks it can be named."""
    origin = next((layer.origin for layer in reversed(layers) if layer.origin), "")
    return (
        f"{origin}: " if origin and details[0]["loc"] == ("img",) and details[0]["type"] == "missing" else ""
    )


def _holds(value: Any, key: Key) -> bool:
    for part in key:
        in_list = isinstance(value, list | tuple) and isinstance(part, int) and part < len(value)
        if not in_list and not (isinstance(value, dict) and part in value):
            return False
        value = value[part]
    return True


def _key_of(detail: Mapping[str, Any], keys: Keys) -> Key:
    """The parts of pydantic's location that the user wrote. The rest name members of unions."""
    key: Key = ()
    for part in detail["loc"]:
        if _holds(keys, (*key, part)):
            key = (*key, part)
    last = detail["loc"][-1:]
    named = detail["type"] in ("missing", "extra_forbidden") and key[-1:] != last
    return (*key, *last) if named else key


def _describe(key: Key, details: Sequence[Mapping[str, Any]], place: str) -> tuple[str, ...]:
    name, kind, value = dotted(key), details[0]["type"], details[0]["input"]
    if kind == "extra_forbidden":
        return f"{place}unknown key {name!r}", advice_for(key)
    if kind == "missing" and key == ("img",):
        return f"{place}img is not set", "Give the colour frames' folder, glob or video, or choose a preset."
    if kind == "missing":
        return f"{place}{name} is missing", "Give it a value."
    own = next((str(each["ctx"]["error"]) for each in details if each["type"] == "value_error"), None)
    if own is not None:
        subject = (
            f"{name}: {_SHORT.repr(value)} " if own.startswith(("should", "is ", "has ", "lacks")) else ""
        )
        return (f"{place}{subject or (name and f'{name}: ')}{own}",)
    expected = list(dict.fromkeys(_expected(detail) for detail in details))
    fault = f"{place}{name}: {_SHORT.repr(value)} should be {', or '.join(expected)}"
    choices = re.findall(r"'([^']+)'", " ".join(expected))
    nearest = get_close_matches(value.lower(), choices, 1) if isinstance(value, str) else []
    return fault, *(f"Did you mean {choice}?" for choice in nearest)


def _expected(detail: Mapping[str, Any]) -> str:
    context = detail.get("ctx", {})
    for bound, words in _BOUNDS.items():
        if bound in context:
            return f"{words} {context[bound]:,}".removesuffix(".0")
    if detail["type"] in ("too_short", "too_long"):
        limit = "at least {min_length}" if detail["type"] == "too_short" else "at most {max_length}"
        return f"a list of {limit.format(**context)}"
    if detail["type"] == "string_too_short":
        return "some text"
    plain = re.sub(r"^\w+ should (be )?", "", detail["msg"])
    return _EXPECTED.get(detail["type"].split("_")[0], plain)
