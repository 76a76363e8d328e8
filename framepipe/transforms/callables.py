"""A user's own transforms, and what they must keep true of a batch."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from framepipe.batch import Batch
from framepipe.errors import ConfigError

_CAMERAS = ("intrinsics", "distortion", "is_fisheye", "depth_intrinsics", "depth_distortion", "depth_to_img")


class Calls:
    """Calls one batch's transforms. What one of them leaves behind, a later one may still bring along."""

    def __init__(self, optional_cameras: bool) -> None:
        self._optional_cameras = optional_cameras
        self._left_behind: dict[str, ConfigError] = {}

    def __call__(self, function: Callable[[Batch], Any], parts: list[Batch]) -> list[Batch]:
        earlier = set(self._left_behind)
        return [self._call(function, part, earlier) for part in parts]

    def check(self) -> None:
        """Call this after the last transform."""
        for error in self._left_behind.values():
            raise error

    def _call(self, function: Callable[[Batch], Any], batch: Batch, earlier: set[str]) -> Batch:
        name = getattr(function, "__name__", type(function).__name__)
        followers = {"valid": "depth", "intrinsics": "img", "depth_intrinsics": "depth"}
        followers |= {f"{key}_valid": key for key in ("img", *batch.extra) if f"{key}_valid" in batch.extra}
        before = {key: batch[key] for pair in followers.items() for key in pair}
        camera = batch.intrinsics.clone() if isinstance(batch.intrinsics, Tensor) else None
        batch, returned = _result(name, function, batch)

        for follower, key in followers.items():
            old, new = before[key], _field(batch, key)
            as_it_was = follower not in returned and _field(batch, follower) is before[follower]
            owed = follower in earlier
            if not (owed or (isinstance(before[follower], Tensor) and _resized(old, new))):
                continue
            if as_it_was and follower == "intrinsics" and camera is not None:
                as_it_was = torch.equal(camera, batch[follower])  # it may have been changed in place
            if not as_it_was:
                if owed:
                    self._left_behind.pop(follower, None)
            elif not owed and not _still_fits(follower, before[follower], old, new):
                if self._optional_cameras and follower in _CAMERAS:
                    # A preset brought them unasked, so they go rather than stand in the way.
                    for each in _CAMERAS:
                        setattr(batch, each, None)
                    continue
                self._left_behind[follower] = ConfigError(
                    f"The transform {name} changed {key} from {_size(old)} to {_size(new)},"
                    f" but left {follower} as it was.",
                    f"Return {follower} to match, or None for it, as in {{'{key}': ..., '{follower}': None}}",
                    "Or use resize, center_crop, random_crop or pad, which bring it along.",
                )
        return batch


def _field(batch: Batch, key: str) -> Any:
    return batch[key] if key in batch else None  # noqa: SIM401


def _still_fits(follower: str, value: Tensor, old: Tensor, new: Tensor) -> bool:
    return _same_corner(old, new) if follower in _CAMERAS else value.shape[-2:] == new.shape[-2:]


def _result(name: str, function: Callable[[Batch], Any], batch: Batch) -> tuple[Batch, Mapping[str, Any]]:
    """The batch after the call, and the fields that were returned by name."""
    samples, result = len(batch.img), function(batch)
    if isinstance(result, Mapping):
        for key, value in result.items():
            batch[key] = value
    elif isinstance(result, Batch):
        batch = result
    elif result is not None:
        raise ConfigError(
            f"The transform {name} returned a {type(result).__name__}.",
            "A transform takes a Batch, and returns a Batch, a dict of new or replaced fields, or None.",
        )
    if not isinstance(batch.img, Tensor):
        raise ConfigError(
            f"The transform {name} left img as a {type(batch.img).__name__}.",
            "Keep it a tensor, and give other results a key of their own.",
        )
    if len(batch.img) != samples:
        raise ConfigError(
            f"The transform {name} turned {samples} samples into {len(batch.img)}.",
            "Drop or add samples in your own loop, or choose them with `sampler`.",
        )
    return batch, result if isinstance(result, Mapping) else {}


def _resized(old: object, new: Any) -> bool:
    """Whether the frames have another height or width; not merely their axes in another order."""
    if not (isinstance(old, Tensor) and isinstance(new, Tensor)) or new.ndim < 3:
        return False
    leads = [[length for length in each.shape[:-2] if length != 1] for each in (old, new)]
    return leads[0] == leads[1] and old.shape[-2:] != new.shape[-2:] and not _rearranged(old, new)


def _rearranged(old: Tensor, new: Tensor) -> bool:
    return old.numel() == new.numel() and new.shape[-2:] != old.shape[-2:][::-1]


def _same_corner(old: Tensor, new: Tensor) -> bool:
    """Whether it was only cropped or padded at the bottom and right, which leaves the camera true."""
    if new.untyped_storage().data_ptr() == old.untyped_storage().data_ptr():
        return new.data_ptr() == old.data_ptr() and new.stride()[-2:] == old.stride()[-2:]
    height, width = (min(old.shape[axis], new.shape[axis]) for axis in (-2, -1))
    was, now = old[..., :height, :width], new[..., :height, :width]
    if (was.dtype, was.device) != (now.dtype, now.device) or not torch.equal(was, now):
        return False
    # A flat picture looks the same after any crop.
    return was.shape == old.shape or bool((now != now[..., :1, :1]).any())


def _size(frames: Tensor) -> str:
    return f"{frames.shape[-1]}x{frames.shape[-2]}"
