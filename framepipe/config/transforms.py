"""The entries of `transforms`."""

from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    ValidationError,
    model_validator,
)
from pydantic_core import core_schema

from framepipe.config.model import Model
from framepipe.config.scalars import Finite, Positive
from framepipe.config.shorthand import Shorthand
from framepipe.config.torchvision_transforms import effect, equal_step, is_torchvision, unpacked

_T = TypeVar("_T")
_NUMBER, _ARRAY = {"type": "number"}, {"type": "array"}
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def _repeated(count: int) -> Shorthand:
    return Shorthand(lambda value: (value,) * count if isinstance(value, int | float) else value, _NUMBER)


def _short_for(key: str, *schemas: dict[str, Any]) -> Shorthand:
    return Shorthand(
        lambda value: value if isinstance(value, dict | Model) else {key: value}, {"anyOf": [*schemas]}
    )


_Length = Annotated[int, Field(gt=0, le=1 << 14, strict=True)]
_Size = Annotated[tuple[_Length, _Length], _repeated(2)]
_PerChannel = Annotated[tuple[_T, _T, _T], _repeated(3)]
_Share = Annotated[float, Field(gt=0, le=1)]
_Strength = Annotated[float, Field(ge=0, le=100)]
Filter = Literal["bilinear", "bicubic"]
Axis = Literal["horizontal", "vertical"]
LensStep = Literal["undistort", "register"]
"""These take no value."""


class Resize(Model):
    """Bring every stream to one size."""

    size: _Size | None = None
    """[height, width]."""
    shorter: _Length | None = None
    """The length of the shorter side; the aspect ratio is kept."""
    multiple: _Length | None = None
    """Round each side to the nearest multiple of this. With no key at all, the size is the image's own."""
    filter: Filter | None = None  # None keeps it out of run records, which are compared on resuming
    """For images; `bilinear` by default. All else takes the nearest pixel."""

    @model_validator(mode="after")
    def _one_size(self) -> "Resize":
        if self.size and (self.shorter or self.multiple):
            raise ValueError("size fixes both sides, so shorter and multiple cannot go with it")
        return self


class RandomResizedCrop(Model):
    """Take a random part of each sample, and bring every stream of it to one size."""

    size: _Size
    """[height, width]."""
    scale: Annotated[tuple[_Share, _Share], _repeated(2)] = (0.08, 1)
    """The least and the greatest share of the picture's area."""
    ratio: Annotated[tuple[Positive, Positive], _repeated(2)] = (3 / 4, 4 / 3)
    """The least and the greatest width over height of the part."""
    filter: Filter = "bilinear"
    """For images. All else takes the nearest pixel."""

    @model_validator(mode="after")
    def _least_first(self) -> "RandomResizedCrop":
        for name, (least, most) in {"scale": self.scale, "ratio": self.ratio}.items():
            if least > most:
                raise ValueError(f"{name} is [{least:g}, {most:g}]; put the smaller number first")
        return self


class Fit(Model):
    """Crop as little as gives a size's shape, and bring every stream to that size."""

    sizes: Annotated[tuple[tuple[_Length, _Length], ...], Field(min_length=1)]
    """A list of [height, width]. One is drawn for each batch, the same on every rank."""
    center: Literal["image", "principal_point"] = "image"
    """What comes to lie in the middle."""
    filter: Filter = "bilinear"
    """For images. All else takes the nearest pixel."""


class Pad(Model):
    """Add black, invalid pixels."""

    size: _Size | None = None
    """The least [height, width]; a longer side stays as it is."""
    multiple: _Length | None = None
    """Pad each side up to a multiple of this."""
    align: Literal["top_left", "center"] = "top_left"
    """Where the picture lies in the result."""

    @model_validator(mode="after")
    def _some_size(self) -> "Pad":
        if not self.size and not self.multiple:
            raise ValueError("pad needs size: [height, width] or multiple: n")
        return self


class RandomFlip(Model):
    """Mirror some samples."""

    p: float = Field(0.5, ge=0, le=1)
    """The chance that a sample is mirrored."""
    axis: Axis = "horizontal"
    """`horizontal` swaps left and right."""


class Normalize(Model):
    """(value - mean) / std for each image stream, on values from 0 to 1."""

    mean: _PerChannel[Finite]
    """For R, G and B, or one for all."""
    std: _PerChannel[Positive]
    """For R, G and B, or one for all."""
    dtype: Literal["float16", "bfloat16", "float32"] | None = None
    """By default the stream's own float type, or float32."""

    @model_validator(mode="after")
    def _for_unit_values(self) -> "Normalize":
        if min(self.mean) > 16 and min(self.std) >= 1:
            raise ValueError("is for values up to 255, but they run from 0 to 1; divide mean and std by 255")
        return self


class ColorJitter(Model):
    """Random changes to each image stream, in the order of these keys."""

    brightness: _Strength = 0
    """A factor is drawn from 1 - brightness (at least 0) to 1 + brightness."""
    contrast: _Strength = 0
    """Likewise."""
    saturation: _Strength = 0
    """Likewise."""
    hue: float = Field(0, ge=0, le=0.5)
    """The most by which hue turns either way, as a share of the full circle."""


def _resize(value: Any) -> Any:
    if isinstance(value, str) and value != "img":
        raise ValueError(f"found {value!r}; use [height, width], the shorter side's length, or img")
    if isinstance(value, dict | Model):
        return value
    return {} if isinstance(value, str) else {"shorter" if isinstance(value, int) else "size": value}


def _fit(value: Any) -> Any:
    if isinstance(value, dict | Model):
        return value
    if isinstance(value, list | tuple):
        return {"sizes": [value] if value and isinstance(value[0], int) else value}
    return {"sizes": [(value, value)]}


def _normalize(value: Any) -> Any:
    if isinstance(value, str) and value != "imagenet":
        raise ValueError(f"found {value!r}; use imagenet, or a mapping with mean and std")
    return _IMAGENET if isinstance(value, str) else value


class Step(Model):
    """One transform: a mapping with exactly one of these keys."""

    resize: Annotated[Resize, Shorthand(_resize, {"anyOf": [_ARRAY, _NUMBER, {"const": "img"}]})] | None = (
        None
    )
    """[height, width]; a number for the shorter side; `img` for the image's own size; or a mapping."""
    center_crop: _Size | None = None
    """[height, width], in the image's pixels."""
    random_crop: _Size | None = None
    """[height, width], in the image's pixels."""
    random_resized_crop: Annotated[RandomResizedCrop, _short_for("size", _ARRAY, _NUMBER)] | None = None
    """[height, width], or a mapping."""
    fit: Annotated[Fit, Shorthand(_fit, {"anyOf": [_ARRAY, _NUMBER]})] | None = None
    """[height, width], a list of such sizes, or a mapping."""
    pad: Annotated[Pad, _short_for("size", _ARRAY, _NUMBER)] | None = None
    """[height, width], or a mapping."""
    flip: Axis | None = None
    """Mirror every sample."""
    random_flip: Annotated[RandomFlip, _short_for("p", _NUMBER)] | None = None
    """The chance of a horizontal flip, or a mapping."""
    color_jitter: ColorJitter | None = None
    """Random brightness, contrast, saturation and hue."""
    normalize: Annotated[Normalize, Shorthand(_normalize, {"const": "imagenet"})] | None = None
    """`imagenet`, or a mapping with mean and std."""

    @model_validator(mode="before")
    @classmethod
    def _is_a_mapping(cls, value: Any) -> Any:
        if not isinstance(value, dict | Step):
            raise ValueError(
                f"found {value!r}; write a transform with its value, such as random_flip: 0.5, "
                "or else undistort or register"
            )
        if isinstance(value, dict) and (bare := value.keys() & get_args(LensStep)):
            raise ValueError(f"{min(bare)} takes no value; write the word alone, with no colon")
        return value

    @model_validator(mode="after")
    def _only_one(self) -> "Step":
        given = [name for name, value in self if value is not None]
        if len(given) != 1:
            raise ValueError(
                f"found {' and '.join(given) or 'no value'}; each entry of the list is one transform with "
                f"its value, out of {', '.join(type(self).model_fields)}"
            )
        return self


class _StepOrCallable:
    """Checks all but callables and words as a `Step` alone, so a mistake gives one error, not a union's."""

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return core_schema.no_info_wrap_validator_function(
            _checked,
            handler.generate_schema(Step),
            serialization=core_schema.plain_serializer_function_ser_schema(_described, when_used="always"),
        )

    def __get_pydantic_json_schema__(self, source: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"anyOf": [{"enum": [*get_args(LensStep)]}, handler(source)]}


def _checked(value: Any, as_step: Callable[[Any], Step]) -> Any:
    if isinstance(value, str) and value in get_args(LensStep):
        return value
    if is_torchvision(value):
        return _as_ours(value)
    return value if callable(value) else as_step(value)


def _as_ours(transform: Any) -> Any:
    """The step that equals one of torchvision's transforms; or else the transform, if it can be run."""
    effect(transform)
    with suppress(ValidationError):  # values that only torchvision takes
        if step := equal_step(transform):
            return Step.model_validate(step)
    return transform


def _unpacked(transforms: Any) -> Any:
    """One entry for each transform of a `Compose`, which may also stand for the whole list."""
    if is_torchvision(transforms):
        transforms = [transforms]
    if not isinstance(transforms, list | tuple):
        return transforms
    return [entry for each in transforms for entry in unpacked(each)]


def _described(transform: "Transform") -> Any:
    if isinstance(transform, Step):
        return transform.model_dump(exclude_none=True)
    return transform


Transform = Annotated[Step | LensStep | Callable[[Any], Any], _StepOrCallable()]


def normalizes(step: object) -> bool:
    """Whether it takes colours out of 0..1; with mean 0 and std 1, `normalize` only makes floats."""
    how = step.normalize if isinstance(step, Step) else None
    return how is not None and (any(how.mean) or set(how.std) != {1})


def _in_a_sound_order(transforms: tuple[Transform, ...]) -> tuple[Transform, ...]:
    steps = [
        each for each in transforms if isinstance(each, Step) and (normalizes(each) or each.color_jitter)
    ]
    if any(first.normalize and then.color_jitter for first, then in pairwise(steps)):
        raise ValueError("color_jitter clamps to 0..1, which would undo normalize; put it before normalize")
    return transforms


TransformList = Annotated[
    tuple[Transform, ...], BeforeValidator(_unpacked), AfterValidator(_in_a_sound_order)
]
