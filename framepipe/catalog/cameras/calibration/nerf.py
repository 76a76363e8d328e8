"""The `transforms.json` of nerfstudio, Instant NGP and Blender's NeRF scenes."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from framepipe.catalog.cameras import rigid
from framepipe.catalog.cameras.calibration.colmap import KNOWN_MODELS
from framepipe.catalog.cameras.calibration.model import Calibrated, Model, from_corner
from framepipe.config.text import read_text
from framepipe.errors import ConfigError
from framepipe.wording import some

MAX_BYTES = 256_000_000
FILE_KEYS = {"img": "file_path", "depth": "depth_file_path", "mask": "mask_path"}
"""By stream."""

Frame = dict[str, Any]

_LENS = ("k1", "k2", "k3", "k4", "p1", "p2", "k5", "k6")
"""The first six are in the order of `distortion_params`."""
_NUMBERS = ("fl_x", "fl_y", "cx", "cy", "w", "h", "camera_angle_x", "camera_angle_y", *_LENS)
_READ = {
    *_NUMBERS,
    *FILE_KEYS.values(),
    "transform_matrix",
    "camera_model",
    "is_fisheye",
    "distortion_params",
}
# What says how to train on the scene, or how it came about.
_HARMLESS = re.compile(
    r"aabb.*|applied_.*|.*_filenames|ply_file_path|colmap_im_id|orientation_override|sharpness|rotation|scale|offset"
)


def read_frames(path: str) -> list[Frame]:
    """Each frame's keys, over those at the top. One that is null is left out."""
    try:
        top = json.loads(read_text(path, MAX_BYTES), object_hook=_without_nulls)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"'{path}' is not valid JSON: {error}") from None
    frames = top.pop("frames", None) if isinstance(top, dict) else None
    if not isinstance(frames, list) or not frames:
        raise ConfigError(
            f"'{path}' has no list of frames, as a transforms.json has",
            "A file of one camera's intrinsics goes in camera.intrinsics.",
        )
    for number, frame in enumerate(frames):
        if not isinstance(frame, dict) or not isinstance(frame.get("file_path"), str):
            raise ConfigError(f"{path}, frame {number}: there is no file_path", "Name each frame's image.")
    return [top | frame for frame in frames]


def _without_nulls(keys: Frame) -> Frame:
    return {key: value for key, value in keys.items() if value is not None}


def is_transforms(path: str) -> bool:
    return (
        path.lower().endswith(".json")
        and '"transform_matrix"' in (text := read_text(path, MAX_BYTES))
        and '"file_path"' in text
    )


def read_model(path: str, warn: Callable[[str], None]) -> Model:
    frames = read_frames(path)
    keys = dict.fromkeys(key for frame in frames for key in frame)
    if unread := [key for key in keys if key not in _READ and not _HARMLESS.fullmatch(key)]:
        warn(f"'{path}' has keys that are not read: {some(unread)}")
    cameras = [_camera(f"{path}, frame {number}", frame) for number, frame in enumerate(frames)]
    poses = np.array([_pose(f"{path}, frame {number}", frame) for number, frame in enumerate(frames)])
    with np.errstate(all="ignore"):  # A scene that was scaled in Blender scales its camera's axes too.
        poses[:, :3, :3] /= np.linalg.norm(poses[:, :3, :3], axis=1, keepdims=True)
    poses[~rigid.are_rigid(poses)] = np.nan
    return Model(path, cameras, [frame["file_path"] for frame in frames], poses @ rigid.AXES["opengl"])


def _camera(where: str, frame: Frame) -> Calibrated:
    model = frame.get("camera_model", "OPENCV")
    if model not in KNOWN_MODELS:
        raise ConfigError(
            f"{where}: the camera model {model} is not read", f"These are: {', '.join(KNOWN_MODELS)}"
        )
    listed = frame.get("distortion_params") or []
    if not isinstance(listed, list) or len(listed) not in (0, 6):
        raise ConfigError(f"{where}: distortion_params should be the six numbers {' '.join(_LENS[:6])}")
    terms = {}
    for key, value in (frame | dict(zip(_LENS, listed, strict=False))).items():
        if key in _NUMBERS:
            try:
                terms[key] = float(value)
            except (TypeError, ValueError, OverflowError):
                raise ConfigError(f"{where}: {key} is {value!r:.40}, not a number") from None
    is_fisheye = "FISHEYE" in model or bool(frame.get("is_fisheye"))
    # These tools' k4 of a plain lens is a fourth radial term, where OpenCV's is the divisor's first.
    foreign = ("p1", "p2", "k5", "k6") if is_fisheye else () if model == "FULL_OPENCV" else ("k4", "k5", "k6")
    if found := [name for name in foreign if terms.get(name)]:
        raise ConfigError(
            f"{where}: {found[0]} is {terms[found[0]]:g}, which that camera model does not have",
            "Check camera_model: OPENCV_FISHEYE has k1 to k4, and FULL_OPENCV all of OpenCV's terms.",
        )
    return from_corner(where, _with_focal_lengths(where, terms), is_fisheye)


def _with_focal_lengths(where: str, terms: dict[str, float]) -> dict[str, float]:
    def focal(axis: str, side: str) -> float | None:
        angle = terms.get(f"camera_angle_{axis}")
        if f"fl_{axis}" in terms or angle is None or side not in terms:
            return terms.get(f"fl_{axis}")
        if not 0 < angle < math.pi:
            raise ConfigError(f"{where}: camera_angle_{axis} is {angle:g}", "Give it in radians, below pi.")
        return terms[side] / 2 / math.tan(angle / 2)

    if not terms.keys() & {"w", "h", "fl_x", "fl_y", "cx", "cy"}:
        terms = terms | {"w": 1}  # An angle alone suits frames of any width.
    fx, fy = focal("x", "w"), focal("y", "h")
    if (either := fy if fx is None else fx) is None:
        raise ConfigError(f"{where}: there is no focal length", "Give fl_x, or camera_angle_x with w.")
    return terms | {"fx": either, "fy": either if fy is None else fy}


def _pose(where: str, frame: Frame) -> rigid.Floats:
    pose = np.eye(4)
    if (rows := frame.get("transform_matrix")) is None:
        return pose * np.nan
    try:
        matrix = np.array(rows, np.float64).reshape(-1, 4)
        pose[: max(len(matrix), 3)] = matrix.reshape(max(len(matrix), 3), 4)
    except (TypeError, ValueError, OverflowError):
        raise ConfigError(f"{where}: transform_matrix should be 4x4 or 3x4 numbers, row by row") from None
    return pose
