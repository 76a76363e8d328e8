"""The tables of a ROS 2 bag's `.db3` file. SQLite reads it through a file object, so it may lie anywhere."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from io import BufferedIOBase
from typing import Any

import apsw

from framepipe.catalog.recording.container import Channel, Message, Place


class SqliteFile:
    def __init__(self, file: BufferedIOBase) -> None:
        name = f"framepipe-{id(self)}"
        self._system = _OneFileSystem(name, file)
        flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
        self._database = apsw.Connection("file:bag?immutable=1", flags, name)

    def messages(self, warn: Callable[[str], None]) -> Iterator[Message]:
        try:
            topics: Any = self._database.execute("SELECT id, name, type, serialization_format FROM topics")
            channels = {
                number: Channel(str(topic), str(kind).replace("/msg/", "/"), str(serialization))
                for number, topic, kind, serialization in topics
            }
            rows: Any = self._database.execute("SELECT id, topic_id, timestamp, length(data) FROM messages")
            for row, topic, time, size in rows:
                place = Place(int(row), int(size))
                yield Message(channels[topic], int(time), place, partial(self.read, place))
        except (apsw.Error, KeyError, TypeError) as error:
            raise ValueError(f"it is damaged, or no ROS 2 bag ({error})") from None

    def read(self, place: Place, size: int) -> bytes:
        try:
            with self._database.blob_open("main", "messages", "data", place.offset, False) as blob:
                data = blob.read(size)
        except apsw.Error as error:
            raise ValueError(f"its database is damaged ({error})") from None
        return data

    def close(self) -> None:
        self._database.close(force=True)
        self._system.unregister()


class _OneFileSystem(apsw.VFS):
    def __init__(self, name: str, file: BufferedIOBase) -> None:
        super().__init__(name, "")
        self._file = file

    def xOpen(self, name: object, flags: list[int]) -> Any:
        return _ReadOnlyFile(self._file)


class _ReadOnlyFile:
    """What SQLite asks of an immutable file."""

    def __init__(self, file: BufferedIOBase) -> None:
        self._file = file

    def xRead(self, amount: int, offset: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(amount)

    def xFileSize(self) -> int:
        return self._file.seek(0, io.SEEK_END)

    def xFileControl(self, operation: int, pointer: int) -> bool:
        return False

    def xDeviceCharacteristics(self) -> int:
        return 0

    def xSectorSize(self) -> int:
        return 0

    def xClose(self) -> None:
        """The file is its opener's to close."""
