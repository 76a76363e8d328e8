"""What a video states about its high dynamic range."""

import struct
from typing import Literal

import av

from framepipe.pixel_meaning import Hdr

_TRANSFERS: dict[int, Literal["pq", "hlg"]] = {16: "pq", 18: "hlg"}  # codes of ITU-T H.273
_PRIMARIES: dict[int, Literal["bt709", "bt2020", "p3"]] = {1: "bt709", 9: "bt2020", 12: "p3"}
_USUAL_PEAK = 1000.0
"""HLG's reference display, and what most PQ that states nothing was graded on."""


def hdr_of(picture: av.VideoFrame, tags: list[tuple[int, int]]) -> Hdr | None:
    """`tags` are codes of primaries and transfer, the most trusted first."""
    transfer = next((code for _, code in tags if code not in (0, 2)), 0)
    if transfer not in _TRANSFERS:
        return None
    primaries = _PRIMARIES[next((code for code, _ in tags if code in _PRIMARIES), 9)]
    stated = _stated_peak(picture) if _TRANSFERS[transfer] == "pq" else 0
    return Hdr(_TRANSFERS[transfer], primaries, stated if 100 <= stated <= 10000 else _USUAL_PEAK)


def _stated_peak(picture: av.VideoFrame) -> float:
    """The mastering display's, or else MaxCLL."""
    if (mastering := picture.side_data.get("MASTERING_DISPLAY_METADATA")) is not None:
        *_, top, bottom, _, has_luminance = struct.unpack_from("22i", bytes(mastering))
        if has_luminance and top and bottom:
            return float(top / bottom)
    light = picture.side_data.get("CONTENT_LIGHT_LEVEL")
    return 0 if light is None else float(struct.unpack_from("I", bytes(light))[0])
