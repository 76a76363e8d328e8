"""The only code that opens an input. Each function here asks the `Store` that holds the path."""

import os
from collections.abc import Iterator, Sequence
from io import BufferedIOBase

import numpy as np
from numpy.typing import NDArray

from framepipe.storage.encoded import Encoded
from framepipe.storage.local import LocalStore
from framepipe.storage.store import Allocate, Status, Store

_LOCAL = LocalStore()


def _unpinned(size: int) -> NDArray[np.uint8]:
    return np.empty(size, np.uint8)


def store_of(path: str) -> Store:
    return _LOCAL


def list_folder(folder: str) -> tuple[list[str], list[str]]:
    return store_of(folder).list(folder)


def stat(path: str) -> Status:
    return store_of(path).stat(path)


def resolve(path: str) -> str:
    return store_of(path).resolve(path)


def open_file(path: str) -> BufferedIOBase:
    return store_of(path).open(path)


def read_files(
    paths: Sequence[str], allocate: Allocate = _unpinned, limit: int = 1 << 62, threads: int = 1
) -> Iterator[Encoded]:
    """See `Store.read`."""
    return store_of(paths[0]).read(paths, allocate, limit, threads) if paths else iter(())


def ffmpeg_input(path: str) -> str:
    """What `av.open` takes for this file. FFmpeg reads a local one by itself, outside the GIL."""
    return f"file:{os.path.abspath(path)}"


def kind_of(path: str) -> str | None:
    """As in `Status`; None if nothing is there."""
    try:
        return stat(path).kind
    except OSError:
        return None


def exists(path: str) -> bool:
    return kind_of(path) is not None


def is_file(path: str) -> bool:
    return kind_of(path) == "file"


def is_folder(path: str) -> bool:
    return kind_of(path) == "folder"


def is_link(path: str) -> bool:
    folder, name = os.path.split(path)
    return resolve(path) != os.path.join(resolve(folder), name)
