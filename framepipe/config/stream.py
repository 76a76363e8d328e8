"""The keys of one stream: `img`, `depth` or an entry of `extra`."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from framepipe.config.encoding import Encoding, Log, RotatedBits
from framepipe.config.model import Model
from framepipe.config.scalars import Finite, Positive
from framepipe.config.shorthand import Shorthand

Kind = Literal["image", "depth", "flow", "mask"]
DecoderName = Literal[
    "auto", "cpu", "gpu", "opencv", "pyav", "array", "dali", "nvimgcodec", "nvdec", "cuda_png", "cuda_array",
    "ros",
]  # fmt: skip
DTypeName = Literal["bool", "uint8", "uint16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]

_Index = Annotated[int, Field(ge=0)]
_Length = Annotated[int, Field(gt=0)]
_Name = Annotated[str, Field(min_length=1)]
_DType = Annotated[
    DTypeName,  # from Python, torch.float32 serves too
    Shorthand(lambda value: str(value).removeprefix("torch."), {"not": {}}),
]
_Values = Annotated[
    tuple[float, ...],
    Shorthand(lambda value: (value,) if isinstance(value, int | float) else value, {"type": "number"}),
]

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_DTYPES: dict[Kind, tuple[str, ...]] = {
    "image": ("uint8", *_FLOATS),
    "depth": (*_FLOATS, "uint8", "uint16", "int32", "int64"),
    "flow": _FLOATS,
    "mask": ("bool", "uint8", "uint16", "int32", "int64", *_FLOATS),
}
_KINDS_OF_KEY: dict[str, tuple[Kind, ...]] = {
    "units_per_meter": ("depth",),
    "relative": ("depth",),
    "tone_map": ("image",),
    "min": ("depth",),
    "max": ("depth",),
    "invalid": ("depth", "flow", "mask"),
}


class Stream(Model):
    """Where a stream's frames are, and how to read their values."""

    path: str | tuple[str, ...]
    """A folder, glob, %06d pattern, list of files, video, ROS recording, or .npy/.npz/HDF5 stack."""
    kind: Kind = "image"
    """What an extra stream holds. This decides its channels, its validity and how transforms treat it."""
    dtype: _DType | None = None
    """By default uint8 for an image, float32 for depth and flow, and for a mask what holds its values."""
    decoder: DecoderName | None = None
    """This stream's decoder, in place of the pipeline's."""
    encoding: Encoding | None = None
    """How the file packs its values: a name, or a mapping with `name` and that encoding's keys."""
    units_per_meter: Positive | Literal["file"] | None = None
    """The stored value of one metre: 1000 for millimetres, or `file` for what it states. Else as stored."""
    measures: Literal["z", "ray"] = "z"
    """What the files hold: z, or the distance along each pixel's ray, which the intrinsics turn into z."""
    relative: bool | None = None
    """Whether larger depth is nearer. `true` also applies the range that a file notes."""
    invalid: _Values | None = None
    """Stored values that mean no measurement. By default [0] once `units_per_meter` is set, else none."""
    min: Finite | None = None
    """Depth below this, in the units delivered, is invalid."""
    max: Finite | None = None
    """Depth above this, in the units delivered, is invalid."""
    upright: bool = True
    """Apply the file's EXIF orientation or display matrix."""
    channel: _Index | _Name | None = None
    """The one channel to read: a number, R, G, B, A, Y (a video's luma), or an EXR channel or layer."""
    key: _Name | None = None
    """The array to read from a .npz or HDF5 file that holds several, such as depth or camera/depth."""
    matrix: Literal["bt601", "bt709", "bt2020"] | None = None
    """A video's colour matrix, in place of its tag."""
    range: Literal["limited", "full"] | None = None
    """A video's range, in place of its tag. For depth, `full` keeps the stored codes."""
    tone_map: bool | None = None
    """Turn PQ and HLG video into ordinary BT.709 pictures. Other frames are left as they are."""
    region: Literal["left", "right", "top", "bottom"] | tuple[_Index, _Index, _Length, _Length] | None = None
    """The part of the upright frame to read: a half, or [x, y, width, height]."""
    track: _Index | _Name | None = None
    """The container's stream index, or its title. By default the first video stream. In a bag, a topic."""
    optional: bool = False
    """For an extra stream: go on without it if no sequence has it."""

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path,) if isinstance(self.path, str) else self.path

    @property
    def divisor(self) -> float:
        """What stored values are divided by. A pipeline has put the file's own unit in place of `file`."""
        assert self.units_per_meter != "file"
        return self.units_per_meter or 1

    @property
    def invalid_values(self) -> tuple[float, ...]:
        """`invalid`, or its default."""
        if self.invalid is not None:
            return self.invalid
        return (0,) if self.units_per_meter or isinstance(self.encoding, Log) else ()

    @property
    def in_meters(self) -> bool:
        return bool(self.units_per_meter or (self.encoding and self.encoding.name in ("disparity", "log")))

    @model_validator(mode="after")
    def _suits_its_kind(self) -> "Stream":
        if self.encoding and self.encoding.kind != self.kind:
            raise self._wrong_kind("encoding", self.encoding.name, (self.encoding.kind,))
        if self.measures == "ray" and self.kind != "depth":
            raise self._wrong_kind("measures", "ray", ("depth",))
        for key, kinds in _KINDS_OF_KEY.items():
            if getattr(self, key) is not None and self.kind not in kinds:
                raise self._wrong_kind(key, getattr(self, key), kinds)
        if self.dtype and self.dtype not in _DTYPES[self.kind]:
            raise ValueError(f"dtype is {self.dtype}, but {self.kind} takes {', '.join(_DTYPES[self.kind])}")
        return self

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> "Stream":
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min is {self.min}, above max {self.max}, so no depth would be valid")
        if self.relative and self.in_meters:
            cause = "units_per_meter" if self.units_per_meter else "its encoding"
            raise ValueError(f"relative is true, but {cause} gives metres; remove one of the two")
        fractional = self.units_per_meter or (self.encoding and not isinstance(self.encoding, RotatedBits))
        if fractional and self.dtype and self.dtype not in _FLOATS:
            cause = "units_per_meter" if self.units_per_meter else "encoding"
            raise ValueError(
                f"dtype is {self.dtype}, but {cause} gives fractions; use float32, or remove {cause}"
            )
        if self.measures == "ray" and self.dtype and self.dtype not in _FLOATS:
            raise ValueError(f"dtype is {self.dtype}, but measures: ray gives fractions; use float32")
        name = self.encoding.name if self.encoding else None
        if name in ("packed_float32", "packed_flow") and self.channel is not None:
            raise ValueError(f"channel is {self.channel!r}, but {name} reads every channel; remove channel")
        if name in ("disparity", "log") and self.units_per_meter not in (None, 1):
            unit = str(self.units_per_meter).removesuffix(".0")
            raise ValueError(
                f"units_per_meter is {unit}, but the {name} encoding already gives metres; "
                "set units_per_meter: null"
            )
        return self

    def _wrong_kind(self, key: str, value: Any, kinds: tuple[str, ...]) -> ValueError:
        return ValueError(
            f"{key} is {value}, but that is for kind {' or '.join(kinds)}, and this stream's kind is "
            f"{self.kind}; remove {key}, or for an extra stream set kind: {kinds[0]}"
        )


def key_of(name: str) -> str:
    """The key under which the stream of this name is set."""
    return name if name in ("img", "depth") else f"extra.{name}"
