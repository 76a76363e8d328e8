"""Reading and replacing a batch's fields, each with its validity."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from framepipe.batch import Batch


def value_of(batch: Batch, field: str) -> Any:
    """None if the batch has no such field."""
    return batch[field] if field in batch else None  # noqa: SIM401


def mask_name(field: str) -> str:
    return "valid" if field == "depth" else f"{field}_valid"


def assign(batch: Batch, fields: Mapping[str, Any]) -> None:
    """Add or replace fields. Validity belongs to the values that it came with."""
    for field, value in fields.items():
        mask = mask_name(field)
        if (field == "depth" or mask in batch.extra) and mask not in fields and isinstance(value, Tensor):
            batch[mask] = _validity(value, batch[mask])
        batch[field] = value


def _validity(new: Tensor, mask: Tensor | None) -> Tensor | None:
    """Replaced values are valid, but for old holes that still hold 0."""
    if mask is None or new.shape[-2:] != mask.shape[-2:] or new.ndim != mask.ndim:
        return None
    return mask | (new != 0).any(-3, keepdim=True).to(mask.device)
