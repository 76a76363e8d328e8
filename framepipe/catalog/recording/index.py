"""Where each image of a recording lies, and the few messages that describe its cameras."""

from array import array
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import numpy as np
from numpy.typing import NDArray

from framepipe import storage
from framepipe.catalog.recording.container import DAMAGE, Channel, Chunk, Message, Place, whole_or_head
from framepipe.catalog.recording.file import open_recording
from framepipe.catalog.recording.image_message import HEAD_BYTES, ImageMessage, holds_images, parse_image
from framepipe.errors import ConfigError

_MAX_NOTE_BYTES = 1 << 20
_MAX_NOTES = 256
"""Of `tf_static`, where each publisher adds its own. Of other topics the first message is kept."""
_MAX_WARNINGS = 5
_MAX_LISTED = 30
_COLUMNS = 4 + len(Chunk._fields)


@dataclass(frozen=True, eq=False)
class Topic:
    """One topic's images, in the order of their stamps."""

    channel: Channel
    encoding: str
    """Of its first image, as is `frame_id`."""
    frame_id: str
    stamped: bool
    """If not, the times are those at which the messages were recorded."""
    table: NDArray[np.int64]
    """For each image its time in nanoseconds, then the numbers of its `Place`."""

    def __len__(self) -> int:
        return len(self.table)

    @property
    def timestamps(self) -> NDArray[np.float64]:
        seconds, nanoseconds = np.divmod(self.table[:, 0], 10**9)
        return np.asarray(seconds + nanoseconds / 1e9)

    def place(self, number: int) -> Place:
        _, offset, size, *chunk = self.table[number].tolist()
        return Place(offset, size, Chunk(*chunk))


@dataclass(frozen=True, eq=False)
class Recording:
    path: str
    topics: dict[str, Topic]
    """Those that hold images."""
    notes: list[tuple[Channel, bytes]]
    """The messages that state a calibration or a unit."""
    warnings: list[str]
    """Each is a sentence that lacks its subject, the file."""

    def topic(self, track: int | str | None, key: str = "track") -> Topic:
        """The one topic that `track` names, with or without its first slash, or matches as a glob."""
        wanted = str(track).lstrip("/") if isinstance(track, str) else None
        names = [name for name in self.topics if name.lstrip("/") == wanted] or [
            name for name in self.topics if wanted and fnmatchcase(name.lstrip("/"), wanted)
        ]
        if len(names) == 1:
            return self.topics[names[0]]
        damage = [f"It {warning}." for warning in self.warnings]
        if not self.topics:
            raise ConfigError(
                f"'{self.path}' holds no images.",
                "Those of type sensor_msgs/Image or CompressedImage are read, as ROS 1 or ROS 2 wrote them.",
                *damage,
            )
        if track is None:
            fault = f"'{self.path}' is a recording, so {key} must name a topic."
        else:
            fault = f"{key} is {track!r}, which matches {len(names) or 'no'} image topics of '{self.path}'."
        listed = [f"  {name} ({len(each):,} x {each.encoding})" for name, each in self.topics.items()]
        raise ConfigError(fault, f"Set {key} to one of:", *listed[:_MAX_LISTED], *damage)


@dataclass
class _Images:
    channel: Channel
    first: ImageMessage
    rows: "array[int]" = field(default_factory=lambda: array("q"))
    """For each image its stamp, its time of recording and its place."""

    def topic(self) -> Topic:
        table = np.array(self.rows, np.int64).reshape(-1, _COLUMNS)
        stamps = table[:, 0]
        stamped = bool(stamps[0] if len(stamps) == 1 else (stamps != stamps[0]).any())
        table = np.delete(table, 1 if stamped else 0, axis=1)
        order = np.argsort(table[:, 0], kind="stable")
        return Topic(self.channel, self.first.encoding, self.first.frame_id, stamped, table[order])


def scan(path: str) -> Recording:
    """Reads the start of every image. Raises an `OSError`, or one of `DAMAGE`."""
    images: dict[str, _Images] = {}
    notes: dict[Channel, list[bytes]] = {}
    warnings: list[str] = []
    with open_recording(path) as container:
        for message in container.messages(warnings.append):
            channel = message.channel
            try:
                if holds_images(channel):
                    _add_image(images, message)
                elif len(notes.get(channel, ())) < _notes_wanted(channel):
                    notes.setdefault(channel, []).append(_start_of(message, _MAX_NOTE_BYTES))
            except (*DAMAGE, OverflowError) as error:
                warnings.append(f"has a message of {channel.topic} that is left out: {error}")
    if storage.is_file(log := f"{path}-wal") and storage.stat(log).size:
        warnings.append(
            "was not closed, and its -wal file is not read. Opening it with sqlite3 merges the two"
        )
    if (more := len(warnings) - _MAX_WARNINGS) > 0:
        warnings[_MAX_WARNINGS:] = [f"has {more:,} more such faults"]
    topics = {name: each.topic() for name, each in sorted(images.items())}
    return Recording(path, topics, [(key, note) for key, kept in notes.items() for note in kept], warnings)


def _add_image(images: dict[str, _Images], message: Message) -> None:
    channel, place = message.channel, message.place
    image = parse_image(_start_of(message, HEAD_BYTES), channel)
    row = array("q", (image.stamp_ns, message.log_time_ns, place.offset, place.size, *place.chunk))
    if channel.topic not in images:
        images[channel.topic] = _Images(channel, image)
    if images[channel.topic].channel != channel:
        raise ValueError(f"it is a {channel.type}, unlike the topic's first")
    images[channel.topic].rows += row


def _start_of(message: Message, wanted: int) -> bytes:
    return whole_or_head(message.channel, message.read, message.place.size, wanted)


def _notes_wanted(channel: Channel) -> int:
    if channel.topic.endswith("tf_static"):
        return _MAX_NOTES
    named = channel.topic.endswith(("camera_info", "/option/Depth Units/value", "/option/Depth_Units/value"))
    return int(named or channel.type == "geometry_msgs/Transform")
