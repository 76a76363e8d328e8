"""One archive as a `Store`. It lies in any other, and holds no descriptor."""

import errno
import os
import threading
from functools import lru_cache, partial
from io import BufferedIOBase

from framepipe.storage import paths
from framepipe.storage.archive.deflated import Inflater, inflate
from framepipe.storage.archive.index import Index, load_index
from framepipe.storage.archive.member import REFUSALS, Member, Method
from framepipe.storage.encoded import MAX_FILE_BYTES, too_large
from framepipe.storage.ranged_file import ranged_file
from framepipe.storage.store import ChangedError, Status, Store, StoreError, absent


class Archive(Store):
    def __init__(self, outer: Store, path: str, status: Status) -> None:
        self.outer, self.path, self.status = outer, path, status
        self._loaded: Index | None = None
        self._loading = threading.Lock()
        self._refused: Status | None = None

    @property
    def index(self) -> Index:
        """Read when it is first needed, since being a folder takes none."""
        if self._loaded is None:
            with self._loading:  # or each of a new worker's threads would scan it
                self._loaded = self._loaded or load_index(self.outer, self.path, self.status)
        return self._loaded

    def list(self, folder: str) -> tuple[list[str], list[str]]:
        name = self._name(folder)
        if name not in self.index.files:
            raise absent(folder)
        return [*self.index.files[name]], [*self.index.folders.get(name, ())]

    def stat(self, path: str) -> Status:
        if path == self.path or self._name(path) in self.index.files:
            return Status("folder", 0, self.status.version)
        member = self._member(path)
        version = f"{self.status.version} {member.start}"
        return Status("other" if member.method == Method.SPECIAL else "file", member.size, version)

    def resolve(self, path: str) -> str:
        try:
            name = "" if path == self.path else self._name(path)
        except FileNotFoundError:
            return path
        return paths.normal(paths.join(self.outer.resolve(self.path), name))

    def open(self, path: str) -> BufferedIOBase:
        member = self._readable(path)
        return ranged_file(path, member.size, partial(self._contents, member))

    def read_whole(self, path: str) -> bytes:
        member = self._readable(path)
        if (size := max(member.size, member.stored)) > MAX_FILE_BYTES:
            raise too_large(path, size)
        stored = self.stored(member, 0, member.stored)
        return inflate(stored, member) if member.method == Method.DEFLATED else stored

    def read_range(self, path: str, status: Status, start: int, stop: int) -> bytes:
        return self._contents(self._readable(path), start, stop)

    def members_in(self, folder: str) -> dict[str, bytes]:
        """By name, each packed `Member`."""
        return self.index.files.get(self._name(folder), {})

    def stored(self, member: Member, start: int, stop: int) -> bytes:
        """A range of a member's bytes as they lie in the archive."""
        if start == stop:
            return b""
        try:
            return self.outer.read_range(self.path, self.status, member.start + start, member.start + stop)
        except ChangedError:
            # It may only have been touched, as people do to keep scratch disks from being swept.
            status = self.outer.stat(self.path)
            if status.size != self.status.size or status == self._refused:
                raise
            with self._loading:
                if status != self.status and load_index(self.outer, self.path, status) != self._loaded:
                    self._refused = status
                    raise
                self.status = status
        return self.outer.read_range(self.path, status, member.start + start, member.start + stop)

    def _contents(self, member: Member, start: int, stop: int) -> bytes:
        if member.method == Method.DEFLATED:
            return _inflater(self, member).read_range(start, stop)
        return self.stored(member, start, stop)

    def _name(self, path: str) -> str:
        name = self.index.follow(path[len(self.path) :].replace(os.sep, "/"))
        if name is None:
            raise absent(path, REFUSALS[Method.BROKEN_LINK])
        return name

    def _member(self, path: str) -> Member:
        name = self._name(path)
        if name in self.index.files:
            raise IsADirectoryError(errno.EISDIR, "Is a directory", path)
        if (row := self.index.row(name)) is None:
            raise absent(path)
        return Member.unpack(row)

    def _readable(self, path: str) -> Member:
        member = self._member(path)
        if member.method in REFUSALS:
            raise StoreError(REFUSALS[member.method])
        return member


@lru_cache(maxsize=16)
def _inflater(archive: Archive, member: Member) -> Inflater:
    """Shared by a member's readers, since decoders open a clip anew for each run of frames."""
    return Inflater(member, partial(archive.stored, member))
