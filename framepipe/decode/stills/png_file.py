"""The chunks of a PNG file, checked."""

import struct
import zlib
from dataclasses import dataclass

from deflate import crc32

from framepipe.decode.stills.picture import CUT_SHORT, check_size
from framepipe.decode.stills.tiff_file import exif_orientation

SIGNATURE = b"\x89PNG\r\n\x1a\n"
PALETTE = 3
"""The colour type whose samples are indices."""

_CHANNELS = {0: 1, 2: 3, PALETTE: 1, 4: 2, 6: 4}
_DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), PALETTE: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
_RANGE_KEYS = (b"iw3_min_depth_value", b"iw3_max_depth_value")
_chunk_start = struct.Struct(">I4s").unpack_from
_checksum = struct.Struct(">I").unpack_from
_checksum_and_next_start = struct.Struct(">II4s").unpack_from


@dataclass(eq=False)
class PngInfo:
    width: int
    height: int
    bits: int
    colour_type: int
    interlaced: bool
    compressed: memoryview | None = None
    """The zlib stream."""
    palette: bytes = b""
    transparency: bytes = b""
    orientation: int = 1
    value_range: tuple[float, float] | None = None
    """The lowest and highest value, where iw3's text chunks state them."""

    @property
    def channels(self) -> int:
        return _CHANNELS[self.colour_type]


def describe(data: bytes | memoryview) -> PngInfo:
    """Read every chunk and verify its CRC. A `ValueError` says what is wrong; no pixel is decoded."""
    chunks = _chunks(memoryview(data))
    if chunks[0][0] != b"IHDR":
        raise ValueError("it does not start with an IHDR chunk")
    info = read_header(chunks[0][1])
    stated: dict[bytes, float] = {}
    for name, body in chunks[1:-1]:
        if name == b"IDAT":
            if info.compressed is not None:
                raise ValueError("other chunks interrupt its image data")
            info.compressed = body
        elif name == b"PLTE":
            info.palette = bytes(body)
        elif name == b"tRNS":
            info.transparency = bytes(body)
        elif name == b"eXIf":
            info.orientation = exif_orientation(body)
        elif name in (b"tEXt", b"zTXt", b"iTXt"):
            key = bytes(body[:80]).partition(b"\0")[0]
            if key in _RANGE_KEYS:
                stated[key] = _number(name, key, bytes(body[len(key) + 1 :]))
        elif not name[0] & 0x20:  # a capital letter marks a chunk that a reader must understand
            raise ValueError(f"it has an unexpected {_shown(name)} chunk")
    if info.compressed is None:
        raise ValueError("it holds no image data")
    if info.colour_type == PALETTE and len(info.palette) not in range(3, 769, 3):
        raise ValueError("its palette is missing or damaged")
    if len(stated) == 2:
        info.value_range = (stated[_RANGE_KEYS[0]], stated[_RANGE_KEYS[1]])
    return info


def _chunks(data: memoryview) -> list[tuple[bytes, memoryview]]:
    """Each chunk's name and body. A run of IDAT chunks comes as one."""
    if data[:8] != SIGNATURE:
        raise ValueError("its PNG signature is damaged")
    chunks = []
    position, name = 8, b""
    try:
        while name != b"IEND":
            length, name = _chunk_start(data, position)
            if name == b"IDAT":
                body, position = _image_data(data, position, length)
            else:
                body = data[position + 8 : position + 8 + length]
                if _checksum(data, position + 8 + length)[0] != crc32(body, crc32(name)):
                    raise _fails_crc(name, position)
                position += length + 12
            chunks.append((name, body))
    except struct.error:
        raise ValueError(CUT_SHORT) from None
    return chunks


def _image_data(data: memoryview, position: int, length: int) -> tuple[memoryview, int]:
    """The joined bodies of a run of IDAT chunks, and its end. Hundreds may be read, under the GIL."""
    bodies, name, start = [], b"IDAT", position + 8
    of_name = crc32(name)
    while name == b"IDAT":
        end = start + length
        bodies.append(body := data[start:end])
        stored, length, name = _checksum_and_next_start(data, end)
        if stored != crc32(body, of_name):
            raise _fails_crc(b"IDAT", start - 8)
        start = end + 12
    return bodies[0] if len(bodies) == 1 else memoryview(b"".join(bodies)), start - 8


def _fails_crc(name: bytes, position: int) -> ValueError:
    return ValueError(f"its {_shown(name)} chunk at byte {position} fails its CRC")


def read_header(body: memoryview) -> PngInfo:
    if len(body) != 13:
        raise ValueError(f"its IHDR chunk has {len(body)} bytes, not 13")
    width, height, bits, colour_type, compression, filtering, interlacing = struct.unpack(">II5B", body)
    if bits not in _DEPTHS.get(colour_type, ()):
        raise ValueError(
            f"its header gives colour type {colour_type} with {bits} bits, which PNG does not have"
        )
    if compression or filtering or interlacing > 1:
        raise ValueError("its header names an unknown compression, filter or interlace method")
    check_size(width, height, bits * _CHANNELS[colour_type])
    return PngInfo(width, height, bits, colour_type, interlacing == 1)


def _number(name: bytes, key: bytes, rest: bytes) -> float:
    packed = name == b"zTXt" or (name == b"iTXt" and rest.startswith(b"\1"))
    if name == b"zTXt":
        rest = rest[1:]
    elif name == b"iTXt":
        rest = rest[2:].split(b"\0", 2)[-1]  # past the language and the translated key
    try:
        return float(zlib.decompressobj().decompress(rest, 100) if packed else rest)
    except (ValueError, zlib.error):
        raise ValueError(f"its {key.decode()} text is not a number") from None


def _shown(name: bytes) -> str:
    return name.decode() if name.isalpha() else f"0x{name.hex()}"
