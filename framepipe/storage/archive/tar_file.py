"""The entries of a tar file: ustar, GNU or pax."""

import posixpath
import tarfile
from collections.abc import Iterator
from typing import IO

from framepipe.storage.archive.member import Entry, Member, Method

_COMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
_MOST_PADDING = 4 << 20
"""More than a tape's record. A download that was given its room in advance, and stopped, leaves more."""


def compressor_of(file: IO[bytes]) -> str | None:
    """The program that a tar file was compressed with, whatever it is called."""
    file.seek(0)
    head = file.read(tarfile.BLOCKSIZE)
    named = (name for magic, name in _COMPRESSORS.items() if head.startswith(magic))
    return None if head[257:262] == b"ustar" else next(named, None)


def entries(file: IO[bytes], size: int) -> Iterator[Entry]:
    """Also of tar files that were joined end to end. Damage is a `ValueError`."""
    at = 0
    while True:
        file.seek(at)
        try:
            with tarfile.TarFile(fileobj=file, encoding="utf-8") as tar:
                for info in tar:
                    if not 0 <= info.size < 1 << 63 or tar.offset <= at:
                        raise ValueError(f"the header of '{info.name}' is damaged")
                    yield info.name, _member(info)
                    at = tar.offset
        except tarfile.TarError as error:
            raise ValueError("it ends within a member" if at > size else str(error)) from None
        # `tarfile` takes a damaged header, or a missing one, for the end.
        zeros = _zeros_at(file, at)
        if zeros < tarfile.BLOCKSIZE:
            raise ValueError(f"byte {at:,} starts neither a member nor the end mark")
        if zeros > _MOST_PADDING:
            raise ValueError(f"{zeros:,} zeros from byte {at:,} on stand where members should")
        if at + zeros == size:
            return
        at += zeros - zeros % tarfile.BLOCKSIZE


def _member(info: tarfile.TarInfo) -> Member | str | None:
    if info.isdir():
        return None
    if info.issym():
        return info.linkname
    if info.islnk():  # names its target from the top
        depth = posixpath.normpath(info.name.lstrip("/")).count("/")
        return "../" * depth + info.linkname.lstrip("/")
    if info.issparse() or not info.isreg():
        return Member.without_data(Method.SPARSE if info.issparse() else Method.SPECIAL)
    return Member(info.offset_data, info.size, info.size, info.chksum, Method.STORED)


def _zeros_at(file: IO[bytes], at: int) -> int:
    file.seek(at)
    count = 0
    while block := file.read(1 << 16):
        rest = block.lstrip(b"\0")
        count += len(block) - len(rest)
        if rest:
            break
    return count
