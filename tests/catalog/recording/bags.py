"""Recordings written by rosbags and by the mcap package, which share no code with the readers."""

import functools
from pathlib import Path

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

COLOUR, DEPTH = "/camera/color/image_raw", "/camera/depth/image_raw"
START_NS = 1_700_000_000 * 10**9
STEP_NS = 10**8
CONTAINERS = ["bag", "bag-lz4", "bag-bz2", "db3", "db3-message", "mcap", "mcap-storage", "mcap-message"]
FOREIGN = ["foreign-lz4", "foreign-crc", "foreign-unchunked", "foreign-ros1"]


@functools.cache
def types_of(ros1):
    types = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    if "tf2_msgs/msg/TFMessage" not in types.types:
        types.register(
            get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
        )
    return types


def colour(n):
    return np.random.default_rng(n).integers(0, 256, (6, 10, 3), np.uint8)


def depth(n):
    return np.random.default_rng(n).integers(300, 60000, (6, 10), np.uint16)


def png(pixels):
    return cv2.imencode(".png", pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1].tobytes()


class Bag:
    """Collects messages, which are recorded in the order given, whatever their stamps."""

    def __init__(self, container="bag", big_endian_cdr=False):
        self.kind, _, self.option = container.partition("-")
        self.ros1 = self.kind == "bag" or self.option == "ros1"
        self.types, self.messages, self.big_endian_cdr = types_of(self.ros1), [], big_endian_cdr

    def make(self, kind, *values, **fields):
        return self.types.types[kind.replace("/", "/msg/")](*values, **fields)

    def header(self, stamp_ns=0, frame=""):
        stamp = self.make("builtin_interfaces/Time", *divmod(stamp_ns, 10**9))
        return self.make("std_msgs/Header", *[7] * self.ros1, stamp, frame)

    def add(self, topic, message, tail=b""):
        kind = message.__msgtype__
        if self.ros1:
            data = self.types.serialize_ros1(message, kind)
        else:
            data = self.types.serialize_cdr(message, kind, little_endian=not self.big_endian_cdr)
        self.messages.append((topic, kind, bytes(data) + tail))
        return self

    def image(self, topic, pixels, encoding, stamp_ns=START_NS, *, padding=0, frame="cam", tail=b""):
        rows = np.pad(
            np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding))
        )
        fields = (
            *pixels.shape[:2],
            encoding,
            int(pixels.dtype.byteorder == ">"),
            rows.shape[1],
            rows.ravel(),
        )
        return self.add(topic, self.make("sensor_msgs/Image", self.header(stamp_ns, frame), *fields), tail)

    def compressed(self, topic, data, format, stamp_ns=START_NS):
        fields = self.header(stamp_ns), format, np.frombuffer(data, np.uint8)
        return self.add(topic, self.make("sensor_msgs/CompressedImage", *fields))

    def pairs(self, count):
        for n in range(count):
            self.image(COLOUR, colour(n), "rgb8", START_NS + n * STEP_NS)
            self.image(DEPTH, depth(n), "16UC1", START_NS + n * STEP_NS + 10**6, frame="depth")
        return self

    def camera_info(
        self, topic, k, d=(), model="plumb_bob", p=(0,) * 12, binning=0, roi=(0, 0, 0, 0), size=(10, 6)
    ):
        arrays = (np.array(each, float).ravel() for each in (d, k, np.eye(3), p))
        region = self.make("sensor_msgs/RegionOfInterest", *roi, False)
        fields = self.header(), size[1], size[0], model, *arrays, binning, binning, region
        return self.add(topic, self.make("sensor_msgs/CameraInfo", *fields))

    def static(self, parent, child, shift, turn=(0, 0, 0, 1)):
        parts = self.make("geometry_msgs/Vector3", *shift), self.make("geometry_msgs/Quaternion", *turn)
        transform = self.make("geometry_msgs/Transform", *parts)
        link = self.make("geometry_msgs/TransformStamped", self.header(0, parent), child, transform)
        return self.add("/tf_static", self.make("tf2_msgs/TFMessage", [link]))

    def save(self, folder, name="take"):
        """Gives the file."""
        path = Path(folder) / name
        if self.kind == "foreign":
            return self._save_foreign(path.with_suffix(".mcap"))
        if self.ros1:
            writer = rosbag1.Writer(path := path.with_suffix(".bag"))
            writer.chunk_threshold = 1000
            if self.option:
                writer.set_compression(writer.CompressionFormat[self.option.upper()])
        else:
            plugin = rosbag2.StoragePlugin["MCAP" if self.kind == "mcap" else "SQLITE3"]
            writer = rosbag2.Writer(path, version=8, storage_plugin=plugin)
            if self.option:
                mode = rosbag2.CompressionMode[self.option.upper()]
                writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
        with writer:
            connections = {}
            for n, (topic, kind, data) in enumerate(self.messages):
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, kind, typestore=self.types)
                writer.write(connections[topic], 10**9 + n * 1000, data)
        return path if self.ros1 else next(path.glob(f"*.{self.kind}*"))

    def _save_foreign(self, path):
        from mcap.writer import CompressionType, Writer

        compression = CompressionType.NONE if self.option == "crc" else CompressionType.LZ4
        with path.open("wb") as file:
            writer = Writer(file, 1000, compression, use_chunking=self.option != "unchunked")
            writer.start("ros1" if self.ros1 else "ros2")
            channels = {}
            for n, (topic, kind, data) in enumerate(self.messages):
                if topic not in channels:
                    schema = writer.register_schema(kind.replace("/msg", "") if self.ros1 else kind, "", b"")
                    channels[topic] = writer.register_channel(topic, "ros1" if self.ros1 else "cdr", schema)
                writer.add_message(channels[topic], 10**9 + n * 1000, data, 0)
            writer.finish()
        return path


def streams(path, **depth_keys):
    return {"img": {"path": path, "track": COLOUR}, "depth": {"path": path, "track": DEPTH, **depth_keys}}
