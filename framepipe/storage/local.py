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
from framepipe.storage.encoded import Encoded, too_large, unreadable
from framepipe.storage.store import Allocate, ChangedError, Status, Store

_FIELDS, _IS_RANGE, _START, _SIZE, _ERROR, _STAMP = 7, 1, 2, 3, 4, 6  # of a File in native/read.c
_NOT_REGULAR, _GREW, _TOO_LARGE, _BAD_NAME, _CHANGED = -1, -2, -3, -4, -5
_REASONS = {
    _NOT_REGULAR: "it is not a regular file",
    _GREW: "it is still being written",
    _CHANGED: "it has changed",
    _BAD_NAME: "no file can have that name",
}
_TRIES = 3
_PIPE_WAIT_MS = 2000
_FILES_A_THREAD, _BYTES_A_THREAD = 32, 1 << 19  # less would not repay waking a thread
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

    def read_whole(self, path: str) -> bytes:
        encoded = next(self.read([path], lambda size: np.empty(size, np.uint8), 0, 1))
        if encoded.errors:
            raise encoded.errors[0]
        return bytes(encoded.view(0))

    def read_range(self, path: str, status: Status, start: int, stop: int) -> bytes:
        with self.open(path) as file:
            file.seek(start)
            data = file.read(stop - start)
        if len(data) < stop - start or self.stat(path) != status:
            raise ChangedError(path)
        return data

    def read(self, paths: Sequence[str], allocate: Allocate, limit: int, threads: int) -> Iterator[Encoded]:
        return _read(paths, np.zeros((len(paths), _FIELDS), np.int64), allocate, limit, threads)


def read_ranges(
    paths: Sequence[str],
    stamps: Sequence[int],
    starts: NDArray[np.int64],
    sizes: NDArray[np.int64],
    allocate: Allocate,
    limit: int,
    threads: int,
) -> Iterator[Encoded]:
    """As `read`, for a range of bytes in each file, which must still have that `stamp`."""
    files = np.zeros((len(paths), _FIELDS), np.int64)
    files[:, _IS_RANGE], files[:, _START], files[:, _SIZE], files[:, _STAMP] = 1, starts, sizes, stamps
    return _read(paths, files, allocate, limit, threads)


def stamp(status: Status) -> int:
    """A file's version as native/read.c has it."""
    written, changed = map(int, status.version.split())
    return ctypes.c_int64(written if sys.platform == "win32" else written + changed).value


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


def _can_be_named(path: str) -> bool:
    try:
        native.c_strings([path])
    except ValueError:
        return False
    return True


def _checked(path: str) -> str:
    """For Python's own calls, which would raise a `ValueError`."""
    if not _can_be_named(path):
        raise OSError(errno.EINVAL, _REASONS[_BAD_NAME], path)
    return path


def _read(
    paths: Sequence[str], files: NDArray[np.int64], allocate: Allocate, limit: int, threads: int
) -> Iterator[Encoded]:
    try:
        strings = native.c_strings(paths)
    except ValueError:
        files[[not _can_be_named(path) for path in paths], _ERROR] = _BAD_NAME
        strings = native.c_strings([path if _can_be_named(path) else "" for path in paths])
    table, done = files.ctypes.data, 0
    native.call("measure_files", table, len(files), strings, min(threads, len(files) // _FILES_A_THREAD))
    while done < len(files):
        part = table + done * _FIELDS * 8
        count = native.quick("count_fitting", 3)(part, len(files) - done, limit)
        places = np.empty((2, count), np.int64)
        for _ in range(_TRIES):  # a file may have been replaced since it was measured
            data = allocate(native.quick("lay_out_files", 2)(part, count))
            if not native.call(
                "read_files", part, count, data, places, min(threads, len(data) // _BYTES_A_THREAD)
            ):
                faults: dict[int, DecodeError] = {}
                break
            found = enumerate(files[done : done + count, [_ERROR, _SIZE]].tolist())
            faults = {row: _fault(paths[done + row], code, size) for row, (code, size) in found if code}
            if _GREW not in files[done : done + count, _ERROR]:
                break
        yield Encoded(data, places[0], places[1], faults)
        done += count


def _fault(path: str, code: int, size: int) -> DecodeError:
    if code == _TOO_LARGE:
        return too_large(path, size)
    if code in _REASONS:
        return unreadable(path, _REASONS[code])
    if sys.platform == "win32":
        return unreadable(path, ctypes.FormatError(code).rstrip("."))
    return unreadable(path, os.strerror(code))
