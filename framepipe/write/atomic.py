"""Files that appear whole or not at all."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import av

from framepipe.errors import OutputError

_FULL = (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def draft(path: str, drafts: str, *, shown: str | None = None, durable: bool = False) -> Iterator[str]:
    """A name in the folder `drafts` to write to. The file becomes `path` if the body succeeds.

    `durable` waits for the disk first, so that a power cut cannot leave `path` empty.
    """
    name = draft_name(drafts)
    try:
        with explained(shown or path):
            yield name
            if durable:
                with open(name, "rb+") as file:
                    os.fsync(file.fileno())
            try:
                os.replace(name, path)
            except FileNotFoundError:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                os.replace(name, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(name)
        raise


def draft_name(drafts: str) -> str:
    return os.path.join(drafts, f"{uuid.uuid4().hex[:16]}.part")


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Turn a failure to write into an `OutputError` that names `path`."""
    try:
        yield
    except (OSError, av.FFmpegError) as error:
        if error.errno in _FULL:
            raise OutputError(
                f"The disk is full: {path!r} could not be written.",
                "Finished files are whole. Free some space; `framepipe run --resume` then carries on.",
            ) from error
        raise OutputError(f"{path!r} could not be written: {error.strerror or error}.") from error
