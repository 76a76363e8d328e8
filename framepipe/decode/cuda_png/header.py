"""A PNG file's header, and whether the kernels take such a file."""

import functools
import zlib
from typing import NamedTuple

from framepipe.decode.block import MAX_FRAME_BYTES
from framepipe.decode.protocol import Declined
from framepipe.decode.stills import png_file
from framepipe.decode.stills.picture import CUT_SHORT

_SECTOR_BITS = 256
HEADER_BYTES = 33  # the signature and the IHDR chunk


class Header(NamedTuple):
    width: int
    height: int
    channels: int
    bits: int

    @property
    def pixel_bytes(self) -> int:
        return self.channels * self.bits // 8

    @property
    def padded_width(self) -> int:
        """The kernels store each plane's rows as whole sectors."""
        return self.width + -self.width % (_SECTOR_BITS // self.bits)

    @property
    def row_bytes(self) -> int:
        """With the byte that names the row's filter."""
        return 1 + self.width * self.pixel_bytes


@functools.lru_cache(maxsize=256)
def parse_header(start: bytes) -> Header | Declined | str:
    """A string says why the file is damaged."""
    if not start.startswith(png_file.SIGNATURE):
        return Declined("it does not start as a PNG file does")
    if len(start) < HEADER_BYTES:
        return CUT_SHORT
    if start[8:16] != b"\0\0\0\rIHDR" or zlib.crc32(start[12:29]).to_bytes(4, "big") != start[29:]:
        return "its IHDR chunk is damaged"
    try:
        info = png_file.read_header(memoryview(start)[16:29])
    except ValueError as error:
        return str(error)
    if info.colour_type == png_file.PALETTE:
        return Declined("it has a palette")
    if info.bits < 8:
        return Declined("it has fewer than 8 bits a sample")
    if info.interlaced:
        return Declined("it is interlaced")
    header = Header(info.width, info.height, info.channels, info.bits)
    if header.padded_width * header.height * header.pixel_bytes > MAX_FRAME_BYTES:
        return Declined("it is too narrow for its height")
    return header
