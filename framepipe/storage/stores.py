"""Which store holds a path."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from framepipe.storage import local
from framepipe.storage.archive.member import ROW
from framepipe.storage.archive.store import Archive
from framepipe.storage.encoded import Encoded
from framepipe.storage.paths import is_url, last_archive, parent
from framepipe.storage.remote.store import RemoteStore
from framepipe.storage.store import Allocate, Store, StoreError


class _Folder(NamedTuple):
    store: Store
    members: dict[str, bytes]
    """Empty, unless it is in an archive on a local disk."""


class Stores:
    """Keeps each archive's index for the life of the process."""

    def __init__(self) -> None:
        self.local, self.remote = local.LocalStore(), RemoteStore()
        self._archives: dict[str, Archive] = {}
        self._folders: dict[str, _Folder] = {}

    def current(self, path: str) -> Store:
        """An archive is looked at anew, and indexed again if it has changed."""
        name = last_archive(path)
        if not name:
            return self.remote if is_url(path) else self.local
        outer = self.current(parent(name))
        try:
            status = outer.stat(name)
        except StoreError:
            raise
        except OSError:
            status = None
        archive = self._archives.get(name)
        if archive and (archive.outer, archive.status) == (outer, status):
            return archive
        if status is None or status.kind != "file":  # a plain folder may have such a name
            if self._archives.pop(name, None):
                self._folders = {}
            return outer
        archive = self._archives[name] = Archive(outer, name, status)
        self._folders = {}
        return archive

    def known(self, path: str) -> Store:
        """An archive is taken as it was when it was listed, so that reading tells of a change."""
        return self._archives.get(last_archive(path)) or self.current(path)

    def read_natively(
        self, paths: Sequence[str], allocate: Allocate, limit: int, threads: int
    ) -> Iterator[Encoded]:
        """The leading parts that C can read: of local files, or of the stored members of local archives."""
        text = "\0".join(paths).lower()
        if "://" in text and any(map(is_url, paths)):
            return
        if ".tar" not in text and ".zip" not in text:
            yield from self.local.read(paths, allocate, limit, threads)
            return
        homes, _, names = zip(*[path.rpartition(os.sep) for path in paths], strict=True)
        try:
            known = {home: self._folders.get(home) or self._folder(home) for home in set(homes)}
        except OSError:
            return
        if all(folder.store is self.local for folder in known.values()):
            yield from self.local.read(paths, allocate, limit, threads)
            return
        try:
            rows = b"".join([known[home].members[name] for home, name in zip(homes, names, strict=True)])
        except KeyError:
            return
        members = np.frombuffer(rows, ROW)
        if members["method"].any():
            return
        archives = {home: cast(Archive, folder.store) for home, folder in known.items()}
        file_of = {home: archive.path for home, archive in archives.items()}
        stamp_of = {home: local.stamp(archive.status) for home, archive in archives.items()}
        files, stamps = [file_of[home] for home in homes], [stamp_of[home] for home in homes]
        starts, sizes = members["start"], members["size"]
        for part in local.read_ranges(files, stamps, starts, sizes, allocate, limit, threads):
            if part.errors:  # the archive itself will explain them
                return
            yield part

    def _folder(self, path: str) -> _Folder:
        store = self.known(path + os.sep)
        members = store.members_in(path) if isinstance(store, Archive) and store.outer is self.local else {}
        folder = self._folders[path] = _Folder(store, members)
        return folder
