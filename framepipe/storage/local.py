"""The machine's own files."""

import ctypes
import errno
import os
import re
import select
import stat
import sys
from collections.abc import Iterator, Sequence
from io import BufferedIOBase

import numpy as np
from numpy.typing import NDArray

from framepipe import native
from framepipe.errors import DecodeError
from framepipe.storage.encoded import MAX_FILE_BYTES, Encoded, parts_within, room_for, too_large, unreadable
from framepipe.storage.store import Allocate, Status, Store

_PATH, _TARGET, _SIZE, _ERROR = range(4)  # the fields of a File in native/read.c
_NOT_REGULAR, _GREW, _TOO_LARGE, _BAD_NAME = -1, -2, -3, -4
_REASONS = {
    _NOT_REGULAR: "it is not a regular file",
    _GREW: "it is still being written",
    _BAD_NAME: "no file can have that name",
}
_TRIES = 3
_PIPE_WAIT_MS = 2000
_FILES_A_THREAD, _BYTES_A_THREAD = 64, 1 << 20  # less would not repay a thread's start
_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]{2,3}$")


class LocalStore(Store):
    def list(self, folder: str) -> tuple[list[str], list[str]]:
        files, folders = [], []
        with os.scandir(_checked(folder)) as entries:
            for entry in entries:
                if entry.is_file(follow_symlinks=False) or not _is_folder(entry):
                    files.append(entry.name)
                else:
                    folders.append(entry.name)
        return files, folders

    def stat(self, path: str) -> Status:
        found = os.stat(_checked(path))
        mode, version = found.st_mode, f"{found.st_mtime_ns} {found.st_ctime_ns}"
        return Status(
            "file" if stat.S_ISREG(mode) else "folder" if stat.S_ISDIR(mode) else "other",
            found.st_size,
            version,
        )

    def resolve(self, path: str) -> str:
        return os.path.realpath(_checked(path))

    def open(self, path: str) -> BufferedIOBase:
        return open(_checked(path), "rb", opener=_without_hanging)

    def read(self, paths: Sequence[str], allocate: Allocate, limit: int, threads: int) -> Iterator[Encoded]:
        files = np.zeros((len(paths), 4), np.int64)
        try:
            names, starts = _c_strings(paths)
        except ValueError:
            files[[not _can_be_named(path) for path in paths], _ERROR] = _BAD_NAME
            names, starts = _c_strings([path if _can_be_named(path) else "" for path in paths])
        files[:, _PATH] = names.ctypes.data + starts
        native.call("measure_files", files, len(files), min(threads, len(files) // _FILES_A_THREAD))
        for part in parts_within(room_for(_sizes(files)), limit):
            yield _read_part(paths[part], files[part], allocate, threads)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    # Following a link costs a call, which a link that is named like a file is spared.
    try:
        return entry.is_dir(follow_symlinks=not _EXTENSION.search(entry.name))
    except OSError:  # a link in a loop, or into a closed folder: reading it will say so
        return False


def _without_hanging(path: str, flags: int) -> int:
    """A plain open waits for ever on a pipe that nothing writes to. This way it reads as empty."""
    if sys.platform == "win32":
        return os.open(path, flags)
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
        waiting = select.poll()
        waiting.register(descriptor, select.POLLIN)
        waiting.poll(_PIPE_WAIT_MS)
    os.set_blocking(descriptor, True)
    return descriptor


def _c_strings(paths: Sequence[str]) -> tuple[NDArray[np.uint8 | np.uint16], NDArray[np.int64]]:
    """The paths as the system takes them, end to end, and the byte at which each starts."""
    text = "\0".join(["", *paths, ""])
    names: NDArray[np.uint8 | np.uint16]
    if sys.platform == "win32":
        names = np.frombuffer(text.encode("utf-16-le", "surrogatepass"), np.uint16)
    else:
        names = np.frombuffer(os.fsencode(text), np.uint8)
    zeros = (names == 0).nonzero()[0]
    if len(zeros) > len(paths) + 1:
        raise ValueError("a path holds a null character")
    return names, (zeros[:-1] + 1) * names.itemsize


def _can_be_named(path: str) -> bool:
    try:
        _c_strings([path])
    except ValueError:
        return False
    return True


def _checked(path: str) -> str:
    """For Python's own calls, which would raise a `ValueError`."""
    if not _can_be_named(path):
        raise OSError(errno.EINVAL, _REASONS[_BAD_NAME], path)
    return path


def _sizes(files: NDArray[np.int64]) -> NDArray[np.int64]:
    """Of the files that are to be read; 0 for the others."""
    files[(files[:, _SIZE] > MAX_FILE_BYTES) & (files[:, _ERROR] == 0), _ERROR] = _TOO_LARGE
    return np.where(files[:, _ERROR], 0, files[:, _SIZE])


def _read_part(paths: Sequence[str], files: NDArray[np.int64], allocate: Allocate, threads: int) -> Encoded:
    errors = files[:, _ERROR]
    for _ in range(_TRIES):  # a file may have been replaced since it was measured
        errors[errors == _GREW] = 0
        room = room_for(_sizes(files))
        ends = room.cumsum()
        data, offsets = allocate(int(ends[-1])), ends - room
        files[:, _TARGET] = data.ctypes.data + offsets
        native.call("read_files", files, len(files), min(threads, len(data) // _BYTES_A_THREAD))
        failed = errors.nonzero()[0].tolist()
        if not failed or _GREW not in errors:
            break
    faults = {row: _fault(paths[row], int(errors[row]), int(files[row, _SIZE])) for row in failed}
    return Encoded(data, offsets, np.where(errors, 0, files[:, _SIZE]), faults)


def _fault(path: str, code: int, size: int) -> DecodeError:
    if code == _TOO_LARGE:
        return too_large(path, size)
    if code in _REASONS:
        return unreadable(path, _REASONS[code])
    if sys.platform == "win32":
        return unreadable(path, ctypes.FormatError(code).rstrip("."))
    return unreadable(path, os.strerror(code))
