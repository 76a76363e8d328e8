"""The NVIDIA driver's video decoding interface (nvcuvid), as far as `nvdec` uses it."""

import ctypes
import functools
import sys
from ctypes import (
    Structure,
    c_int,
    c_longlong,
    c_short,
    c_size_t,
    c_ubyte,
    c_uint,
    c_ulong,
    c_ushort,
    c_void_p,
)

import torch

from framepipe.device.driver import context_of
from framepipe.errors import DeviceError

CODECS = {"h264": 4, "hevc": 8, "vp8": 9, "vp9": 10, "av1": 11}
"""Those whose standards fix every bit. MPEG-2, MPEG-4 and JPEG leave rounding to the decoder."""
CHROMA_FORMATS = {None: 0, (2, 2): 1, (2, 1): 2, (1, 1): 3}
SURFACE_FORMATS = {0: 0, 1: 0, 2: 4, 3: 2}
"""By chroma format, for 8 bits. The 16-bit format is the next number."""
HAS_TIMESTAMP, END_OF_PICTURE = 2, 8
PREFER_HARDWARE = 4
IN_PROGRESS, FAILED, CONCEALED = 1, 8, 9
DEVICE_MEMORY = 2
_OUT_OF_MEMORY = 2

Callback = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)


def _fields(*groups: tuple[type, str]) -> list[tuple[str, type]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class Capabilities(Structure):
    _fields_ = _fields(
        (c_uint, "codec chroma extra_bits"),
        (c_uint * 3, "reserved"),
        (c_ubyte, "supported engines"),
        (c_ushort, "surface_formats"),
        (c_uint, "max_width max_height max_macroblocks"),
        (c_ushort, "min_width min_height"),
        (c_uint * 11, "tail"),
    )


class Format(Structure):
    """The start of what the parser says of a sequence."""

    _fields_ = _fields(
        (c_uint, "codec rate_numerator rate_denominator"),
        (c_ubyte, "progressive extra_bits extra_chroma_bits surfaces"),
        (c_uint, "width height"),
        (c_int, "left top right bottom chroma"),
    )


class Picture(Structure):
    """The start of what the parser says of a picture to decode."""

    _fields_ = _fields(
        (c_int, "macroblocks_across macroblocks_down surface is_field bottom_field second_field data_bytes"),
        (c_void_p, "data"),
        (c_uint, "slices"),
        (c_void_p, "slice_offsets"),
        (c_int, "is_reference"),
    )


class ParserSettings(Structure):
    _fields_ = _fields(
        (c_uint, "codec surfaces clock_rate error_threshold display_delay"),
        (c_uint * 5, "reserved"),
        (c_void_p, "user"),
        (Callback, "on_sequence on_picture on_display"),
        (c_void_p * 8, "tail"),
    )


class Packet(Structure):
    _fields_ = _fields((c_ulong, "flags size"), (c_void_p, "data"), (c_longlong, "timestamp"))


class DecoderSettings(Structure):
    _fields_ = _fields(
        (c_ulong, "width height surfaces"),
        (c_int, "codec chroma"),
        (c_ulong, "flags extra_bits intra_only max_width max_height reserved"),
        (c_short, "left top right bottom"),
        (c_int, "surface_format deinterlace"),
        (c_ulong, "target_width target_height output_surfaces"),
        (c_void_p, "lock"),
        (c_short * 4, "target_area"),
        (c_ulong * 5, "tail"),
    )


class MapSettings(Structure):
    _fields_ = _fields(
        (c_int, "progressive"), (c_uint * 13, "unused"), (c_void_p, "stream"), (c_uint * 50, "tail")
    )


class Status(Structure):
    _fields_ = _fields((c_int, "status"), (c_uint * 31, "reserved"), (c_void_p * 8, "tail"))


class Copy(Structure):
    """For cuMemcpy2DAsync."""

    _fields_ = _fields(
        (c_size_t, "source_x source_y"),
        (c_int, "source_kind"),
        (c_size_t, "source_host source source_array source_pitch target_x target_y"),
        (c_int, "target_kind"),
        (c_size_t, "target_host target target_array target_pitch row_bytes rows"),
    )


class Refused(Exception):
    """NVDEC cannot do this, though FFmpeg may."""


def check(result: int, doing: str) -> None:
    if result == _OUT_OF_MEMORY:
        raise torch.cuda.OutOfMemoryError(f"NVDEC ran out of memory {doing}")
    if result:
        raise Refused(f"NVDEC failed with error {result} {doing}")


class Driver:
    """The libraries, and torch's context on one GPU."""

    def __init__(self, device: torch.device) -> None:
        video = "nvcuvid.dll" if sys.platform == "win32" else "libnvcuvid.so.1"
        try:
            # `quick` keeps the GIL, and is for the calls that take less time than a thread switch.
            self.video, self.quick = ctypes.CDLL(video), ctypes.PyDLL(video)
        except OSError as error:
            raise DeviceError(
                f"The NVIDIA driver's video library could not be loaded: {error}",
                "Install the full driver; in Docker, set NVIDIA_DRIVER_CAPABILITIES=compute,utility,video",
            ) from None
        self.context = context_of(device)
        self.capabilities = functools.cache(self._ask)

    def _ask(self, codec: int, chroma: int, bits: int) -> Capabilities:
        answer = Capabilities(codec, chroma, bits - 8)
        with self.context:
            if self.video.cuvidGetDecoderCaps(ctypes.byref(answer)):
                answer.supported = 0
        return answer
