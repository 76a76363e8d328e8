"""What a pipeline delivers."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import torch
from torch import Tensor

from framepipe.errors import ConfigError
from framepipe.pixel_meaning import DepthKind, Hdr

_ON_HOST = frozenset({"index", "timestamp", "repeated"})


def _none_yet(dtype: torch.dtype) -> Callable[[], Tensor]:
    return lambda: torch.empty(0, dtype=dtype)


@dataclass(eq=False, repr=False)
class Batch:
    """A batch of samples, which unpacks to `img, depth, file`. Nothing ever overwrites its tensors.

    Every field and extra stream is both an attribute and a key: `batch.depth`, `batch["flow"]`.
    With `window`, each per-frame field gains a time axis after the batch axis.
    """

    img: Tensor
    """`[B,3,H,W]` RGB: uint8, or 0..1 in a float `dtype`."""
    depth: Tensor | None = None
    """`[B,1,H,W]` stored values, or metres once `units_per_meter` is set. Invalid pixels are 0."""
    file: list[Any] = field(default_factory=list)
    """Each image's path; `clip.mp4#123` for a video's frame."""
    valid: Tensor | None = None
    """`[B,1,H,W]` bool: where `depth` is a measurement."""
    index: Tensor = field(default_factory=_none_yet(torch.int64))
    """`[B]` sample numbers, on the host."""
    timestamp: Tensor = field(default_factory=_none_yet(torch.float64))
    """`[B]` seconds, NaN where the source has none, on the host."""
    repeated: Tensor = field(default_factory=_none_yet(torch.bool))
    """`[B]` bool, on the host: fillers that keep ranks in step."""
    sequence: list[str] = field(default_factory=list)
    """The name of each sample's sequence."""
    padded: Tensor | None = None
    """`[B,T]` bool: a window's frames past the end of their sequence."""
    intrinsics: Tensor | None = None
    """`[B,3,3]` for `img` as delivered."""
    pose: Tensor | None = None
    """`[B,4,4]` camera-to-world, in OpenCV axes."""
    pose_valid: Tensor | None = None
    """`[B]` bool: where `pose` is known."""
    extra: dict[str, Any] = field(default_factory=dict)
    """The extra streams, and each one's `<name>_valid`; a mix's `source`; a list's `labels`."""
    distortion: Tensor | None = None
    """`[B,8]` k1 k2 p1 p2 k3 k4 k5 k6 of the image's lens, as in OpenCV, until `undistort`."""
    is_fisheye: Tensor | None = None
    """`[B]` bool, if any camera is one: where `distortion` starts with k1 k2 k3 k4 of OpenCV's fisheye."""
    depth_intrinsics: Tensor | None = None
    """`[B,3,3]` for `depth` as delivered, if it has a camera of its own, until `register`."""
    depth_distortion: Tensor | None = None
    """`[B,8]` for that camera."""
    depth_to_img: Tensor | None = None
    """`[B,4,4]` takes that camera's points into the image's camera, in metres."""
    depth_kinds: Mapping[str, DepthKind] = field(default_factory=dict)
    """By field, where it is known, whether depth is a distance or relative. Batches share it: replace it."""
    hdr: list[Hdr | None] | None = None
    """Each sample's transfer, primaries and peak, if any `img` is HDR and not tone-mapped."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"depth_kinds": {}} | state)  # 0.1.0 pickled none

    def __iter__(self) -> Iterator[Any]:
        return iter((self.img, self.depth, self.file))

    def __contains__(self, key: object) -> bool:
        return key in self.extra or key in FIELDS

    def __getitem__(self, key: str) -> Any:
        # Extras come first, so that a field added in a later release never hides a user's stream.
        if key in self.extra:
            return self.extra[key]
        if key in FIELDS:
            return getattr(self, key)
        raise KeyError(f"a Batch has no {key!r}; its keys are {', '.join([*FIELDS, *self.extra])}")

    def __setitem__(self, key: str, value: Any) -> None:
        if key in FIELDS and key not in self.extra:
            object.__setattr__(self, key, value)
        else:
            self.extra[key] = value

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["extra"][name]
        except KeyError:
            raise AttributeError(f"a Batch has no field or extra stream {name!r}") from None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _ATTRIBUTES:
            self.__dict__[name] = value
        else:
            self.extra[name] = value

    def __repr__(self) -> str:
        keys = (key for key in (*FIELDS, *self.extra) if key != "depth_kinds" or self[key])
        shown = (f"{key}={_sketch(self[key])}" for key in keys if self[key] is not None)
        return f"Batch({', '.join(shown)})"

    def pixel_fields(self) -> dict[str, Tensor]:
        """The tensors that hold frames. Going by shape takes in validity, and whatever a user has added."""
        frames, values = self.img.shape[:-3], {"img": self.img, "depth": self.depth, "valid": self.valid}
        return {
            name: value
            for name, value in (values | self.extra).items()
            if isinstance(value, Tensor) and value.shape[:-3] == frames and value.numel()
        }

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Batch":
        """This batch on `device`. `index`, `timestamp` and `repeated` stay on the host."""
        if isinstance(device, torch.dtype):
            raise ConfigError(
                f"Batch.to takes a device, but got {device}, which would spoil depth, masks and poses.",
                "Set a stream's dtype, as in img={'path': ..., 'dtype': 'float16'}, or convert one field.",
            )

        def move(value: Any) -> Any:
            if type(value) is dict:
                return {name: move(inner) for name, inner in value.items()}
            return value.to(device, non_blocking=non_blocking) if isinstance(value, Tensor) else value

        moved = {name: move(getattr(self, name)) for name in FIELDS if name not in _ON_HOST}
        return replace(self, **moved, extra={name: move(value) for name, value in self.extra.items()})


_ATTRIBUTES = frozenset(each.name for each in fields(Batch))
FIELDS = tuple(each.name for each in fields(Batch) if each.name != "extra")


def _sketch(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)} on {value.device}"
    if isinstance(value, list) and len(value) > 1:
        return f"[{value[0]!r}, and {len(value) - 1} more]"
    return repr(value)
