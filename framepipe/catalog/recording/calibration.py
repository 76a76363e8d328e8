"""What a recording states about a topic's camera and its unit of depth."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from framepipe.catalog import rigid
from framepipe.catalog.recording.cache import load_recording
from framepipe.catalog.recording.index import Recording, Topic
from framepipe.catalog.rigid import Floats
from framepipe.errors import ConfigError, DecodeError

Model = Literal["opencv", "fisheye"]

_MODELS: dict[str, Model] = {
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
_REALSENSE = re.compile(r"(?P<stream>(?P<sensor>/?device_\d+/sensor_\d+)/\w+)/image/data")
_TRANSPORT = re.compile("/compressed(Depth)?$")


@dataclass(frozen=True, eq=False)
class Calibration:
    """In framepipe's conventions, which are also those of ROS's optical frames."""

    size: tuple[int, int]
    """The width and height that it is for."""
    intrinsics: Floats
    """`[3,3]`"""
    model: Model
    distortion: tuple[float, ...]
    """k1 k2 p1 p2 k3 k4 k5 k6, or for a fisheye k1 to k4."""
    reference: str
    """Two cameras' places can be compared only if they have the same."""
    to_reference: Floats
    """`[4,4]`, which takes the camera's points to the reference's, in metres."""


def calibration_of(path: str, track: int | str | None) -> Calibration | None:
    """From the `camera_info` beside an image topic, and the static transforms. None if it has none."""
    recording = load_recording(path)
    topic = recording.topic(track)
    name = _TRANSPORT.sub("", topic.channel.topic)
    device = _REALSENSE.fullmatch(name)
    beside = f"{device['stream']}/info/" if device else re.sub("[^/]*$", "", name)
    info = next(_notes(recording, re.escape(f"{beside}camera_info"), "sensor_msgs/CameraInfo"), None)
    if info is None:
        return None
    # ROS 2 spells the fields in lower case.
    matrix, coefficients, projection = (
        np.array(getattr(info, key, getattr(info, key.upper(), ()))) for key in "kdp"
    )
    if not (np.isfinite(matrix).all() and matrix[0] > 0 and matrix[4] > 0):
        return None  # as a driver publishes for a camera that was never calibrated
    matrix = matrix.reshape(3, 3)
    if "rect" in name[len(beside) :] and projection[0] > 0:
        matrix, coefficients = projection.reshape(3, 4)[:, :3], np.zeros(0)
    model, distortion = _distortion(info.distortion_model, coefficients, f"'{path}': {beside}camera_info")
    reference = _device_place(recording, device["stream"]) if device else _frame_place(recording, topic)
    return Calibration(*_as_delivered(info, matrix), model, distortion, *reference)


def units_per_meter_of(path: str, track: int | str | None) -> float | None:
    """A RealSense's `Depth Units`; else what ROS has agreed on for the topic's encoding, if anything."""
    recording = load_recording(path)
    topic = recording.topic(track)
    if device := _REALSENSE.fullmatch(topic.channel.topic):
        for option in _notes(recording, f"{device['sensor']}/option/Depth Units/value", "std_msgs/Float32"):
            if 0 < option.data < np.inf:
                return float(f"{1 / option.data:.7g}")  # a float32 holds 0.001 as 0.00100000005
    return _UNITS_PER_METER.get(topic.encoding.partition(";")[0])


def _as_delivered(info: Any, matrix: Floats) -> tuple[tuple[int, int], Floats]:
    """`camera_info` is for the whole sensor, of which a driver may deliver a binned part."""
    region, (across, down) = info.roi, (max(info.binning_x, 1), max(info.binning_y, 1))
    to_image = [
        [1 / across, 0, (0.5 - region.x_offset) / across - 0.5],
        [0, 1 / down, (0.5 - region.y_offset) / down - 0.5],
        [0, 0, 1],
    ]
    return ((region.width or info.width) // across, (region.height or info.height) // down), np.array(
        to_image
    ) @ matrix


def _distortion(name: str, coefficients: Floats, where: str) -> tuple[Model, tuple[float, ...]]:
    model = _MODELS.get(name, "opencv")
    count = _COEFFICIENTS[model]
    if coefficients[count if name in _MODELS else 0 :].any() or not np.isfinite(coefficients).all():
        raise ConfigError(
            f"{where} has the lens {name!r} with {coefficients.tolist()}, which is not modelled.",
            "Give camera.intrinsics and camera.distortion by hand.",
        )
    return model, (*coefficients.tolist(), *[0.0] * count)[:count]


def _device_place(recording: Recording, stream: str) -> tuple[str, Floats]:
    """RealSense numbers its references, and stores the way from one to the stream."""
    pattern = f"{stream}/tf/[0-9]+"
    for channel, _ in recording.notes:
        if re.fullmatch(pattern, channel.topic):
            for transform in _notes(recording, channel.topic, "geometry_msgs/Transform"):
                return f"tf/{channel.topic.rpartition('/')[2]}", np.asarray(
                    np.linalg.inv(_matrix(transform, recording)), np.float64
                )
    return stream, np.eye(4)


def _frame_place(recording: Recording, topic: Topic) -> tuple[str, Floats]:
    """The top of the tree of static transforms in which the topic's frame hangs."""
    parents = {
        each.child_frame_id.lstrip("/"): each
        for message in _notes(recording, "(.*/)?tf_static", "tf2_msgs/TFMessage")
        for each in message.transforms
    }
    frame, place = topic.frame_id.lstrip("/"), np.eye(4)
    while link := parents.pop(frame, None):  # removed, so that a loop ends
        frame, place = link.header.frame_id.lstrip("/"), _matrix(link.transform, recording) @ place
    return frame or topic.channel.topic, place


def _matrix(transform: Any, recording: Recording) -> Floats:
    shift, turn = transform.translation, transform.rotation
    matrices = rigid.from_quaternions(np.array([[shift.x, shift.y, shift.z, turn.x, turn.y, turn.z, turn.w]]))
    if not rigid.are_rigid(matrices)[0]:
        raise DecodeError(f"'{recording.path}' has a transform that is no rotation and translation.")
    return np.array(matrices[0])


def _notes(recording: Recording, topic_pattern: str, kind: str) -> Iterator[Any]:
    from rosbags.serde import SerdeError

    for channel, message in recording.notes:
        if channel.type == kind and re.fullmatch(topic_pattern, channel.topic):
            ros1 = channel.serialization == "ros1"
            read = _types(ros1).deserialize_ros1 if ros1 else _types(ros1).deserialize_cdr
            try:
                yield read(message, kind.replace("/", "/msg/"))
            except (SerdeError, AssertionError, ValueError):
                raise DecodeError(f"'{recording.path}' has a damaged message on {channel.topic}.") from None


@functools.cache
def _types(ros1: bool) -> Any:
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    types = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    if "tf2_msgs/msg/TFMessage" not in types.types:
        types.register(
            get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
        )
    return types
