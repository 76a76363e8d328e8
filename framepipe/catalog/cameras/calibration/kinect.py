"""The calibration that an Azure Kinect attaches to its recordings."""

import json
import re
from typing import Any

import numpy as np

from framepipe import storage
from framepipe.catalog.cameras import rigid
from framepipe.catalog.cameras.calibration.model import Calibrated, Model, Track, from_corner
from framepipe.catalog.video.file import find_track, open_video
from framepipe.errors import ConfigError

_OPENING = re.compile(rb'\{\s*"CalibrationInformation"')
_HEAD_BYTES = 1 << 20
"""Attachments come before the frames. They are sought there, since PyAV 15 does not give their bytes."""
_TERMS = ("cx", "cy", "fx", "fy", "k1", "k2", "k3", "k4", "k5", "k6", "codx", "cody", "p2", "p1")
_COLOUR, _DEPTH = "CALIBRATION_CameraLocationPV0", "CALIBRATION_CameraLocationD0"
_SENSOR_OF_TRACK = {"COLOR": _COLOUR, "DEPTH": _DEPTH, "IR": _DEPTH}
_DEPTH_MODES = {
    (320, 288): (512, 96, 90),
    (640, 576): (1024, 192, 180),
    (512, 512): (512, 0, 0),
    (1024, 1024): (1024, 0, 0),
}
"""By a frame's width and height: the side of the binned sensor, and the frame's left and top on it."""


def read_model(path: str, tracks: list[Track]) -> Model | None:
    """For the image's track and any depth's. None if the file has no calibration."""
    with open_video(path, probe=False) as container:
        found = [find_track(container, path, track) for track in tracks]
        modes = [
            (each.metadata.get("title", ""), each.codec_context.width, each.codec_context.height)
            for each in found
        ]
    with storage.open_file(path) as file:
        head = file.read(_HEAD_BYTES)
    if (opening := _OPENING.search(head)) is None:
        return None
    try:
        stated = json.JSONDecoder().raw_decode(head[opening.start() :].decode("latin-1"))[0]
        sensors = {each["Location"]: each for each in stated["CalibrationInformation"]["Cameras"]}
        used = [sensors[_SENSOR_OF_TRACK[title]] for title, _, _ in modes]
        cameras = [_camera(path, sensor, *mode[1:]) for sensor, mode in zip(used, modes, strict=True)]
        if used[0] is used[-1]:
            return Model(path, cameras[:1])
        return Model(
            path, cameras[:1], depth=cameras[1], depth_to_img=_place(used[0]) @ np.linalg.inv(_place(used[1]))
        )
    except ConfigError:
        raise
    except (ValueError, KeyError, TypeError, ZeroDivisionError) as error:
        raise ConfigError(
            f"camera: the calibration in '{path}' is damaged, or not for {modes}: {error!r}",
            "Give camera.intrinsics, camera.distortion and camera.depth by hand.",
        ) from None


def _camera(path: str, sensor: dict[str, Any], width: int, height: int) -> Calibrated:
    """The terms are shares of the whole sensor, which each mode bins and crops."""
    terms = dict(zip(_TERMS, map(float, sensor["Intrinsics"]["ModelParameters"]), strict=False))
    if (
        not (model := sensor["Intrinsics"]["ModelType"]).endswith("BrownConrady")
        or terms["codx"]
        or terms["cody"]
    ):
        raise ConfigError(
            f"camera: '{path}' has the lens {model}, which is not read", "Give the cameras by hand."
        )
    if sensor["Location"] == _DEPTH:
        side, left, top = _DEPTH_MODES[width, height]
        across, down, above = side, float(side), float(top)
    else:
        across, down, left = width, width * sensor["SensorHeight"] / sensor["SensorWidth"], 0
        above = (down - height) / 2
    terms |= {"fx": terms["fx"] * across, "cx": terms["cx"] * across - left, "w": width}
    terms |= {"fy": terms["fy"] * down, "cy": terms["cy"] * down - above, "h": height}
    return from_corner(path, terms, False)


def _place(sensor: dict[str, Any]) -> rigid.Floats:
    """From the depth camera into this one, in metres."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = np.reshape(sensor["Rt"]["Rotation"], (3, 3)), sensor["Rt"]["Translation"]
    if not rigid.are_rigid(matrix[None])[0]:
        raise ValueError("Rt is no rotation and translation")
    return matrix
