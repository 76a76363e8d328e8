"""An archive's folders, links and members, made once and kept in the user's cache."""

import logging
import posixpath
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import IO, Any, cast

import numpy as np

from framepipe import user_cache
from framepipe.storage.archive import tar_file, zip_file
from framepipe.storage.archive.member import ROW, Entry, Member, Method
from framepipe.storage.store import Status, Store, StoreError

_VERSION = 2
_MOST_LINKS = 40  # in one path, as on Linux
_log = logging.getLogger("framepipe")


@dataclass
class Index:
    """Names go from the archive's top, which is '', and have `/` between their parts."""

    files: dict[str, dict[str, bytes]] = field(default_factory=lambda: {"": {}})
    """By folder and name, each packed `Member`. A link to a file is that file once more."""
    folders: dict[str, list[str]] = field(default_factory=dict)
    """By folder, the names of those in it."""
    links: dict[str, str] = field(default_factory=dict)
    outside: list[str] = field(default_factory=list)
    """Names that climb out of the archive."""

    def follow(self, name: str) -> str | None:
        """`name` without links. None if it leads out of the archive, or in a circle."""
        done: list[str] = []
        left, links = name.split("/")[::-1], 0
        while left:
            part = left.pop()
            if part == "..":
                if not done:
                    return None
                done.pop()
            elif (target := self.links.get("/".join([*done, part]))) is not None:
                links += 1
                if target.startswith("/") or links > _MOST_LINKS:
                    return None
                left += target.split("/")[::-1]
            elif part not in ("", "."):
                done.append(part)
        return "/".join(done)

    def row(self, name: str) -> bytes | None:
        folder, _, name = name.rpartition("/")
        return self.files.get(folder, {}).get(name)


def load_index(store: Store, path: str, status: Status) -> Index:
    """From the user's cache, unless the archive has changed."""

    def scan() -> Index:
        try:
            with store.open(path) as file:
                return _scan(cast(IO[bytes], file), path, status.size)
        except OSError as error:  # even a missing file says nothing of its members
            raise StoreError(error.strerror or str(error)) from None

    key = f"{_VERSION} {store.resolve(path)}"
    index = user_cache.index(
        "archives", key, [status.size, status.version], scan=scan, pack=_pack, unpack=_unpack
    )
    if index.outside:
        _log.warning(
            "'%s' has names that lead out of it. Left out: %s", path, ", ".join(map(repr, index.outside[:5]))
        )
    return index


def _scan(file: IO[bytes], path: str, size: int) -> Index:
    is_zip = path.lower().endswith(".zip")
    if not is_zip and (program := tar_file.compressor_of(file)):
        raise StoreError(
            f"'{path}' is compressed as a whole, so its members cannot be reached one by one. "
            f"Make it a plain tar: {program} -dc '{path}' > plain.tar"
        )
    try:
        return _arrange((zip_file if is_zip else tar_file).entries(file, size))
    except (ValueError, OverflowError, struct.error) as error:
        raise StoreError(
            f"'{path}' is cut short, damaged or no {'zip' if is_zip else 'tar'} file: {error}. "
            "Copy or download it again"
        ) from None


def _arrange(entries: Iterable[Entry]) -> Index:
    """Of entries with one name, the last counts, as it does when they are unpacked."""
    index = Index()
    for written, entry in entries:
        name = posixpath.normpath(written.lstrip("/"))
        folder, _, last = name.rpartition("/")
        if name.partition("/")[0] == "..":
            index.outside.append(written)
        elif name != ".":
            _add_folder(index, name if entry is None else folder)
            if isinstance(entry, Member):
                index.files[folder][last] = entry.pack()
                index.links.pop(name, None)
            elif entry is not None and posixpath.normpath(posixpath.join(folder, entry)) != name:
                index.links[name] = entry  # tar stores a file that it is given twice as a link to itself
    for name in index.links:
        folder, _, last = name.rpartition("/")
        target = index.follow(name)
        if target not in index.files:
            row = None if target is None else index.row(target)
            index.files[folder][last] = row or Member.without_data(Method.BROKEN_LINK).pack()
        elif name not in index.files:
            index.folders.setdefault(folder, []).append(last)
    return index


def _add_folder(index: Index, name: str) -> None:
    new = []
    while name not in index.files:
        new.append(name)
        name = name.rpartition("/")[0]
    for name in new:
        parent, _, last = name.rpartition("/")
        index.files[name] = {}
        index.folders.setdefault(parent, []).append(last)


def _pack(index: Index) -> tuple[Any, user_cache.Arrays]:
    names = {folder: list(files) for folder, files in index.files.items()}
    rows = b"".join(row for files in index.files.values() for row in files.values())
    return [names, index.folders, index.links, index.outside], [np.frombuffer(rows, f"V{ROW.itemsize}")]


def _unpack(packed: Any, arrays: user_cache.Arrays) -> Index:
    (names, *rest), rows = packed, iter(arrays[0].tolist())
    files = {folder: dict(zip(each, islice(rows, len(each)), strict=True)) for folder, each in names.items()}
    return Index(files, *rest)
