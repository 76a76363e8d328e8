"""Which tensors `normalize` has made. Their values may well lie within 0..1, and still be no colours."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

# By storage, so that views count too; with torch's count of changes, since one in place may undo it.
_made: WeakKeyDictionary[UntypedStorage, int] = WeakKeyDictionary()


def mark_normalized(frames: Tensor) -> None:
    _made[frames.untyped_storage()] = _changes(frames)


def is_normalized(frames: object) -> bool:
    """For a tensor of torch's inference mode, which counts no changes, this may be out of date."""
    if not (_made and isinstance(frames, Tensor) and frames.layout == torch.strided):
        return False
    return _made.get(frames.untyped_storage()) == _changes(frames)


def _changes(frames: Tensor) -> int:
    return 0 if frames.is_inference() else frames._version
