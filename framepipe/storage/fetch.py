"""Files that the native reader cannot take: many are read at once on threads, and packed into one buffer."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import islice

import numpy as np

from framepipe import native
from framepipe.errors import DecodeError
from framepipe.storage import background
from framepipe.storage.encoded import Encoded, room_for, unreadable
from framepipe.storage.store import Allocate, Contents

MOST_REQUESTS = 96
"""Under way for one reader. At 30 ms each, that makes 3,000 files a second."""
_FIRST_REQUESTS = 8  # until a file's size is known
_AHEAD_BYTES = 64 << 20


class Fetcher(threading.local):
    """What a thread has begun to read stays its own from one call to the next, so nothing is read twice."""

    def __init__(self, read_whole: Callable[[str], Contents]) -> None:
        self._read_whole = read_whole
        self._begun: dict[str, Future[Contents]] = {}
        self._file_bytes = _AHEAD_BYTES // _FIRST_REQUESTS

    def read(
        self, paths: Sequence[str], upcoming: Iterable[str], allocate: Allocate, limit: int, width: int
    ) -> Iterator[Encoded]:
        """As `storage.read_files`, with up to `width` files under way."""
        queue, begun_to = [*paths, *islice(upcoming, width)], 0
        self._begun = {path: self._begun[path] for path in self._begun.keys() & set(queue)}
        part: list[Contents | DecodeError] = []
        taken = 0
        for at, path in enumerate(paths):
            stop = at + max(min(width, _AHEAD_BYTES // self._file_bytes), 2)
            for each in (path, *queue[begun_to:stop]):
                if each not in self._begun:
                    self._begun[each] = background.start(partial(self._read_whole, each))
            begun_to = max(begun_to, stop)
            file = self._take(path)
            room = room_for(0 if isinstance(file, DecodeError) else len(file))
            if part and taken + room > limit:
                yield _pack(part, allocate)
                part, taken = [], 0
            self._begun.pop(path, None)
            part.append(file)
            taken += room
            # A large file narrows the window at once, and small ones widen it by degrees.
            self._file_bytes = max(room, self._file_bytes * 3 // 4)
        yield _pack(part, allocate)

    def _take(self, path: str) -> Contents | DecodeError:
        try:
            return background.result(self._begun[path])
        except OSError as error:
            return unreadable(path, error)
        except DecodeError as error:
            return error


def _pack(files: list[Contents | DecodeError], allocate: Allocate) -> Encoded:
    errors = {row: file for row, file in enumerate(files) if isinstance(file, DecodeError)}
    contents = [b"" if isinstance(file, DecodeError) else file for file in files]
    sizes = np.array([len(content) for content in contents], np.int64)
    room = room_for(sizes)
    encoded = Encoded(allocate(int(room.sum())), room.cumsum() - room, sizes, errors)
    sources = np.array([np.frombuffer(content, np.uint8).ctypes.data for content in contents], np.int64)
    native.call("copy_files", sources, *encoded.addresses, len(encoded))
    return encoded
