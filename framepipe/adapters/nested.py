"""Finding the tensors and arrays in a user's own batch."""

from collections import UserDict
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import fields, is_dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from framepipe.batch import Batch


def as_tensor(array: NDArray[Any]) -> Tensor | None:
    """The array as a tensor, sharing its memory where torch can. None if torch has no such dtype."""
    if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
        return None
    odd_strides = any(stride < 0 or stride % array.itemsize for stride in array.strides)
    dtype = np.dtype(f"{array.dtype.kind}{array.itemsize}")  # in this machine's byte order
    if odd_strides or array.dtype != dtype or not array.flags.writeable:
        array = np.array(array, dtype=dtype, order="C")
    return torch.from_numpy(array.view(dtype))


def map_tensors(value: Any, change: Callable[[Tensor], Tensor], other: Callable[[Any], Any]) -> Any:
    """A copy of `value` with each tensor and numeric array changed. `other` gets what can't be opened."""
    # A closure that called itself would be a cycle, and keep each batch alive until a garbage collection.
    visit = partial(map_tensors, change=change, other=other)
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, np.ndarray):
        tensor = as_tensor(value)
        return value.copy() if tensor is None else change(tensor)
    if isinstance(value, PackedSequence):  # its batch_sizes must stay on the host
        data, sizes, *orders = value
        return PackedSequence(visit(data), sizes, *map(visit, orders))
    if isinstance(value, Mapping):
        return _like_mapping(value, {key: visit(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        items = [visit(item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if names := _attributes(value):
        value = copy(value)
        for name in names:
            object.__setattr__(value, name, visit(getattr(value, name)))  # it may be frozen
        return value
    return other(value)


def _like_mapping(original: Mapping[Any, Any], items: dict[Any, Any]) -> Mapping[Any, Any]:
    if isinstance(original, dict | UserDict):  # a copy keeps attributes, such as a default factory
        result = copy(original)
        for key, item in items.items():
            result[key] = item
        return result
    try:
        return type(original)(items)  # type: ignore[call-arg]
    except TypeError:
        return items


def _attributes(value: Any) -> list[str]:
    if isinstance(value, SimpleNamespace):
        return list(vars(value))
    if not is_dataclass(value) or isinstance(value, type):
        return []
    on_host = ("index", "timestamp", "repeated") if isinstance(value, Batch) else ()
    return [each.name for each in fields(value) if each.name not in on_host and hasattr(value, each.name)]
