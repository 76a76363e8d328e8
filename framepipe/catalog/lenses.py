"""Lenses and depth's own camera, as the fields that a batch has for them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from framepipe.config.camera import OPENCV_ORDER, Camera, Distortion

Fields = dict[str, NDArray[Any]]

_FISHEYE = ("k1", "k2", "k3", "k4", "p1", "p2", "k5", "k6")


def coefficients(keys: Distortion) -> NDArray[np.float32]:
    """Eight numbers in OpenCV's order, of which a fisheye has the first four."""
    return np.array(
        [getattr(keys, name) for name in (_FISHEYE if keys.model == "fisheye" else OPENCV_ORDER)], np.float32
    )


def given_lenses(keys: Camera, rows: int) -> Fields:
    """What the keys themselves state, for each row."""
    fields: Fields = {}
    if keys.distortion:
        fields["distortion"] = coefficients(keys.distortion)
        fields["is_fisheye"] = np.array(keys.distortion.model == "fisheye")
    if keys.depth and keys.depth.distortion:
        fields["depth_distortion"] = coefficients(keys.depth.distortion)
    if keys.depth and keys.depth.to_img:
        fields["depth_to_img"] = np.array(keys.depth.to_img, np.float32)
    return {name: np.broadcast_to(value, (rows, *value.shape)) for name, value in fields.items()}


def without_needless(fields: Fields) -> Fields:
    """A pinhole has no distortion, and no fisheye to tell apart."""
    fields = dict(fields)
    for name in ("is_fisheye", "depth_distortion", "distortion"):
        if (
            name in fields
            and not fields[name].any()
            and not (name == "distortion" and "is_fisheye" in fields)
        ):
            del fields[name]
    return fields
