"""The chunks of a PNG file, checked."""

import functools
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from framepipe import native
from framepipe.decode.stills.picture import CUT_SHORT, check_size
from framepipe.decode.stills.tiff_file import exif_orientation
from framepipe.device.host_buffers import HOST_BUFFERS
from framepipe.storage.encoded import Encoded

SIGNATURE = b"\x89PNG\r\n\x1a\n"
PALETTE = 3
"""The colour type whose samples are indices."""

_CHANNELS = {0: 1, 2: 3, PALETTE: 1, 4: 2, 6: 4}
_DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), PALETTE: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
_RANGE_KEYS = (b"iw3_min_depth_value", b"iw3_max_depth_value")
_chunk_start = struct.Struct(">I4s").unpack_from
_DATA, _SIZE, _TARGET, _STREAM_SIZE, _END, _FAULT = range(6)  # the fields of a Png in native/png_chunks.c
_BAD_SIGNATURE, _CUT_SHORT, _BAD_CRC = 1, 2, 3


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
    file = Encoded(np.frombuffer(data, np.uint8), np.zeros(1, np.int64), np.array([len(data)], np.int64), {})
    (info,) = describe_all(file)
    if isinstance(info, str):
        raise ValueError(info)
    return info


def describe_all(encoded: Encoded) -> Iterator[PngInfo | str]:
    """For each file what `describe` gives, or what is wrong with it. The GIL is given up once."""
    scratch, starts = HOST_BUFFERS.empty((int(encoded.sizes.sum()),)), encoded.sizes.cumsum() - encoded.sizes
    files = np.zeros((len(encoded), 6), np.int64)
    files[:, _DATA], files[:, _SIZE] = encoded.data.ctypes.data + encoded.offsets, encoded.sizes
    files[:, _TARGET] = scratch.ctypes.data + starts
    native.call("split_pngs", files, len(files), native.crc_tables())
    read_chunks = functools.lru_cache(1)(_read_chunks)  # a folder's files mostly differ in image data alone
    for row, (start, (stream_size, end, fault)) in enumerate(
        zip(starts.tolist(), files[:, _STREAM_SIZE:].tolist(), strict=True)
    ):
        if fault == _BAD_CRC:
            name = encoded.data[encoded.offsets[row] + end + 4 :][:4].tobytes()
            yield f"its {_shown(name)} chunk at byte {end} fails its CRC"
        elif fault:
            yield CUT_SHORT if fault == _CUT_SHORT else "its PNG signature is damaged"
        else:
            split = scratch.data[start : start + end]
            try:
                yield replace(read_chunks(bytes(split[stream_size:])), compressed=split[:stream_size])
            except ValueError as error:
                yield str(error)


def _read_chunks(data: bytes) -> PngInfo:
    """Of a verified file, in which one empty IDAT chunk stands for each run of them."""
    chunks = list(_chunks(memoryview(data)))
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


def _chunks(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    position = len(SIGNATURE)
    while position < len(data):
        length, name = _chunk_start(data, position)
        yield name, data[position + 8 : position + 8 + length]
        position += length + 12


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
