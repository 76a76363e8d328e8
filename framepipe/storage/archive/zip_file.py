"""The entries of a zip file, from its central directory."""

import stat
import struct
import zipfile
from collections.abc import Iterator
from typing import IO

from framepipe.storage.archive.member import Entry, Member, Method

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # its signature, and the lengths of the name and the extra field
_ENCRYPTED, _UTF8 = 0x1, 0x800
_METHODS = {zipfile.ZIP_STORED: Method.STORED, zipfile.ZIP_DEFLATED: Method.DEFLATED}
_MOST_LINK_BYTES = 4096


def entries(file: IO[bytes], size: int) -> Iterator[Entry]:
    """Damage is a `ValueError`."""
    try:
        with zipfile.ZipFile(file) as archive:
            yield from _entries(archive, file)
    except (zipfile.BadZipFile, NotImplementedError) as error:
        reason = "its directory, which comes last, is missing" if "not a zip" in str(error) else str(error)
        raise ValueError(reason) from None


def _entries(archive: zipfile.ZipFile, file: IO[bytes]) -> Iterator[Entry]:
    infos = sorted(archive.infolist(), key=lambda info: info.header_offset)
    ends = [*(info.header_offset for info in infos[1:]), archive.start_dir]
    # Data starts behind a local header whose length the directory omits. To read each would be to read all
    # of the archive, so one stands for all members with as many spare bytes, the same flags and the like.
    extra_bytes: dict[tuple[int, ...], int] = {}
    for info, end in zip(infos, ends, strict=False):
        raw = info.orig_filename.encode("utf-8" if info.flag_bits & _UTF8 else "cp437")
        name = _text(raw, info.filename).replace("\\", "/")
        if name.endswith("/"):
            yield name, None
            continue
        start = info.header_offset + _LOCAL_HEADER.size + len(raw)
        alike = (end - start - info.compress_size, info.flag_bits, len(info.extra), info.extract_version)
        if alike not in extra_bytes:
            extra_bytes[alike] = _header_bytes(file, info) - _LOCAL_HEADER.size - len(raw)
        start += extra_bytes[alike]
        method = _METHODS.get(info.compress_type, Method.OTHER)
        method = Method.ENCRYPTED if info.flag_bits & _ENCRYPTED else method
        uneven = method == Method.STORED and info.file_size != info.compress_size
        if start + info.compress_size > end or uneven:
            raise ValueError(f"'{name}' does not fit its place")
        if stat.S_ISLNK(info.external_attr >> 16) and method == Method.STORED:
            file.seek(start)
            yield name, file.read(min(info.file_size, _MOST_LINK_BYTES)).decode(errors="surrogateescape")
        else:
            yield name, Member(start, info.compress_size, info.file_size, info.CRC, method)


def _text(raw: bytes, as_flagged: str) -> str:
    """The zip programs of macOS and Linux write UTF-8 without saying so."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return as_flagged


def _header_bytes(file: IO[bytes], info: zipfile.ZipInfo) -> int:
    file.seek(max(info.header_offset, 0))
    signature, name, extra = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    if signature != b"PK\3\4" or info.header_offset < 0:
        raise ValueError(f"the header of '{info.filename}' is damaged")
    return int(_LOCAL_HEADER.size + name + extra)
