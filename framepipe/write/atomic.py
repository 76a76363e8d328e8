"""Files that appear whole or not at all."""

import errno
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import av

from framepipe.errors import OutputError

_FULL = (errno.ENOSPC, errno.EDQUOT)
_PAUSES_S = (0.01, 0.03, 0.1, 0.2, 0.4, 0.8, 1.5)
_HELD = "Close any program that has it open, such as a player or a viewer, and see that you may write there."


@contextmanager
def draft(path: str, drafts: str, *, shown: str | None = None, durable: bool = False) -> Iterator[str]:
    """A name in the folder `drafts` to write to. The file becomes `path` if the body succeeds.

    `durable` waits for the disk first, so that a power cut cannot leave `path` empty.
    """
    with _removed_on_failure(draft_name(drafts)) as name, explained(shown or path):
        yield name
        try:
            _publish(name, path, durable)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # A link leads to another disk, and only a rename within one disk is whole or not at all.
            os.makedirs(folder := os.path.dirname(path), exist_ok=True)
            with _removed_on_failure(os.path.join(folder, f".{os.path.basename(name)}")) as copy:
                shutil.copyfile(name, copy)
                _publish(copy, path, durable)
            patiently(os.unlink, name)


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
                f"The disk is full: '{path}' could not be written.",
                "Finished files are whole. Free some space; `framepipe run --resume` then carries on.",
            ) from error
        advice = [_HELD] if isinstance(error, PermissionError) else []
        raise OutputError(f"'{path}' could not be written: {error.strerror or error}.", *advice) from error


def patiently(action: Callable[..., object], *paths: str | os.PathLike[str]) -> None:
    """Rename or delete. Windows denies that while a program, such as a virus scanner, has the file open."""
    for pause in _PAUSES_S:
        with suppress(PermissionError):
            action(*paths)
            return
        time.sleep(pause)
    action(*paths)


def _publish(name: str, path: str, durable: bool) -> None:
    if durable:
        with open(name, "rb+") as file:
            os.fsync(file.fileno())
    try:
        patiently(os.replace, name, path)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        patiently(os.replace, name, path)


@contextmanager
def _removed_on_failure(name: str) -> Iterator[str]:
    try:
        yield name
    except BaseException:
        with suppress(OSError):
            os.unlink(name)
        raise
