"""The video encoders, and the options that each is opened with."""

from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.container import OutputContainer
from numpy.typing import NDArray

from framepipe.config.output import Output
from framepipe.errors import OutputError
from framepipe.write.display import Colour, Display

CRF, PRESET = 18, "veryfast"
_LEAST_HEVC = 16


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


def add_encoder(
    container: OutputContainer,
    output: Output,
    display: Display,
    picture: av.VideoFrame,
    rate: Fraction,
    threads: int,
) -> av.VideoStream:
    """A stream for pictures like this one."""
    least = min(picture.width, picture.height)
    if not picture.format.name.startswith("yuv"):
        # Every frame a keyframe, so that it reads back in any order. Version 3 adds checksums and
        # threads, but cannot slice a tiny picture.
        encoder, options = "ffv1", {"g": "1", "color_range": "pc"}
        options |= {"level": "3", "slices": "16"} if least >= 16 else {"level": "1"}
    else:
        hevc = is_hevc(output)
        if hevc and least < _LEAST_HEVC:
            raise OutputError(
                f"The frames are {picture.width}x{picture.height}, too small for '{output.path}'.",
                f"HEVC needs {_LEAST_HEVC} pixels each way. Add a pad transform, or set codec: h264",
            )
        encoder = "libx265" if hevc else "libx264"
        options = {"crf": f"{output.crf or CRF:g}", "preset": output.preset or PRESET}
        options |= _colour_tags(display.colour) | (_x265 if hevc else _x264)(display.colour)
    if encoder not in av.codecs_available:
        raise OutputError(
            f"'{output.path}' needs the encoder {encoder}, which this build of PyAV lacks.",
            "Install PyAV's own wheel (pip install av), or choose another codec.",
        )
    stream = container.add_stream(encoder, rate=rate, options=options)
    assert isinstance(stream, av.VideoStream)
    context = stream.codec_context
    context.width, context.height, context.pix_fmt = picture.width, picture.height, picture.format.name
    if display.pixel_aspect != 1:
        context.sample_aspect_ratio = display.pixel_aspect
    context.thread_type = "AUTO"  # PyAV's default, slices, is slower and larger
    if encoder == "libx264":
        context.thread_count = threads
    return stream


def _colour_tags(colour: Colour) -> dict[str, str]:
    return {
        "colorspace": str(colour.matrix_code),
        "color_primaries": str(colour.primaries),
        "color_trc": str(colour.transfer),
        "color_range": "tv",
        "chroma_sample_location": "center",
    }


def _x264(colour: Colour) -> dict[str, str]:
    return _parameters("x264-params", {"mastering-display": colour.mastering, "cll": colour.light_level})


def _x265(colour: Colour) -> dict[str, str]:
    hdr = {"master-display": colour.mastering, "max-cll": colour.light_level}
    return _parameters("x265-params", {"log-level": "error", "info": "0", "open-gop": "0", **hdr})


def _parameters(option: str, values: dict[str, str | None]) -> dict[str, str]:
    text = ":".join(f"{key}={value}" for key, value in values.items() if value)
    return {option: text} if text else {}
