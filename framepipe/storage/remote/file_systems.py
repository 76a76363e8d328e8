"""Any other URL, through fsspec."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import fsspec

from framepipe.storage.encoded import MAX_FILE_BYTES, too_large
from framepipe.storage.remote.client import FOLDER, Client, TransientError
from framepipe.storage.store import ChangedError, Status, StoreError, absent

_VERSION_KEYS = ("ETag", "etag", "blob_id", "mtime", "modify", "Last-Modified", "LastModified", "created")


class FileSystem(Client):
    def __init__(self, origin: str) -> None:
        self._origin = origin
        try:
            for scheme in origin.partition("://")[0].split("::"):
                fsspec.get_filesystem_class(scheme)
        except (ImportError, ValueError) as error:
            raise StoreError(f"fsspec cannot read {origin}: {str(error).rstrip('.')}") from None

    def list(self, url: str) -> dict[str, Status]:
        with self._asking(url) as (system, path):
            system.invalidate_cache(path)
            found = {each["name"].rstrip("/"): each for each in system.ls(path, detail=True)}
        found.pop(path.rstrip("/"), None)
        return {name.rpartition("/")[2]: _status(each) for name, each in found.items()}

    def stat(self, url: str) -> Status:
        with self._asking(url) as (system, path):
            found = system.info(path)
            # A web server's page of links is a file too.
            if found.get("mimetype") == "text/html" and system.ls(path):
                return FOLDER
        if (status := _status(found)).size < 0:
            raise StoreError(
                f"{self._origin} does not tell its files' sizes. Copy them to a disk or a bucket"
            )
        return status

    def read_whole(self, url: str) -> bytes:
        if (size := self.stat(url).size) > MAX_FILE_BYTES:
            raise too_large(url, size)
        with self._asking(url) as (system, path):
            return self._whole(system.cat_file(path), size)

    def read_range(self, url: str, status: Status, start: int, stop: int) -> bytes:
        with self._asking(url) as (system, path):
            data = system.cat_file(path, start=start, end=stop)
        if self.stat(url) != status:
            raise ChangedError(url)
        if len(data) > stop - start:
            raise StoreError(f"{self._origin} does not serve parts of files. Copy them to a disk or a bucket")
        return self._whole(data, stop - start)

    def _whole(self, data: bytes, size: int) -> bytes:
        if len(data) < size:
            raise TransientError(f"the replies of {self._origin} break off")
        return data

    @contextlib.contextmanager
    def _asking(self, url: str) -> Iterator[tuple[Any, str]]:
        """Each file system raises errors of its own, whose words may hold credentials."""
        try:
            yield fsspec.url_to_fs(url)
        except StoreError:
            raise
        except Exception as error:
            cause = error.__cause__ or error  # over HTTP, every failure is dressed as a missing file
            status = getattr(cause, "status", None)
            if status == 404 or isinstance(cause, FileNotFoundError | NotADirectoryError):
                raise absent(url) from None
            if status in (401, 403) or isinstance(cause, PermissionError):
                raise StoreError(f"{self._origin} refused access. Check its credentials") from None
            raise TransientError(f"{self._origin} keeps failing ({status or type(cause).__name__})") from None


def _status(info: Mapping[str, Any]) -> Status:
    """A size of -1 is unknown."""
    if info["type"] == "directory":
        return FOLDER
    version = next((str(info[key]) for key in _VERSION_KEYS if key in info), "")
    return Status("file", -1 if info.get("size") is None else info["size"], version)
