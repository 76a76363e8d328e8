"""Every URL as one `Store`, which tries again, and remembers while a catalog is made."""

import contextlib
import errno
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from io import BufferedIOBase
from typing import TypeVar

from framepipe.extras import install_command
from framepipe.storage import background, paths
from framepipe.storage.ranged_file import ranged_file
from framepipe.storage.remote.client import FOLDER, Client, TransientError
from framepipe.storage.store import Contents, Status, Store, StoreError, absent

T = TypeVar("T")

WAITS_S = (0.1, 0.3, 1.0, 3.0)
"""Before each further try."""
_BUCKET_SCHEMES = ("s3://", "gs://", "az://")


class RemoteStore(Store):
    def __init__(self) -> None:
        self._clients: dict[tuple[int, str], Client] = {}
        self._rememberers: list[None] = []
        self._listings: dict[str, dict[str, Status]] = {}
        self._statuses: dict[str, Status | None] = {}

    @contextlib.contextmanager
    def remembering(self) -> Iterator[None]:
        if not self._rememberers:
            self._clients = {}  # the credentials may have changed
        self._rememberers.append(None)
        try:
            yield
        finally:
            self._rememberers.pop()
            if not self._rememberers:
                self._listings, self._statuses = {}, {}

    def list(self, folder: str) -> tuple[list[str], list[str]]:
        url = paths.normal(folder)
        listings = self._listings if self._rememberers else {}
        if url not in listings:
            listings[url] = self._ask(url, lambda client: client.list(url))
        entries = listings[url].items()
        return [name for name, each in entries if each != FOLDER], [
            name for name, each in entries if each == FOLDER
        ]

    def stat(self, path: str) -> Status:
        url = paths.normal(path)
        folder, _, name = url.rpartition("/")
        statuses, listed = self._statuses if self._rememberers else {}, self._listings.get(folder)
        status = None if listed is None else listed.get(name)
        # A web page's links tell only names.
        if listed is None or (status and status != FOLDER and not status.version):
            if url not in statuses:
                try:
                    statuses[url] = self._ask(url, lambda client: client.stat(url))
                except FileNotFoundError:
                    statuses[url] = None
            status = statuses[url]
        if status is None:
            raise absent(path)
        return status

    def resolve(self, path: str) -> str:
        return paths.normal(path)

    def open(self, path: str) -> BufferedIOBase:
        status = self.stat(path)
        if status == FOLDER:
            raise IsADirectoryError(errno.EISDIR, "Is a directory", path)
        return ranged_file(path, status.size, partial(self.read_range, path, status))

    def read_whole(self, path: str) -> Contents:
        return self._ask(path, lambda client: client.read_whole(paths.normal(path)))

    def read_range(self, path: str, status: Status, start: int, stop: int) -> bytes:
        return self._ask(path, lambda client: client.read_range(paths.normal(path), status, start, stop))

    def _ask(self, url: str, question: Callable[[Client], T]) -> T:
        ask = partial(question, self._client(paths.origin(url)))
        for wait_s in WAITS_S:
            with contextlib.suppress(TransientError):
                return background.interruptibly(ask)
            time.sleep(wait_s)
        return background.interruptibly(ask)

    def _client(self, origin: str) -> Client:
        key = os.getpid(), origin  # a forked process must not share its parent's connections
        return self._clients.get(key) or self._clients.setdefault(key, _connect(origin))


def _connect(origin: str) -> Client:
    try:
        if origin.lower().startswith(_BUCKET_SCHEMES):
            from framepipe.storage.remote.buckets import Bucket

            return Bucket(origin)
        from framepipe.storage.remote.file_systems import FileSystem

        return FileSystem(origin)
    except ModuleNotFoundError:
        raise StoreError(f"{origin} needs the cloud extra: {install_command('cloud')}") from None
