"""The only code that opens an input. Each function here asks the `Store` that holds the path."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import BufferedIOBase

import numpy as np
from numpy.typing import NDArray

from framepipe.errors import ConfigError
from framepipe.storage.background import abandon as abandon
from framepipe.storage.encoded import Encoded
from framepipe.storage.fetch import MOST_REQUESTS as MOST_REQUESTS
from framepipe.storage.fetch import Fetcher
from framepipe.storage.paths import is_url
from framepipe.storage.store import Allocate, Status, StoreError
from framepipe.storage.stores import Stores

_STORES = Stores()
_FETCHER = Fetcher(lambda path: _STORES.known(path).read_whole(path))


def _unpinned(size: int) -> NDArray[np.uint8]:
    return np.empty(size, np.uint8)


def list_folder(folder: str) -> tuple[list[str], list[str]]:
    """Its files' and its folders' names. An archive is among the files, though it serves as a folder."""
    return _STORES.current(folder).list(folder)


def stat(path: str) -> Status:
    return _STORES.current(path).stat(path)


def resolve(path: str) -> str:
    return _STORES.current(path).resolve(path)


def open_file(path: str) -> BufferedIOBase:
    return _STORES.known(path).open(path)


def read_files(
    paths: Sequence[str],
    allocate: Allocate = _unpinned,
    limit: int = 1 << 62,
    threads: int = 1,
    upcoming: Iterable[str] = (),
) -> Iterator[Encoded]:
    """Whole files in order, in parts of at most `limit` bytes, or of one file.

    A file that cannot be read raises nothing: it has an entry in its part's `errors`.
    `upcoming` are what this thread will ask for next, on which a slow store makes a start.
    """
    done = 0
    for part in _STORES.read_natively(paths, allocate, limit, threads) if paths else ():
        done += len(part)
        yield part
    if rest := paths[done:]:
        width = MOST_REQUESTS if any(map(is_url, rest)) else threads
        yield from _FETCHER.read(rest, upcoming, allocate, limit, width)


@contextmanager
def remembering() -> Iterator[None]:
    """Within this, a server is asked each question about its files only once."""
    with _STORES.remote.remembering():
        yield


def ffmpeg_input(path: str) -> str | BufferedIOBase:
    """What `av.open` takes for this file. FFmpeg reads a local one by itself, outside the GIL."""
    store = _STORES.known(path)
    return f"file:{os.path.abspath(path)}" if store is _STORES.local else store.open(path)


def kind_of(path: str) -> str | None:
    """As in `Status`; None if nothing is there. An archive or a server that fails is an error."""
    try:
        return stat(path).kind
    except StoreError as error:
        raise ConfigError(f"'{path}' can't be read: {error.strerror}") from None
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
    return not is_url(path) and resolve(path) != os.path.join(resolve(folder), name)
