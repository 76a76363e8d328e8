"""How RealSense's SDK notes a stream's camera: as typed messages in a `.bag`, and as text in a `.db3`."""

import re
from types import SimpleNamespace
from typing import Any

import numpy as np

from framepipe.catalog.cameras.rigid import Floats
from framepipe.catalog.recording.index import Recording
from framepipe.catalog.recording.notes import damaged, matrix_of, notes_of

_IMAGES = re.compile(r"(/?device_\d+/sensor_\d+/\w+)/image/data(/\w+)?")


def stream_of(topic: str) -> str | None:
    """What a stream's topics start with; None if this is not one of the SDK's."""
    found = _IMAGES.fullmatch(topic)
    return found[1] if found else None


def camera_info(recording: Recording, stream: str) -> Any | None:
    """With the fields of a `sensor_msgs/CameraInfo`."""
    for note in notes_of(recording, f"{stream}/camera_info", "std_msgs/String"):
        text = dict(pair.partition("=")[::2] for pair in note.data.split(";"))
        try:
            fx, fy, cx, cy = (float(text[key]) for key in ("fx", "fy", "ppx", "ppy"))
            return SimpleNamespace(
                width=int(text["width"]),
                height=int(text["height"]),
                k=[fx, 0, cx, 0, fy, cy, 0, 0, 1],
                d=list(map(float, text["coeffs"].split(","))),
                distortion_model=text["model"],
            )
        except (KeyError, ValueError):
            raise damaged(recording, f"{stream}/camera_info") from None
    return next(notes_of(recording, f"{stream}/info/camera_info", "sensor_msgs/CameraInfo"), None)


def place(recording: Recording, stream: str) -> tuple[str, Floats] | None:
    """A `.bag` numbers its references, and has the way from one to the stream. A `.db3` has `tf_static`."""
    for channel, _ in recording.notes:
        if reference := re.fullmatch(f"{stream}/(tf/[0-9]+)", channel.topic):
            for transform in notes_of(recording, channel.topic, "geometry_msgs/Transform"):
                return reference[1], np.asarray(np.linalg.inv(matrix_of(transform, recording)), np.float64)
    return None


def units_per_meter(recording: Recording, stream: str) -> float | None:
    topic = f"{stream.rpartition('/')[0]}/option/Depth[ _]Units/value"
    for kind in ("std_msgs/Float32", "std_msgs/String"):
        for option in notes_of(recording, topic, kind):
            try:
                unit = 1 / float(option.data)
            except (ValueError, ZeroDivisionError):
                raise damaged(recording, "Depth Units") from None
            # A float32 holds 0.001 as 0.00100000005.
            return float(f"{unit:.6g}") if 0 < unit < np.inf else None
    return None
