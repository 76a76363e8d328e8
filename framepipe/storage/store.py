"""What a place that holds inputs must answer."""

from collections.abc import Callable, Iterator, Sequence
from io import BufferedIOBase
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from framepipe.storage.encoded import Encoded

Allocate = Callable[[int], NDArray[np.uint8]]
"""Gives a buffer of that many bytes, which may be pinned."""


class Status(NamedTuple):
    kind: Literal["file", "folder", "other"]
    size: int
    version: str
    """Changes whenever the contents may have."""


class Store(Protocol):
    """Picklable and thread-safe. A path is an opaque string, and a failure is an `OSError`."""

    def list(self, folder: str) -> tuple[list[str], list[str]]:
        """The names of a folder's files and of its folders, unsorted."""

    def stat(self, path: str) -> Status:
        """Of what a path leads to."""

    def resolve(self, path: str) -> str:
        """The one name that all paths to a file or folder share."""

    def open(self, path: str) -> BufferedIOBase:
        """For what is read piece by piece: video, stacks and text."""

    def read(self, paths: Sequence[str], allocate: Allocate, limit: int, threads: int) -> Iterator[Encoded]:
        """Whole files in order, in parts of at most `limit` bytes, or of one file.

        A file that cannot be read raises nothing: it has an entry in its part's `errors`.
        """
