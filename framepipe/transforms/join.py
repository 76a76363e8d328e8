"""Joining the runs of a batch whose frames came in different sizes."""

from collections.abc import Callable
from operator import getitem
from typing import Any

import torch
from torch import Tensor

from framepipe.batch import FIELDS, Batch
from framepipe.errors import ConfigError, DecodeError

_MAY_DIFFER = ("depth_kinds", "hdr")
"""Between the sets of a mix."""


def join(parts: list[Batch]) -> Batch:
    """One batch of all the parts' samples, or a `DecodeError` if their sizes differ."""
    if len(parts) == 1:
        return parts[0]
    fields = {name: _joined(name, parts, getattr) for name in FIELDS if name not in _MAY_DIFFER}
    kinds = parts[0].depth_kinds.items()
    fields["depth_kinds"] = dict(each for each in kinds if all(each in p.depth_kinds.items() for p in parts))
    if any(part.hdr for part in parts):
        fields["hdr"] = [each for part in parts for each in part.hdr or [None] * len(part.img)]
    return Batch(**fields, extra={name: _joined(name, parts, getitem) for name in parts[0].extra})


def split(batch: Batch) -> list[Batch]:
    """A batch for each sample."""

    def of_sample(value: Any, at: int) -> Any:
        if isinstance(value, dict):
            return {key: of_sample(inner, at) for key, inner in value.items()}
        is_batched = isinstance(value, list) or (isinstance(value, Tensor) and value.ndim)
        return value[at : at + 1] if is_batched else value

    fields = {name: getattr(batch, name) for name in (*FIELDS, "extra")}
    return [Batch(**of_sample(fields, at)) for at in range(len(batch.img))]


def can_join(parts: list[Batch]) -> bool:
    return len(parts) == 1 or all(_shapes(part) == _shapes(parts[0]) for part in parts[1:])


def _shapes(batch: Batch) -> list[torch.Size]:
    values = (batch.img, batch.depth, *batch.extra.values())
    return [value.shape[1:] for value in values if isinstance(value, Tensor)]


def _joined(name: str, parts: list[Batch], get: Callable[[Batch, str], Any]) -> Any:
    values = [get(part, name) for part in parts]
    first = values[0]
    if isinstance(first, dict):  # labels
        return {key: _joined(key, parts, lambda part, key: get(part, name)[key]) for key in first}
    if isinstance(first, list):
        return [item for value in values for item in value]
    if not isinstance(first, Tensor) or not first.ndim:
        return first
    for part, value in zip(parts, values, strict=True):
        if value.shape[1:] != first.shape[1:] and _size(value) == _size(first):
            raise ConfigError(
                f"The transforms left {name} as {list(first.shape[1:])} for '{first_file(parts[0])}', "
                f"but as {list(value.shape[1:])} for '{first_file(part)}'.",
                "Give all samples the same channels, as with Grayscale(3), or set batch_size: 1",
            )
        if value.shape[1:] != first.shape[1:]:
            raise DecodeError(
                f"The {name} frames of one batch differ in size: {_size(first)} for "
                f"'{first_file(parts[0])}', {_size(value)} for '{first_file(part)}'.",
                "Make them equal with a transform, such as transforms: [resize: [height, width]]",
                "or set batch_size: 1",
            )
    return torch.cat(values)


def first_file(batch: Batch) -> str:
    file = batch.file[0] if batch.file else "?"
    return str(file[0] if isinstance(file, list) else file)


def _size(frames: Tensor) -> str:
    return "x".join(map(str, frames.shape[:0:-1][:2]))
