"""What a player needs besides the pixels: their colour, shape and orientation, as the source states them."""

import struct
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, islice

import av
from av.container import InputContainer

from framepipe.catalog.video.cache import load_index
from framepipe.catalog.video.file import find_track, open_video
from framepipe.config.schema import Config
from framepipe.config.stream import Stream
from framepipe.write.containers import packets_of

# Codes of ITU-T H.273.
_BT709, _UNSPECIFIED = 1, 2
_MATRIX_CODES = {"bt709": (1,), "bt601": (6, 5), "bt2020": (9,)}
_PRIMARIES = (1, *range(4, 13), 22)
_TRANSFERS, _HDR_TRANSFERS = (1, *range(4, 19)), (16, 18)

_DYNAMIC_HDR = ("DOVI_RPU_BUFFER", "DYNAMIC_HDR_PLUS")
_SIDE_DATA = ("DISPLAYMATRIX", "MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL", *_DYNAMIC_HDR)
_MOST_PACKETS = 600
"""A recording that begins in mid-stream has a keyframe within this many."""


@dataclass(frozen=True)
class Colour:
    matrix: str = "bt709"
    """The one that turns our RGB into YUV."""
    matrix_code: int = _BT709
    primaries: int = _BT709
    transfer: int = _BT709
    mastering: str | None = None
    """The mastering display, as x264 and x265 spell it."""
    light_level: str | None = None
    """MaxCLL and MaxFALL, likewise."""

    @property
    def hdr(self) -> bool:
        return self.transfer in _HDR_TRANSFERS

    @property
    def has_hdr_data(self) -> bool:
        return bool(self.mastering or self.light_level)


@dataclass(frozen=True)
class Display:
    colour: Colour = Colour()
    pixel_aspect: Fraction = Fraction(1)
    matrix: tuple[int, ...] | None = None
    """The display matrix, where the frames were not turned upright."""
    interlaced: bool = False
    bits: int = 8
    dynamic_hdr: bool = False
    """Whether the source has Dolby Vision or HDR10+ data."""


def display_of(video: str, config: Config | None) -> Display:
    """For frames that were read from `video` under these keys."""
    img = config.img if config else Stream(path=video)
    index = load_index(video, img.track)
    with open_video(video) as source:
        stream = find_track(source, video, img.track)
        context, stated = stream.codec_context, stream.sample_aspect_ratio
        aspect = Fraction(stated.numerator, stated.denominator) if stated else Fraction(1)
        context.thread_count = 1
        in_container = context.color_primaries, context.color_trc
        side_data, interlaced = {}, False
        if picture := _first_picture(source, stream):
            found = ((name, picture.side_data.get(name)) for name in _SIDE_DATA)
            side_data = {name: bytes(data) for name, data in found if data is not None}
            interlaced = bool(picture.interlaced_frame)
        # Decoding has put the bitstream's tags in their place. Those count first, as they do for the matrix.
        primaries, transfer = zip((context.color_primaries, context.color_trc), in_container, strict=True)
        matrix_code = context.colorspace

    pixels = av.VideoFormat(index.pixel_format)
    is_yuv = len(pixels.components) >= 3 and not pixels.is_rgb
    matrix = img.matrix or index.matrix if is_yuv else "bt709"
    if matrix_code not in _MATRIX_CODES[matrix]:
        # Players take untagged HD for BT.709, though it is read as BT.601. The same codes, untagged again,
        # look as the source does to both. Untagged SD is BT.601 to both, and may grow to HD's size.
        guessed = (
            is_yuv and not img.matrix and matrix == "bt601" and (index.width >= 1280 or index.height > 576)
        )
        matrix_code = _UNSPECIFIED if guessed else _MATRIX_CODES[matrix][0]
    unknown = _BT709 if matrix == "bt709" else _UNSPECIFIED
    colour = Colour(
        matrix,
        matrix_code,
        next((code for code in primaries if code in _PRIMARIES), unknown),
        next((code for code in transfer if code in _TRANSFERS), unknown),
    )
    if img.tone_map and index.hdr:
        colour = Colour()
        side_data = {name: data for name, data in side_data.items() if name not in _DYNAMIC_HDR}
    if colour.hdr:
        mastering, light = side_data.get("MASTERING_DISPLAY_METADATA"), side_data.get("CONTENT_LIGHT_LEVEL")
        colour = replace(
            colour,
            mastering=_mastering(mastering) if mastering else None,
            light_level="{},{}".format(*struct.unpack_from("2I", light)) if light else None,
        )

    if config and any(getattr(getattr(step, "resize", None), "size", None) for step in config.transforms):
        aspect = Fraction(1)  # whoever states both sides has chosen the shape
    turned = index.orientation != 1 and not img.upright and "DISPLAYMATRIX" in side_data
    return Display(
        colour,
        pixel_aspect=1 / aspect if img.upright and index.orientation >= 5 else aspect,
        matrix=struct.unpack_from("9i", side_data["DISPLAYMATRIX"]) if turned else None,
        interlaced=interlaced,
        bits=pixels.components[0].bits,
        dynamic_hdr=any(name in side_data for name in _DYNAMIC_HDR),
    )


def _first_picture(source: InputContainer, stream: av.VideoStream) -> av.VideoFrame | None:
    for packet in chain(islice(packets_of(source, [stream]), _MOST_PACKETS), [None]):
        with suppress(av.FFmpegError):
            if pictures := stream.codec_context.decode(packet):
                first: av.VideoFrame = pictures[0]
                return first
    return None


def _mastering(data: bytes) -> str | None:
    """From an `AVMasteringDisplayMetadata`: ten fractions and two flags."""
    *terms, has_primaries, has_luminance = struct.unpack_from("22i", data)
    if not (has_primaries and has_luminance and all(terms[1::2])):
        return None
    units = [50000] * 8 + [10000] * 2
    values = [
        round(unit * top / bottom) for unit, top, bottom in zip(units, terms[::2], terms[1::2], strict=True)
    ]
    return "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*values)
