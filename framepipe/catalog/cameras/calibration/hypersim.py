"""Hypersim's cameras: a row of one table for each scene, and two HDF5 files for each trajectory.

Many are tilt-shift cameras, whose sensor is not square to their axis. Each is exactly a pinhole camera
that is turned a little, so that turn goes into the poses.
"""

import csv
import functools
import os
import re

import numpy as np

from framepipe import extras, storage
from framepipe.catalog import hdf5
from framepipe.catalog.cameras import rigid
from framepipe.catalog.cameras.calibration.model import Calibrated, Model
from framepipe.catalog.cameras.rigid import Floats
from framepipe.catalog.stacks import READ_ERRORS, unreadable
from framepipe.config.text import read_text
from framepipe.errors import ConfigError
from framepipe.storage.paths import join, last_archive, parent
from framepipe.storage.store import Status

TABLE = "metadata_camera_parameters.csv"

_IMAGE = re.compile(
    r"(?P<scene>.*)[/\\]images[/\\]scene_(?P<camera>cam_\d+)_\w+[/\\]frame\.(?P<frame>\d+)\.[^/\\]*"
)
_RAYS = [f"M_cam_from_uv_{row}{column}" for row in range(3) for column in range(3)]
_COLUMNS = [
    "settings_output_img_width",
    "settings_output_img_height",
    "settings_units_info_meters_scale",
    *_RAYS,
]
_MOST_KEYFRAMES, _MAX_TABLE_BYTES = 1 << 20, 1 << 26


def outside_archive(path: str) -> str:
    """Each scene is downloaded as a zip without the table, so "beside the scenes" is then beside the zips."""
    if os.path.basename(path) == TABLE and (archive := last_archive(path)) and not storage.exists(path):
        return join(parent(archive), TABLE)
    return path


def read_model(path: str, images: list[str]) -> Model:
    """The cameras of these images, which their paths lead to."""
    table, cameras, poses = _table(path, storage.stat(path)), [], rigid.unknown(len(images))
    trajectories: dict[tuple[str, str], tuple[Calibrated, Floats]] = {}
    for n, image in enumerate(images):
        found = _IMAGE.fullmatch(image)
        if not found:
            raise ConfigError(
                f"camera: '{path}' is Hypersim's, but '{image}' is not named as its images are",
                "They are SCENE/images/scene_cam_00_KIND/frame.0000.KIND.jpg, or .hdf5",
            )
        if (key := (found["scene"], found["camera"])) not in trajectories:
            trajectories[key] = _trajectory(path, table, *key)
        camera, keyframes = trajectories[key]
        cameras.append(camera)
        if (frame := int(found["frame"])) < len(keyframes):
            poses[n] = keyframes[frame]
    return Model(path, cameras, images, poses)


@functools.lru_cache(1)
def _table(path: str, status: Status) -> dict[str, dict[str, str]]:
    """Kept, since each of hundreds of scenes asks for it."""
    return {row.get("scene_name", ""): row for row in _rows(path)}


def _rows(path: str) -> list[dict[str, str]]:
    text = read_text(path, _MAX_TABLE_BYTES)
    try:
        return list(csv.DictReader(text.splitlines(), restval=""))
    except csv.Error as error:
        raise ConfigError(f"camera: '{path}' is no table: {error}") from None


def _trajectory(
    path: str, table: dict[str, dict[str, str]], scene: str, camera: str
) -> tuple[Calibrated, Floats]:
    name = os.path.basename(scene)
    if name not in table:
        raise ConfigError(
            f"camera: '{path}' has no scene_name {name}", "Keep the names of the scenes' folders."
        )
    try:
        width, height, meters, *rays = (float(table[name][column]) for column in _COLUMNS)
        pinhole, turn = _as_pinhole(np.reshape(rays, (3, 3)), width, height)
    except (KeyError, ValueError) as error:
        raise ConfigError(f"camera: '{path}' has no good camera for {name}: {error}") from None
    stem = join(scene, os.path.join("_detail", camera, "camera_keyframe"))
    orientations, positions = (
        _array(f"{stem}_orientations.hdf5", (3, 3)),
        _array(f"{stem}_positions.hdf5", (3,)),
    )
    if len(orientations) != len(positions):
        raise ConfigError(
            f"camera: '{stem}_*' has {len(orientations)} orientations for {len(positions)} positions"
        )
    poses = np.tile(np.eye(4), (len(positions), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = orientations @ turn, positions * _meters_per_unit(scene, meters)
    poses[~rigid.are_rigid(poses)] = np.nan
    return pinhole, poses


def _as_pinhole(rays: Floats, width: float, height: float) -> tuple[Calibrated, Floats]:
    """`rays` takes (u, v, 1), from -1 to 1 across and up the frame, to a ray. Gives a camera and its turn."""
    if not (np.isfinite([*rays.flat, width, height]).all() and min(width, height) > 0 > np.linalg.det(rays)):
        raise ValueError("its size or M_cam_from_uv is impossible")
    uv_from_pixel = [[2 / width, 0, 1 / width - 1], [0, -2 / height, 1 - 1 / height], [0, 0, 1]]
    turn, inverse = np.linalg.qr(rays @ np.array(uv_from_pixel, np.float64))
    signs = np.sign(inverse.diagonal())
    matrix = np.linalg.inv(signs[:, None] * inverse)
    (fx, skew, cx), (_, fy, cy), _ = (matrix / matrix[2, 2]).tolist()
    return Calibrated(fx, fy, cx, cy, (0,) * 8, False, width, height, round(skew, 6)), turn * signs


def _meters_per_unit(scene: str, in_table: float) -> float:
    """The scene's own figure comes first, but not every download has it."""
    path = join(scene, os.path.join("_detail", "metadata_scene.csv"))
    for row in _rows(path) if storage.is_file(path) else ():
        if row.get("parameter_name") == "meters_per_asset_unit":
            try:
                return float(row["parameter_value"])
            except (KeyError, ValueError):
                raise ConfigError(f"camera: meters_per_asset_unit in '{path}' is no number") from None
    return in_table


def _array(path: str, each: tuple[int, ...]) -> Floats:
    extras.require("hdf5", path)
    try:
        with storage.open_file(path) as file, hdf5.open_hdf5(file) as opened:
            dataset = hdf5.dataset_at(opened, "dataset")
            if dataset is None or (dataset.shape or ())[1:] != each or len(dataset) > _MOST_KEYFRAMES:
                raise ValueError(
                    f"it has no 'dataset' with {' by '.join(map(str, each))} numbers for each frame"
                )
            return np.asarray(dataset[()], np.float64)
    except READ_ERRORS as error:
        raise unreadable(path, error) from None
