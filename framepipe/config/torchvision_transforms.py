"""What each of torchvision's transforms does, and which of ours equals it. This never imports torchvision."""

import math
import re
from collections.abc import Iterator
from typing import Any, Literal

Effect = Literal["colour", "geometry"]

_NO_EFFECT = {"Identity", "ToImage", "ToPureTensor", "PILToTensor"}
_COLOUR = {
    *("ColorJitter", "RandomPhotometricDistort", "RandomChannelPermutation", "RandomErasing", "JPEG"),
    *("GaussianBlur", "GaussianNoise", "RandomAdjustSharpness", "Grayscale", "RandomGrayscale", "RGB"),
    *("RandomAutocontrast", "RandomEqualize", "RandomInvert", "RandomPosterize", "RandomSolarize"),
    *("Normalize", "ToDtype", "ConvertImageDtype", "ToTensor"),
}
_GEOMETRY = {
    *("Resize", "RandomResize", "RandomShortestSize", "ScaleJitter", "RandomResizedCrop"),
    *("CenterCrop", "RandomCrop", "Pad", "RandomZoomOut", "RandomHorizontalFlip", "RandomVerticalFlip"),
    *("RandomRotation", "RandomAffine", "RandomPerspective", "ElasticTransform"),
}
_POLICIES = {"AutoAugment", "RandAugment", "TrivialAugmentWide", "AugMix"}
_DECIDE_THE_CALL = {"__call__", "forward", "_transformed_types"}
_FILTERS = {"bilinear": "bilinear", "bicubic": "bicubic", 2: "bilinear", 3: "bicubic"}  # and Pillow's numbers


def is_torchvision(transform: object) -> bool:
    """Not so a `Lambda`, or a container of the user's own callables alone: those take a `Batch`."""
    return any(map(_is_theirs, _leaves(transform)))


def unpacked(transform: Any) -> Iterator[Any]:
    """The entries of `transforms` that it stands for."""
    name = type(transform).__name__
    if not is_torchvision(transform):
        yield transform
    elif name == "Compose" or (name == "Sequential" and _held(transform)):
        for inner in _held(transform):
            yield from unpacked(inner)
    elif name not in _NO_EFFECT:
        yield transform


def effect(transform: Any) -> Effect:
    """Raises a `ValueError` for what cannot be applied to a sample's streams."""
    effects = {_effect(leaf) for leaf in _leaves(transform) if type(leaf).__name__ not in _NO_EFFECT}
    if len(effects) > 1:
        raise ValueError(
            f"this {type(transform).__name__} both changes colour and moves pixels; "
            "give each kind a container of its own"
        )
    return effects.pop() if effects else "colour"


def equal_step(transform: Any) -> dict[str, Any] | None:
    """As it would be written in YAML."""
    match type(transform).__name__:
        case "Resize" if (method := _filter(transform)) and transform.max_size is None:
            size = transform.size
            return {"resize": ({"shorter": size[0]} if len(size) == 1 else {"size": size}) | method}
        case "RandomResizedCrop" if method := _filter(transform):
            scale = [min(max(share, 1e-9), 1) for share in transform.scale]
            how = {"size": transform.size, "scale": scale, "ratio": transform.ratio}
            return {"random_resized_crop": how | method}
        case "CenterCrop":
            return {"center_crop": transform.size}
        case "RandomCrop" if not (transform.padding or transform.pad_if_needed):
            return {"random_crop": transform.size}
        case "RandomHorizontalFlip":
            return {"random_flip": {"p": transform.p}}
        case "RandomVerticalFlip":
            return {"random_flip": {"p": transform.p, "axis": "vertical"}}
        case "ColorJitter":
            return _color_jitter(transform)
        case "Normalize":
            mean, std = ([*map(float, each)] for each in (transform.mean, transform.std))
            return {"normalize": {"mean": mean * (3 // len(mean)), "std": std * (3 // len(std))}}
        case "ToDtype" | "ConvertImageDtype" | "ToTensor" if getattr(transform, "scale", True):
            dtype = str(getattr(transform, "dtype", "float32")).removeprefix("torch.")
            return {"normalize": {"mean": 0, "std": 1, "dtype": dtype}}
    return None


def _is_theirs(transform: object) -> bool:
    """So is a subclass that leaves the call to torchvision, which would hand a `Batch` back untouched."""
    kind = type(transform)
    if hasattr(transform, "lambd"):
        return False
    owner = next((base for base in kind.__mro__ if vars(base).keys() & _DECIDE_THE_CALL), kind)
    return owner.__module__.startswith("torchvision.transforms")


def _held(transform: Any) -> list[Any]:
    """What a container holds. torchvision's manual offers torch's `Sequential` in place of `Compose`."""
    if (type(transform).__module__, type(transform).__name__) == ("torch.nn.modules.container", "Sequential"):
        return list(transform)
    return list(getattr(transform, "transforms", ())) if _is_theirs(transform) else []


def _leaves(transform: Any) -> Iterator[Any]:
    if held := _held(transform):
        for inner in held:
            yield from _leaves(inner)
    else:
        yield transform


def _effect(transform: object) -> Effect:
    name, module = type(transform).__name__, type(transform).__module__
    if module.startswith("torchvision.transforms.v2"):
        dtype = str(getattr(transform, "dtype", "")).removeprefix("torch.")
        if re.search(r"int(16|32|64)|\bint8", dtype) and getattr(transform, "scale", True):
            raise ValueError(
                f"this {name} scales to the whole range of {dtype}, but later transforms take "
                "whole numbers as 0 to 255; scale to a float type"
            )
        if name in _COLOUR | _GEOMETRY:
            return "colour" if name in _COLOUR else "geometry"
        if name in _POLICIES:
            raise ValueError(
                f"torchvision's {name} shears and turns the image alone, so depth could not follow; "
                "put the colour transforms that you want in a RandomChoice"
            )
    elif module.startswith("torchvision."):
        raise ValueError(f"this {name} is of torchvision's first API; take it from torchvision.transforms.v2")
    raise ValueError(
        f"what {name} would do to a sample's streams is not known; use it in your own loop, "
        "or, if it changes colour alone, as an entry of its own: lambda batch: {'img': f(batch.img)}"
    )


def _filter(transform: Any) -> dict[str, str] | None:
    method = _FILTERS.get(getattr(transform.interpolation, "value", transform.interpolation))
    return {"filter": method} if method and transform.antialias else None


def _color_jitter(transform: Any) -> dict[str, Any] | None:
    """Ours draws evenly around no change."""
    strengths = {}
    for name, centre in {"brightness": 1, "contrast": 1, "saturation": 1, "hue": 0}.items():
        low, high = getattr(transform, name) or (centre, centre)
        strength = strengths[name] = high - centre
        if not math.isclose(low, max(1 - strength, 0) if centre else -strength, abs_tol=1e-9):
            return None
    return {"color_jitter": strengths}
