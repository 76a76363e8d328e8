"""Kinds of value that several keys share."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from framepipe.config.shorthand import Shorthand

_SIZE = re.compile(r"\s*(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_RATIO = r"^ *([0-9]+) */ *(0*[1-9][0-9]*) *$"


def _not_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a whole number")
    return value


def _bytes(value: Any) -> Any:
    if value == "auto":
        return value
    if isinstance(value, str) and (size := _SIZE.fullmatch(value)):
        number, prefix, binary = size.groups()
        value = float(number) * (1024 if binary else 1000) ** " kmgt".index((prefix or " ").lower())
    if isinstance(value, bool) or not hasattr(value, "__float__") or not 1 <= value < 2**63:
        raise ValueError("should be auto, or a size such as 512MB or 2GB")
    return int(value)


def _ratio(value: Any) -> Any:
    if isinstance(value, str) and (ratio := re.fullmatch(_RATIO, value)):
        return float(ratio[1]) / float(ratio[2])
    return value


_WHOLE = BeforeValidator(_not_bool)
# Sample numbers are int64, and a product of two counts must fit.
Integer = Annotated[int, Field(gt=-(2**62), lt=2**62), _WHOLE]
Natural = Annotated[int, Field(ge=0, lt=2**31), _WHOLE]
Count = Annotated[int, Field(ge=1, lt=2**31), _WHOLE]
WindowLength = Annotated[int, Field(ge=1, lt=2**16), _WHOLE]
Seed = Annotated[int, Field(ge=0, lt=2**64), _WHOLE]
Threads = Annotated[int, Field(ge=1, le=1024), _WHOLE]
FrameRate = Annotated[
    float,
    Field(ge=0.001, le=1000),
    Shorthand(_ratio, {"type": "string", "pattern": _RATIO}),
]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Path = Annotated[str, Field(min_length=1)]
ByteSize = Annotated[
    int | Literal["auto"],
    BeforeValidator(_bytes),
    WithJsonSchema({"anyOf": [{"type": "integer", "minimum": 1}, {"type": "string"}]}),
]
