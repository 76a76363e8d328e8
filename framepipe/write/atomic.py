"""Files that appear whole or not at all."""

import errno
import itertools
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

import av
import numpy as np
from numpy.typing import NDArray

from framepipe import native
from framepipe.errors import OutputError

Bytes = bytes | NDArray[np.uint8]

_OWN, _numbers = uuid.uuid4().hex[:12], itertools.count()
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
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


def write_files(files: Mapping[str, Bytes], drafts: str, threads: int) -> None:
    """Write each path's bytes as `draft` would, but giving up the GIL once for them all."""
    parts = [
        (_c_string(draft_name(drafts)), _c_string(path), np.frombuffer(files[path], np.uint8))
        for path in files
    ]
    table = np.array([(*(part.ctypes.data for part in each), len(each[2]), 0) for each in parts], np.int64)
    native.call("write_files", table, len(table), threads)
    # `draft` makes a missing folder, crosses disks and waits for a scanner; or else it says what is wrong.
    for path, (*_, data), written in zip(files, parts, table[:, -1].tolist(), strict=True):
        if not written:
            with draft(path, drafts) as name, open(name, "wb") as file:
                file.write(data.data)


def draft_name(drafts: str) -> str:
    return os.path.join(drafts, f"{_OWN}-{os.getpid()}-{next(_numbers)}.part")


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Turn a failure to write into an `OutputError` that names `path`."""
    try:
        yield
    except (OSError, av.FFmpegError) as error:
        if error.errno in DISK_FULL:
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


def _c_string(path: str) -> NDArray[np.uint8]:
    return np.frombuffer(native.c_strings([path]), np.uint8)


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
