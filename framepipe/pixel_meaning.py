"""What a frame's values stand for. The catalog finds it out, and a `Batch` states it."""

from typing import Literal, NamedTuple

DepthKind = Literal["distance", "relative", "relative_codes"]
"""In relative depth larger is nearer; `relative_codes` is that as a picture or video stores it."""


class Hdr(NamedTuple):
    transfer: Literal["pq", "hlg"]
    primaries: Literal["bt709", "bt2020", "p3"]
    peak: float
    """The brightest light, in cd/m2."""
