"""The few messages of a recording that are no images, as objects."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from framepipe.catalog.cameras import rigid
from framepipe.catalog.recording.index import Recording
from framepipe.errors import DecodeError


def notes_of(recording: Recording, topic_pattern: str, kind: str) -> Iterator[Any]:
    from rosbags.serde import SerdeError

    for channel, message in recording.notes:
        if channel.type == kind and re.fullmatch(topic_pattern, channel.topic):
            ros1 = channel.serialization == "ros1"
            read = _types(ros1).deserialize_ros1 if ros1 else _types(ros1).deserialize_cdr
            try:
                yield read(message, kind.replace("/", "/msg/"))
            except (SerdeError, AssertionError, ValueError):
                raise damaged(recording, channel.topic) from None


def damaged(recording: Recording, topic: str) -> DecodeError:
    return DecodeError(f"'{recording.path}' has a damaged message on {topic}.")


def matrix_of(transform: Any, recording: Recording) -> rigid.Floats:
    """Of a `geometry_msgs/Transform`."""
    shift, turn = transform.translation, transform.rotation
    matrices = rigid.from_quaternions(np.array([[shift.x, shift.y, shift.z, turn.x, turn.y, turn.z, turn.w]]))
    if not rigid.are_rigid(matrices)[0]:
        raise DecodeError(f"'{recording.path}' has a transform that is no rotation and translation.")
    return np.array(matrices[0])


@functools.cache
def _types(ros1: bool) -> Any:
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    types, kind = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE), "tf2_msgs/msg/TFMessage"
    if kind not in types.types:
        types.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", kind))
    return types
