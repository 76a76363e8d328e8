"""OpenEXR files, and which of their named channels serve a stream."""

import io
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framepipe.config.stream import Stream
from framepipe.decode.arrays import exr_header
from framepipe.decode.stills.picture import check_size

SIGNATURE = b"\x76\x2f\x31\x01"

_LIBRARY_ERRORS = (RuntimeError, UnicodeError, KeyError, IndexError, TypeError, OverflowError)
_DEPTH_LAYERS = ("depth", "z", "distance")
_COLOUR_LAYERS = ("combined", "color", "colour", "rgb", "rgba", "image", "beauty")
_FLOW_LAYERS = ("flow", "forward", "motion", "vector")
_ORDERS = ("RGB", "XYZ", "XY", "UV", "RG", "Y", "V", "Z")


def read(data: bytes, stream: Stream) -> list[NDArray[Any]]:
    """The stream's channels, each `[H,W]`, over the display window."""
    import OpenEXR

    headers = read_headers(data)
    try:
        wanted = choose_channels([each.name for header in headers for each in header["channels"]], stream)
        file = OpenEXR.File(io.BytesIO(data), separate_channels=True)
    except _LIBRARY_ERRORS:
        raise ValueError(exr_header.DAMAGED) from None
    if len(file.parts) != len(headers):  # the library leaves out a part that it cannot read
        raise ValueError("its pixels are damaged or cut short")
    found = {name: (each, part.header) for part in file.parts[::-1] for name, each in part.channels.items()}
    return [_displayed(*found[name], stream) for name in wanted]


def read_headers(data: bytes) -> list[dict[str, Any]]:
    """Each part's attributes. Raises a `ValueError` for a file that is damaged, deep or too large."""
    import OpenEXR

    exr_header.parse(exr_header.read_attributes(memoryview(data))[0])
    try:
        headers = [part.header for part in OpenEXR.File(io.BytesIO(data), header_only=True).parts]
        _check(headers)
    except _LIBRARY_ERRORS:
        raise ValueError(exr_header.DAMAGED) from None
    return headers


def choose_channels(names: list[str], stream: Stream) -> list[str]:
    layers: dict[str, dict[str, str]] = {}
    for name in names:
        layer, _, letter = name.rpartition(".")
        layers.setdefault(layer, {})[letter.upper()] = name
    if isinstance(stream.channel, str):
        exact = [name for name in names if name == stream.channel]
        chosen = exact[:1] or [name for name in names if name.lower() == stream.channel.lower()][:1]
        chosen = chosen or _in_order(layers.get(stream.channel, {}))
        fault = f"it has no channel or layer {stream.channel!r}"
    else:
        chosen = _default(layers, stream)
        fault = f"it is not plain which of its channels hold the {stream.kind}"
    if not chosen:
        raise ValueError(f"{fault}; set `channel` to one of {', '.join(names[:40])}")
    return chosen


def _default(layers: dict[str, dict[str, str]], stream: Stream) -> list[str]:
    plain = layers.get("", {})
    if stream.kind == "depth" and stream.channel is None:
        for letter in ("Z", "DEPTH"):
            if letter in plain and (letter != "Z" or "X" not in plain):  # X, Y, Z are points or normals
                return [plain[letter]]
    usual = {"depth": _DEPTH_LAYERS, "image": _COLOUR_LAYERS, "flow": _FLOW_LAYERS}.get(
        stream.kind, ("mask",)
    )
    named = _named(layers, usual)
    if named and not (plain and stream.kind == "image"):
        return _in_order(layers[named[0]]) if len(named) == 1 else []
    if stream.kind == "image" and ("RY" in plain or not {"R", "Y"} & {*plain}) and len(plain) > 1:
        return []  # luminance with subsampled chroma would come out grey
    return _in_order(plain or (next(iter(layers.values())) if len(layers) == 1 else {}))


def _named(layers: Collection[str], usual: tuple[str, ...]) -> list[str]:
    return [layer for layer in layers if layer.rpartition(".")[2].lower() in usual]


def _in_order(layer: dict[str, str]) -> list[str]:
    letters = next((order for order in _ORDERS if all(letter in layer for letter in order)), None)
    if letters is None:
        return list(layer.values()) if len(layer) == 1 else []
    return [layer[letter] for letter in letters]


def _check(headers: list[dict[str, Any]]) -> None:
    channels = sum(len(header["channels"]) for header in headers)
    for header in headers:
        if "deep" in str(header.get("type", "")):
            raise ValueError("it is a deep EXR file, with many samples a pixel; flatten it first")
        for window in ("dataWindow", "displayWindow"):
            left, top, right, bottom = _edges(header[window])
            # The library reads every channel, wanted or not; none takes under 2 bytes.
            check_size(right - left, bottom - top, 16 * channels)


def _edges(window: Any) -> tuple[int, int, int, int]:
    (left, top), (right, bottom) = window
    return int(left), int(top), int(right) + 1, int(bottom) + 1


def _displayed(channel: Any, header: dict[str, Any], stream: Stream) -> NDArray[Any]:
    """Renderers store only a picture's busy part, or more than all of it."""
    if (channel.xSampling, channel.ySampling) != (1, 1):
        raise ValueError(f"its channel {channel.name} is subsampled, which is not supported")
    pixels: NDArray[Any] = channel.pixels
    data, display = _edges(header["dataWindow"]), _edges(header["displayWindow"])
    if data == display:
        return pixels
    nothing = np.nan if pixels.dtype.kind == "f" and stream.kind != "image" else 0
    shown = np.full((display[3] - display[1], display[2] - display[0]), nothing, pixels.dtype)
    left, top = max(data[0], display[0]), max(data[1], display[1])
    right, bottom = max(left, min(data[2], display[2])), max(top, min(data[3], display[3]))
    shown[top - display[1] : bottom - display[1], left - display[0] : right - display[0]] = pixels[
        top - data[1] : bottom - data[1], left - data[0] : right - data[0]
    ]
    return shown
