"""Opening a recording, whichever its container."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Protocol

from framepipe import storage
from framepipe.catalog.recording import mcap_file, ros1_file
from framepipe.catalog.recording.container import Message, Place

_SQLITE_SIGNATURE = b"SQLite format 3\0"


class Container(Protocol):
    """Its failures are `OSError` and those of `container.DAMAGE`."""

    def messages(self, warn: Callable[[str], None]) -> Iterator[Message]:
        """Every message that can be read. A warning is a sentence that lacks its subject, the file."""

    def read(self, place: Place, size: int) -> bytes:
        """That many of a message's first bytes."""

    def close(self) -> None: ...


@contextmanager
def open_recording(path: str) -> Iterator[Container]:
    """The content decides the container, whatever the file is called."""
    with storage.open_file(path) as file:
        lead = file.read(len(_SQLITE_SIGNATURE))
        container: Container
        if lead.startswith(ros1_file.SIGNATURE):
            container = ros1_file.Ros1File(file)
        elif lead.startswith(mcap_file.SIGNATURE):
            container = mcap_file.McapFile(file)
        elif lead == _SQLITE_SIGNATURE:
            from framepipe.catalog.recording.sqlite_file import SqliteFile

            container = SqliteFile(file)
        else:
            raise ValueError("it is no ROS 1 bag (version 2.0), .db3 or MCAP file" if lead else "it is empty")
        with closing(container):
            yield container
