"""The ways in which a file may store depth or flow, other than as plain numbers."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from framepipe.config.model import Model
from framepipe.config.scalars import Finite, Positive
from framepipe.config.shorthand import Shorthand


class _Encoding(Model):
    kind: ClassVar[str] = "depth"


class RotatedBits(_Encoding):
    """16-bit codes whose bits are to be rotated right, as in SUN RGB-D."""

    name: Literal["rotated_bits"] = "rotated_bits"
    bits: int = Field(3, ge=1, le=15)
    """How far to rotate."""


class PackedFloat32(_Encoding):
    """A float32 in the four bytes of an 8-bit RGBA picture, as in TartanAir V2."""

    name: Literal["packed_float32"] = "packed_float32"
    order: Literal["bgra", "rgba", "argb", "abgr"] = "bgra"
    """The channels, from the float's lowest byte to its highest."""


class PackedFloat16(_Encoding):
    """A 16-bit grey picture whose bits are float16, as in VGGT's training sets."""

    name: Literal["packed_float16"] = "packed_float16"


class Log(_Encoding):
    """Codes spaced evenly in log(depth + shift), as in LeRobot. Code 0 is invalid by default."""

    name: Literal["log"] = "log"
    min: Finite = 0.01
    """The depth of the lowest code."""
    max: Finite = 10.0
    """The depth of the highest code."""
    shift: Finite = 3.5
    """Added to depth before the logarithm."""

    @model_validator(mode="after")
    def _ordered(self) -> "Log":
        if not -self.shift < self.min < self.max:
            raise ValueError(f"needs -shift < min < max, found {-self.shift}, {self.min} and {self.max}")
        return self


class FrameRange(_Encoding):
    """Codes spaced evenly over the range that each frame states, as in iw3's PNG files."""

    name: Literal["frame_range"] = "frame_range"
    min: Finite = 0.0
    """The value of the lowest code, in a frame that states no range."""
    max: Finite = 1.0
    """The value of the highest code, in a frame that states no range."""


class Disparity(_Encoding):
    """Stereo disparity: depth is focal_px * baseline_m / (stored / units_per_px + offset_px)."""

    name: Literal["disparity"] = "disparity"
    focal_px: Positive
    """The focal length, in the disparity map's pixels."""
    baseline_m: Positive
    """The distance between the two cameras."""
    units_per_px: Positive = 1.0
    """The stored value of one pixel of disparity: 256 in KITTI."""
    offset_px: Finite = 0.0
    """The difference of the principal points: Middlebury's `doffs`."""


class PackedFlow(_Encoding):
    """Flow in a 16-bit colour picture: (stored - zero) / units_per_px. The defaults are KITTI's."""

    kind: ClassVar[str] = "flow"
    name: Literal["packed_flow"] = "packed_flow"
    order: Literal["rgb", "bgr"] = "rgb"
    """The channels that hold x, y and the flag."""
    valid: Literal["nonzero", "zero", "always"] = "nonzero"
    """What the flag is where the flow is valid."""
    zero: Finite = 32768.0
    """The stored value of no motion."""
    units_per_px: Positive = 64.0
    """The stored value of one pixel of motion."""


_NAMES = [
    "rotated_bits",
    "packed_float32",
    "packed_float16",
    "log",
    "frame_range",
    "disparity",
    "packed_flow",
]


def _named(value: Any) -> Any:
    keys = {"name": value} if isinstance(value, str) else value
    if isinstance(keys, dict) and keys.get("name") not in _NAMES:
        raise ValueError(f"found the name {keys.get('name')!r}; the encodings are {', '.join(_NAMES)}")
    return keys


Encoding = Annotated[
    RotatedBits | PackedFloat32 | PackedFloat16 | Log | FrameRange | Disparity | PackedFlow,
    Field(discriminator="name"),
    Shorthand(_named, {"enum": [*_NAMES]}),
]
