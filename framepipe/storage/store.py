"""What a place that holds inputs must answer."""

import errno
from collections.abc import Callable
from io import BufferedIOBase
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Allocate = Callable[[int], NDArray[np.uint8]]
"""Gives a buffer of that many bytes, which may be pinned."""
Contents = bytes | memoryview


class Status(NamedTuple):
    kind: Literal["file", "folder", "other"]
    size: int
    version: str
    """Changes whenever the contents may have."""


class StoreError(OSError):
    """The archive or the server is at fault, so nothing can be said of what it holds."""

    def __init__(self, reason: str) -> None:
        super().__init__(errno.EIO, reason)


class ChangedError(StoreError):
    def __init__(self, path: str) -> None:
        super().__init__(
            f"'{path}' has changed since it was opened. Make the pipeline again once it is complete"
        )


class Store(Protocol):
    """Thread-safe. A path is an opaque string, and a failure is an `OSError`."""

    def list(self, folder: str) -> tuple[list[str], list[str]]:
        """The names of a folder's files and of its folders, unsorted."""

    def stat(self, path: str) -> Status:
        """Of what a path leads to."""

    def resolve(self, path: str) -> str:
        """The one name that all paths to a file or folder share."""

    def open(self, path: str) -> BufferedIOBase:
        """For what is read piece by piece: video, stacks and text."""

    def read_whole(self, path: str) -> Contents:
        """A frame's file. One of more than `MAX_FILE_BYTES` is a `DecodeError`, before it is read."""

    def read_range(self, path: str, status: Status, start: int, stop: int) -> bytes:
        """Exactly these bytes of the file that had this status, or a `ChangedError`."""


def absent(path: str, reason: str = "No such file or directory") -> OSError:
    return FileNotFoundError(errno.ENOENT, reason, path)
