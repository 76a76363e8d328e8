"""Lenses and depth's own camera, as the fields that a batch has for them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from framepipe.config.camera import FISHEYE_ORDER, OPENCV_ORDER, Camera, Distortion

Fields = dict[str, NDArray[Any]]


def coefficients(keys: Distortion) -> NDArray[np.float32]:
    """Eight numbers in OpenCV's order, of which a fisheye has the first four."""
    return np.array(
        [getattr(keys, name) for name in (FISHEYE_ORDER if keys.model == "fisheye" else OPENCV_ORDER)],
        np.float32,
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


def joined(parts: list[Fields]) -> Fields:
    """The sequences' rows. Where only some have a depth camera, the others' is their image's."""
    if any("depth_intrinsics" in part for part in parts):
        parts = [part if "depth_intrinsics" in part else _with_depth_camera(part) for part in parts]
    return {
        name: np.concatenate([part[name] for part in parts])
        for name in parts[0]
        if all(name in part for part in parts)
    }


def _with_depth_camera(fields: Fields) -> Fields:
    same = {f"depth_{name}": fields[name] for name in ("intrinsics", "distortion", "size")}
    return fields | same | {"depth_to_img": np.tile(np.eye(4, dtype=np.float32), (len(fields["size"]), 1, 1))}


def fitted(
    intrinsics: NDArray[np.float32], stated: NDArray[np.float32], size: tuple[int, int]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Matrices for frames of this width and height, and where that is no even scaling of the `stated` one."""
    scale = np.array(size, np.float64) / stated
    if (scale == 1).all() and not np.isnan(intrinsics).any():
        return intrinsics, np.zeros(stated.shape[:-1], np.bool_)
    # Each side of a reduced copy is rounded on its own.
    uneven = np.abs(scale[..., 0] - scale[..., 1]) > (1 / stated).sum(axis=-1)
    scale = np.nan_to_num(np.where(np.isnan(scale), scale[..., ::-1], scale), nan=1)
    matrices = intrinsics.astype(np.float64)
    matrices[..., :2, :] *= scale[..., None]
    centre = matrices[..., :2, 2] + (scale - 1) / 2
    matrices[..., :2, 2] = np.where(np.isnan(centre), (np.array(size) - 1) / 2, centre)
    return matrices.astype(np.float32), uneven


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
