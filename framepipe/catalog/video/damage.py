"""Damage that FFmpeg passes over in silence: a break in the container, and a failed FFV1 checksum."""

import zlib
from io import BufferedIOBase

from framepipe import storage

_SEGMENT, _CLUSTER = 0x18538067, 0x1F43B675
_MATROSKA_IDS = {
    *(0x1A45DFA3, _SEGMENT, 0xEC, 0xBF),
    *(0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367, _CLUSTER),
    *(0xE7, 0x5854, 0xA7, 0xAB, 0xA3, 0xA0, 0xAF),
}
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def has_ffv1_checksums(packet: bytes) -> bool:
    """Whether every slice ends in its right CRC, which leaves no remainder over the whole packet."""
    # FFV1 takes each byte's bits in the opposite order to zlib, and inverts nothing.
    return zlib.crc32(packet.translate(_MIRRORED), 0xFFFFFFFF) == 0xFFFFFFFF


def first_break(path: str, container: str) -> int | None:
    """The offset from which the file is cut off or unreadable, or None if it is whole."""
    checks = {"mov": _mp4, "matroska": _matroska, "avi": _avi, "mpegts": _transport_stream, "gif": _gif}
    if container not in checks:
        return None
    with storage.open_file(path) as file:
        return checks[container](file, storage.stat(path).size)


def _read(file: BufferedIOBase, at: int, count: int) -> bytes:
    file.seek(at)
    return file.read(count)


def _mp4(file: BufferedIOBase, size: int) -> int | None:
    at = 0
    while len(head := _read(file, at, 16)) >= 8:
        length = int.from_bytes(head[:4], "big")
        if length == 1:
            length = int.from_bytes(head[8:], "big")
        if length < 8:
            return None
        at += length
        if at > size:  # cameras append trailers of their own, which are no boxes
            return size if head[4:8] in (b"mdat", b"moof", b"moov") else None
    return None


def _avi(file: BufferedIOBase, size: int) -> int | None:
    at = 0
    while (head := _read(file, at, 8)).startswith(b"RIFF"):
        length = int.from_bytes(head[4:], "little")
        at += 8 + length
        if at > size and length != 0xFFFFFFFF:  # what is written to a pipe has no length
            return size
    return None


def _transport_stream(file: BufferedIOBase, size: int) -> int | None:
    tail = _read(file, max(size - 3 * 204, 0), 3 * 204)[::-1]
    # The packets have 188 bytes from their sync byte on, and may have 4 more before or 16 after.
    whole = any(set(tail[last - 1 :: step]) == {0x47} for last, step in ((188, 188), (188, 192), (204, 204)))
    return None if whole else size


def _gif(file: BufferedIOBase, size: int) -> int | None:
    def palette_bytes(at: int) -> int:
        flags = int.from_bytes(_read(file, at, 1), "big")
        return 6 << (flags & 7) if flags & 0x80 else 0

    at = 13 + palette_bytes(10)
    extension, image = b"!", b","
    while (kind := _read(file, at, 1)) in (extension, image):
        at += 2 if kind == extension else 11 + palette_bytes(at + 9)
        while (length := _read(file, at, 1)) != b"\0":
            if not length:
                return size
            at += 1 + length[0]
        at += 1
    return None


def _matroska(file: BufferedIOBase, size: int) -> int | None:
    at, end = 0, None
    while at < min(size, end or size):
        head = _read(file, at, 12).ljust(12, b"\xff")
        name_bytes = 9 - head[0].bit_length()
        name = int.from_bytes(head[:name_bytes], "big")
        if name not in _MATROSKA_IDS or not head[name_bytes]:
            return at
        length_bytes = 9 - head[name_bytes].bit_length()
        unknown = (1 << 7 * length_bytes) - 1
        length = int.from_bytes(head[name_bytes : name_bytes + length_bytes], "big") & unknown
        start, at = at, at + name_bytes + length_bytes
        if name == _SEGMENT and length not in (0, unknown):
            end = at + length
        elif name not in (_SEGMENT, _CLUSTER):
            at += length
        if at > size:
            return start
    return size if end and end > size else None
