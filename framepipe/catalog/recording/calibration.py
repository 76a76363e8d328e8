"""What a recording states about a topic's camera and its unit of depth."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from framepipe.catalog.cameras.rigid import Floats
from framepipe.catalog.recording import realsense
from framepipe.catalog.recording.cache import load_recording
from framepipe.catalog.recording.index import Recording, Topic
from framepipe.catalog.recording.notes import matrix_of, notes_of
from framepipe.errors import ConfigError

LensModel = Literal["opencv", "fisheye"]

_MODELS: dict[str, LensModel] = {
    "plumb_bob": "opencv",
    "rational_polynomial": "opencv",
    "equidistant": "fisheye",
    "fisheye": "fisheye",
    # RealSense's names. Two take the tangential terms after the radial: hundredths of a pixel in its lenses.
    "Brown Conrady": "opencv",
    "Modified Brown Conrady": "opencv",
    "Inverse Brown Conrady": "opencv",
    "Kannala Brandt4": "fisheye",
}
_COEFFICIENTS = {"opencv": 8, "fisheye": 4}
_UNITS_PER_METER = {"16UC1": 1000.0, "32FC1": 1.0, "64FC1": 1.0}
_RECTIFIED = re.compile("(?<![a-z])rect")
_TRANSPORT = re.compile("/compressed(Depth)?$")


@dataclass(frozen=True, eq=False)
class Calibration:
    """In framepipe's conventions, which are also those of ROS's optical frames."""

    size: tuple[int, int]
    """The width and height that it is for."""
    intrinsics: Floats
    """`[3,3]`"""
    model: LensModel
    distortion: tuple[float, ...]
    """k1 k2 p1 p2 k3 k4 k5 k6, or for a fisheye k1 to k4."""
    reference: str
    """Two cameras' places can be compared only if they have the same."""
    to_reference: Floats
    """`[4,4]`, which takes the camera's points to the reference's, in metres."""
    along_baseline: Floats
    """`[3]`: what a stereo pair's second camera adds to the first one's points."""


def calibration_of(path: str, track: int | str | None) -> Calibration | None:
    """From the `camera_info` beside an image topic, and the static transforms. None if it has none."""
    recording = load_recording(path)
    topic = recording.topic(track)
    folder, slash, name = _TRANSPORT.sub("", topic.channel.topic).rpartition("/")
    if stream := realsense.stream_of(topic.channel.topic):
        info: Any = realsense.camera_info(recording, stream)
    else:
        beside = re.escape(f"{folder}{slash}camera_info")
        info = next(notes_of(recording, beside, "sensor_msgs/CameraInfo"), None)
    # ROS 2 spells the fields in lower case.
    matrix, coefficients, projection = (
        np.array(getattr(info, key, getattr(info, key.upper(), [0])), float) for key in "kdp"
    )
    if not (np.isfinite(matrix).all() and matrix[0] > 0 and matrix[4] > 0):
        return None  # also what a driver publishes for a camera that was never calibrated
    matrix = matrix.reshape(3, 3)
    shift = np.zeros(3)
    if np.isfinite(projection).all() and projection[0] > 0 and projection[5] > 0:
        shift[:2] = projection[[3, 7]] / projection[[0, 5]]
        if _RECTIFIED.search(name):
            matrix, coefficients = projection.reshape(3, 4)[:, :3], np.zeros(0)
    lens = _distortion(info.distortion_model, coefficients, f"'{path}': {topic.channel.topic}")
    place = (realsense.place(recording, stream) if stream else None) or _frame_place(recording, topic)
    return Calibration(*_as_delivered(info, matrix), *lens, *place, shift)


def units_per_meter_of(path: str, track: int | str | None) -> float | None:
    """A RealSense's `Depth Units`; else what ROS has agreed on for the topic's encoding, if anything."""
    recording = load_recording(path)
    topic = recording.topic(track)
    if stream := realsense.stream_of(topic.channel.topic):
        return realsense.units_per_meter(recording, stream)
    return _UNITS_PER_METER.get(topic.encoding.partition(";")[0])


def _as_delivered(info: Any, matrix: Floats) -> tuple[tuple[int, int], Floats]:
    """`camera_info` is for the whole sensor, of which a driver may deliver a binned part."""
    if not hasattr(info, "roi"):
        return (info.width, info.height), matrix
    region, (across, down) = info.roi, (max(info.binning_x, 1), max(info.binning_y, 1))
    to_image = [
        [1 / across, 0, (0.5 - region.x_offset) / across - 0.5],
        [0, 1 / down, (0.5 - region.y_offset) / down - 0.5],
        [0, 0, 1],
    ]
    return ((region.width or info.width) // across, (region.height or info.height) // down), np.array(
        to_image
    ) @ matrix


def _distortion(name: str, coefficients: Floats, where: str) -> tuple[LensModel, tuple[float, ...]]:
    model = _MODELS.get(name, "opencv")
    count = _COEFFICIENTS[model]
    if coefficients[count if name in _MODELS else 0 :].any() or not np.isfinite(coefficients).all():
        raise ConfigError(
            f"{where} has the lens {name!r} with {coefficients.tolist()}, which is not modelled.",
            "Give camera.intrinsics and camera.distortion by hand.",
        )
    return model, (*coefficients.tolist(), *[0.0] * count)[:count]


def _frame_place(recording: Recording, topic: Topic) -> tuple[str, Floats]:
    """The top of the tree of static transforms in which the topic's frame hangs."""
    parents = {
        each.child_frame_id.lstrip("/"): each
        for message in notes_of(recording, "(.*/)?tf_static", "tf2_msgs/TFMessage")
        for each in message.transforms
    }
    frame, place = topic.frame_id.lstrip("/"), np.eye(4)
    while link := parents.pop(frame, None):  # removed, so that a loop ends
        frame, place = link.header.frame_id.lstrip("/"), matrix_of(link.transform, recording) @ place
    return frame or topic.channel.topic, place
