"""The table of cameras that each reader gives."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import isfinite, nan
from typing import NamedTuple

from framepipe.catalog.cameras.calibration.image_names import ImageNames
from framepipe.catalog.cameras.rigid import Floats
from framepipe.config.camera import FISHEYE_ORDER, OPENCV_ORDER
from framepipe.errors import ConfigError

Track = int | str | None


class Calibrated(NamedTuple):
    """One camera, with pixel centres at whole numbers."""

    fx: float
    fy: float
    cx: float
    cy: float
    """NaN for the middle of the frame."""
    distortion: tuple[float, ...]
    is_fisheye: bool
    width: float
    height: float
    """Of the frames that it is for; NaN where that is not stated."""
    skew: float = 0


@dataclass(frozen=True, eq=False)
class Model:
    path: str
    cameras: list[Calibrated]
    names: list[str] | None = None
    """Of the images, each with its place in `cameras` and `poses`. None if one camera serves every image."""
    poses: Floats | None = None
    """Camera-to-world in OpenCV's axes, or NaN."""
    depth: Calibrated | None = None
    depth_to_img: Floats | None = None

    @cached_property
    def image_names(self) -> ImageNames:
        return ImageNames(self.names or [])

    @cached_property
    def commonest(self) -> Calibrated:
        return Counter(self.cameras).most_common(1)[0][0]


def from_corner(where: str, terms: Mapping[str, float], is_fisheye: bool) -> Calibrated:
    """From numbers by name, for which the first pixel's centre is at (0.5, 0.5)."""
    for name, value in terms.items():
        if not (isfinite(value) and abs(value) < 1e30) or (name in ("fx", "fy", "w", "h") and value <= 0):
            raise ConfigError(
                f"{where}: {name} is {value:g}", "A focal length or a size is above 0, and all are finite."
            )
    distortion = tuple(terms.get(name, 0.0) for name in (FISHEYE_ORDER if is_fisheye else OPENCV_ORDER))
    cx, cy, width, height = (terms.get(name, nan) for name in ("cx", "cy", "w", "h"))
    return Calibrated(terms["fx"], terms["fy"], cx - 0.5, cy - 0.5, distortion, is_fisheye, width, height)
