"""What a library for some kind of URL must answer."""

from typing import Protocol

from framepipe.storage.store import Contents, Status, StoreError

FOLDER = Status("folder", 0, "")


class TransientError(StoreError):
    """Another try may succeed."""


class Client(Protocol):
    """Each call takes a whole URL. A failure is an `OSError` that shows no credential."""

    def list(self, url: str) -> dict[str, Status]:
        """By name, all that a folder holds."""

    def stat(self, url: str) -> Status: ...

    def read_whole(self, url: str) -> Contents: ...

    def read_range(self, url: str, status: Status, start: int, stop: int) -> bytes: ...
