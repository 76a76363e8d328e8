"""The video encoders, and the options that each is opened with."""

from fractions import Fraction
from typing import Any, NamedTuple, get_args

import av
import numpy as np
from av.container import OutputContainer
from numpy.typing import NDArray

from framepipe.config.output import Output, Preset
from framepipe.errors import OutputError
from framepipe.write.display import Colour
from framepipe.write.stereo_tag import FRAME_PACKING

CRF, PRESET = 18, "veryfast"
_LEAST_HEVC = 16
_NVENC_PRESETS = dict(
    zip(get_args(Preset), ("p1", "p2", "p4", "p4", "p5", "p5", "p6", "p7", "p7"), strict=True)
)


class Encoder(NamedTuple):
    name: str
    options: dict[str, str]
    threads: int = 0
    """0 leaves it to the encoder."""
    pixel_format: str | None = None
    """Where it does not take that of the packed frames."""


def is_hevc(output: Output) -> bool:
    return output.codec == "hevc" or (output.codec is None and output.bits == 10)


def picture_of(pixels: NDArray[Any], output: Output) -> av.VideoFrame:
    """A packed frame as PyAV takes it."""
    if output.bits == 10:
        return _deep_picture(pixels)
    if pixels.dtype == np.int16:
        return av.VideoFrame.from_numpy_buffer(pixels.view(np.uint16), "gray16le")
    if output.codec == "ffv1":
        return av.VideoFrame.from_numpy_buffer(pixels, "gray" if pixels.ndim == 2 else "bgra")
    if len(pixels) % 6:  # before version 19, PyAV rounds a buffer's height down to a multiple of 4
        return av.VideoFrame.from_ndarray(pixels, "yuv420p")
    return av.VideoFrame.from_numpy_buffer(pixels, "yuv420p")


def _deep_picture(pixels: NDArray[Any]) -> av.VideoFrame:
    height, width = len(pixels) * 2 // 3, pixels.shape[1]
    picture = av.VideoFrame(width, height, "yuv420p10le")
    parts = np.split(pixels.ravel(), [height * width, height * width * 5 // 4])
    for plane, part in zip(picture.planes, parts, strict=True):
        rows = np.frombuffer(memoryview(plane), "<i2").reshape(plane.height, -1)
        rows[:, : plane.width] = part.reshape(plane.height, plane.width)
    return picture


def is_lossless(picture: av.VideoFrame) -> bool:
    return not picture.format.name.startswith("yuv")


def ffv1(picture: av.VideoFrame) -> Encoder:
    # Every frame a keyframe, so that it reads back in any order. Version 3 adds checksums and
    # threads, but cannot slice a tiny picture.
    version = {"level": "3", "slices": "16"} if min(picture.width, picture.height) >= 16 else {"level": "1"}
    return Encoder("ffv1", {"g": "1", "color_range": "pc", **version})


def on_cpu(
    output: Output, colour: Colour, picture: av.VideoFrame, threads: int, stereo_mode: str | None = None
) -> Encoder:
    options = {"crf": f"{output.crf or CRF:g}", "preset": output.preset or PRESET, **_colour_tags(colour)}
    if not is_hevc(output):
        return Encoder("libx264", options | _x264(colour, stereo_mode), threads=threads)
    if min(picture.width, picture.height) < _LEAST_HEVC:
        raise OutputError(
            f"The frames are {picture.width}x{picture.height}, too small for '{output.path}'.",
            f"HEVC needs {_LEAST_HEVC} pixels each way. Add a pad transform, or set codec: h264",
        )
    return Encoder("libx265", options | _x265(colour, threads))


def on_nvenc(output: Output, colour: Colour, gpu: int | None) -> Encoder:
    quality = {"rc": "vbr", "cq": f"{output.crf or CRF:g}", "b": "0", "g": "250"}
    options = {"preset": _NVENC_PRESETS[output.preset or PRESET], "gpu": "any" if gpu is None else str(gpu)}
    return Encoder(
        "hevc_nvenc" if is_hevc(output) else "h264_nvenc",
        options | quality | _colour_tags(colour),
        pixel_format="p010le" if output.bits == 10 else None,
    )


def add_encoder(
    container: OutputContainer,
    encoder: Encoder,
    picture: av.VideoFrame,
    rate: Fraction,
    pixel_aspect: Fraction,
) -> av.VideoStream:
    """A stream for pictures like this one."""
    if encoder.name not in av.codecs_available:
        raise OutputError(
            f"This build of PyAV lacks the encoder {encoder.name}.",
            "Install PyAV's own wheel (pip install av), or choose another codec.",
        )
    stream = container.add_stream(encoder.name, rate=rate, options=encoder.options)
    assert isinstance(stream, av.VideoStream)
    context = stream.codec_context
    context.width, context.height = picture.width, picture.height
    context.pix_fmt = encoder.pixel_format or picture.format.name
    if pixel_aspect != 1:
        context.sample_aspect_ratio = pixel_aspect
    context.thread_type = "AUTO"  # PyAV's default, slices, is slower and larger
    context.thread_count = encoder.threads
    return stream


def _colour_tags(colour: Colour) -> dict[str, str]:
    return {
        "colorspace": str(colour.matrix_code),
        "color_primaries": str(colour.primaries),
        "color_trc": str(colour.transfer),
        "color_range": "tv",
        "chroma_sample_location": "center",
    }


def _x264(colour: Colour, stereo_mode: str | None) -> dict[str, str]:
    hdr = {"mastering-display": colour.mastering, "cll": colour.light_level}
    packing = FRAME_PACKING.get(stereo_mode or "")
    # Otherwise x264's code for AVX-512 reads memory that it has not set, and two runs give different bytes.
    return _parameters("x264-params", {"cpu-independent": "1", **hdr, "frame-packing": packing})


def _x265(colour: Colour, threads: int) -> dict[str, str]:
    hdr = {"master-display": colour.mastering, "max-cll": colour.light_level}
    # x265's own count of cores knows no container's quota, and under Wine it changes from call to call.
    fixed = {"log-level": "error", "info": "0", "open-gop": "0", "pools": str(threads)}
    return _parameters("x265-params", fixed | hdr)


def _parameters(option: str, values: dict[str, str | None]) -> dict[str, str]:
    text = ":".join(f"{key}={value}" for key, value in values.items() if value)
    return {option: text} if text else {}
