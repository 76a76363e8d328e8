"""S3, Google Cloud Storage and Azure Blob Storage, through obstore."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

import obstore
from obstore import exceptions
from obstore.store import from_url

from framepipe.errors import ConfigError
from framepipe.storage.encoded import MAX_FILE_BYTES, too_large
from framepipe.storage.remote.client import FOLDER, Client, TransientError
from framepipe.storage.store import ChangedError, Status, StoreError, absent

RETRIES = 8
FIRST_WAIT_S, LONGEST_WAIT_S = 0.1, 5.0
_PROCESS = os.getpid()
"""A fork lacks obstore's threads, and would wait for them for ever."""
_CREDENTIALS = {
    "s3": "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL "
    "(for a public bucket, set AWS_SKIP_SIGNATURE=true)",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS (for a public bucket, set GOOGLE_SKIP_SIGNATURE=true)",
    "az": "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY",
}


class Bucket(Client):
    """obstore itself tries again after throttling, a server's error or a lost connection."""

    def __init__(self, origin: str) -> None:
        if os.getpid() != _PROCESS:
            raise ConfigError(
                f"{origin} cannot be read in a fork of a process that has read from a bucket.",
                'Give the DataLoader multiprocessing_context="spawn", or use the pipeline without one.',
            )
        self._origin = origin
        backoff = {
            "init_backoff": timedelta(seconds=FIRST_WAIT_S),
            "max_backoff": timedelta(seconds=LONGEST_WAIT_S),
        }
        options: dict[str, Any] = {
            "retry_config": {
                "max_retries": RETRIES,
                "backoff": backoff,
                "retry_timeout": timedelta(minutes=2),
            },
            # Plain HTTP is used only where the user's own endpoint says so.
            "client_options": {"allow_http": True},
        }
        with self._asking(origin):
            self._store = from_url(origin, **options)

    def list(self, url: str) -> dict[str, Status]:
        key = self._key(url)
        with self._asking(url):
            found = obstore.list_with_delimiter(self._store, key or None)
        # Consoles and mounts mark a folder by an empty object with its name and a slash.
        files = {each["path"]: _status(each) for each in found["objects"] if each["path"] != key}
        entries = files | dict.fromkeys(found["common_prefixes"], FOLDER)
        if key and not entries and not found["objects"]:
            raise absent(url)
        return {path.rpartition("/")[2]: status for path, status in entries.items()}

    def stat(self, url: str) -> Status:
        key, status = self._key(url), None
        # The answer to HEAD has no body, so only a listing tells a missing bucket from a missing key.
        with contextlib.suppress(FileNotFoundError), self._asking(url):
            status = _status(obstore.head(self._store, key)) if key else None
        if status is not None and status.size:
            return status
        with self._asking(url):
            below = next(obstore.list(self._store, key or None, chunk_size=1), None)
        if below or not key:
            return FOLDER
        if status is None:
            raise absent(url)
        return status

    def read_whole(self, url: str) -> memoryview:
        with self._asking(url):
            reply = obstore.get(self._store, self._key(url))
            if (size := reply.meta["size"]) > MAX_FILE_BYTES:
                raise too_large(url, size)
        return self._body(reply, size)

    def read_range(self, url: str, status: Status, start: int, stop: int) -> bytes:
        with self._asking(url):
            reply = obstore.get(self._store, self._key(url), options={"range": (start, stop)})
        if _status(reply.meta) != status:
            raise ChangedError(url)
        return bytes(self._body(reply, stop - start))

    def _key(self, url: str) -> str:
        return url[len(self._origin) :].strip("/")

    def _body(self, reply: Any, size: int) -> memoryview:
        with contextlib.suppress(exceptions.BaseError):
            if len(data := reply.bytes()) == size:
                return memoryview(data)
        raise self._broken_off()

    def _broken_off(self) -> OSError:
        return TransientError(f"the replies of {self._origin} break off")

    @contextlib.contextmanager
    def _asking(self, url: str) -> Iterator[None]:
        try:
            yield
        except (exceptions.BaseError, FileNotFoundError, ValueError) as error:
            raise self._fault(url, error) from None

    def _fault(self, url: str, error: Exception) -> OSError:
        """Only codes are taken from a server's reply, since it may quote the key and the session's token."""
        text = str(error).partition("Debug source")[0]
        status = re.search(r"status code: ([0-9]{3})", text)
        code = re.search(r"<Code>(\w+)</Code>", text)
        answer = " ".join(found[1] for found in (status, code) if found)
        settings = f"Check {_CREDENTIALS[self._origin[:2].lower()]}"
        if re.search("NoSuchBucket|ContainerNotFound", answer):
            return StoreError(f"the bucket {self._origin} does not exist. Check its name, and the endpoint")
        if isinstance(error, FileNotFoundError | exceptions.NotFoundError):  # type: ignore[deprecated]
            return absent(url)
        if isinstance(error, ValueError | exceptions.InvalidPathError):
            return absent(url, "no object can have that name")
        if answer.startswith("416"):
            return ChangedError(url)
        if answer.startswith(("400", "401", "403")):
            return StoreError(f"{self._origin} refused access ({answer}). {settings}")
        if answer:
            return StoreError(f"{self._origin} keeps answering {answer}. Try again later")
        if "response body" in text:
            return self._broken_off()
        reason = re.sub(r"\?\S*", "", text.strip().partition("\n")[0])  # a query may hold a signature
        return StoreError(f"{self._origin} cannot be reached ({reason}). {settings}")


def _status(meta: Mapping[str, Any]) -> Status:
    # Azure quotes a tag in a header, and not in a listing.
    return Status("file", meta["size"], (meta["e_tag"] or str(meta["last_modified"])).strip('"'))
