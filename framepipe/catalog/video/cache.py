"""Video indexes, made once and kept in the user's cache."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import fields
from typing import Any

import av
import numpy as np

from framepipe import storage, user_cache
from framepipe.catalog.fingerprint import changed
from framepipe.catalog.video.index import VideoIndex
from framepipe.catalog.video.scan import scan
from framepipe.errors import DecodeError
from framepipe.pixel_meaning import Hdr

_VERSION = 3
_THREADS = 4


def load_index(path: str, track: int | str | None) -> VideoIndex:
    """The index of a track, from the user's cache unless the file has changed."""
    try:
        status = storage.stat(path)
        return user_cache.index(
            "videos",
            f"{_VERSION} {track!r} {storage.resolve(path)}",
            [status.size, status.version, av.__version__],
            scan=lambda: scan(path, track),
            pack=_pack,
            unpack=_unpack,
        )
    except OSError as error:
        raise DecodeError(f"{path} cannot be read: {error.strerror}.") from None


Indexes = dict[tuple[str, int | str | None], Future[VideoIndex]]
"""By path and track. `result()` gives the index, or raises its error."""


def index_all(tracks: Iterable[tuple[str, int | str | None]]) -> Indexes:
    """Several at once: decoding a short clip's first picture takes longer than reading all its packets."""
    threads: list[threading.Thread] = []
    pool = ThreadPoolExecutor(
        min(_THREADS, os.cpu_count() or 1),
        "framepipe-index",
        lambda: threads.append(threading.current_thread()),
    )
    try:
        indexes = {track: pool.submit(load_index, *track) for track in dict.fromkeys(tracks)}
        while wait(indexes.values(), timeout=0.1).not_done:  # Windows cannot interrupt an endless wait
            pass
        return indexes
    finally:
        storage.abandon(threads)
        pool.shutdown(cancel_futures=True)


class Renewed(Mapping[int, VideoIndex]):
    """By file, indexes that an earlier version pickled. Each is made again when it is first needed."""

    def __init__(self, paths: Sequence[str], earlier: Mapping[int, VideoIndex]) -> None:
        self._paths, self._earlier = paths, earlier
        self._renewed: dict[int, VideoIndex] = {}

    def __getitem__(self, file: int) -> VideoIndex:
        if file not in self._renewed:
            earlier = self._earlier[file]
            index = load_index(self._paths[file], earlier.stream)
            if len(index) < len(earlier):
                raise changed(self._paths[file])
            self._renewed.setdefault(file, index)
        return self._renewed[file]

    def __iter__(self) -> Iterator[int]:
        return iter(self._earlier)

    def __len__(self) -> int:
        return len(self._earlier)


def _pack(index: VideoIndex) -> tuple[Any, user_cache.Arrays]:
    values = {field.name: getattr(index, field.name) for field in fields(index)}
    arrays = {name: values.pop(name) for name in list(values) if isinstance(values[name], np.ndarray)}
    return [values | {"extradata": index.extradata.hex()}, list(arrays)], list(arrays.values())


def _unpack(packed: Any, arrays: user_cache.Arrays) -> VideoIndex:
    values, names = packed
    values["extradata"] = bytes.fromhex(values["extradata"])
    values["hdr"] = values["hdr"] and Hdr(*values["hdr"])
    values.update(zip(names, arrays, strict=True))
    return VideoIndex(**values)
