"""A tiny clip in any codec and container that PyAV can write."""

import contextlib
import io
import re
from fractions import Fraction

import av
import numpy as np

MUXERS = {
    "mp4": "mp4",
    "mov": "mov",
    "3gp": "3gp",
    "mkv": "matroska",
    "webm": "webm",
    "avi": "avi",
    "nut": "nut",
    "ts": "mpegts",
    "mpg": "mpeg",
    "vob": "vob",
    "flv": "flv",
    "asf": "asf",
    "mxf": "mxf",
    "ogv": "ogv",
    "ivf": "ivf",
    "y4m": "yuv4mpegpipe",
    "h264": "h264",
    "hevc": "hevc",
    "gif": "gif",
}
"""By suffix."""
FRAMES = 20

_HARDWARE = re.compile(r"_(amf|nvenc|qsv|v4l2m2m|vaapi|mf|videotoolbox|vulkan|d3d12va|mediacodec)$")
_SIZES = {
    **dict.fromkeys(("h261", "h263"), (176, 144)),
    "dnxhd": (256, 128),
    "dvvideo": (720, 576),
    "xface": (48, 48),
}
_OPTIONS = {
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none:frame-threads=1"},
    "libsvtav1": {"preset": "12", "svtav1-params": "lp=1"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"},
    "dnxhd": {"profile": "dnxhr_lb"},
    "cinepak": {"max_strips": "1", "max_extra_cb_iterations": "0"},
    **{name: {"bf": "2"} for name in ("mpeg1video", "mpeg2video", "mpeg4")},
}


def encoders():
    """Each encoder in software, with its first pixel format, and with a palette if it takes one."""
    found = {("rawvideo", "pal8"), ("rawvideo", "bgr24")}
    for name in av.codecs_available:
        with contextlib.suppress(ValueError):
            codec = av.Codec(name, "w")
            if codec.type == "video" and not _HARDWARE.search(codec.name):
                formats = [each.name for each in codec.video_formats or ()] or ["yuv420p"]
                found |= {(codec.name, each) for each in formats if each in (formats[0], "pal8")}
    return sorted(found)


def pictures(pix_fmt, size, seed=0):
    """A patch moves over a still background, and pauses. A palette changes between keyframes."""
    rng, (width, height) = np.random.default_rng(seed), size
    ground = rng.integers(0, 256, (height // 8, width // 8), np.uint8).repeat(8, 0).repeat(8, 1)
    palettes = rng.integers(0, 256, (3, 256, 4), np.uint8)
    palettes[..., 0] = 255
    for number in range(FRAMES):
        step, codes = number - (number in (8, 9)) * (number - 7), ground.copy()
        codes[step : step + 16, step : step + 16] = 12 * step
        if pix_fmt == "pal8":
            yield av.VideoFrame.from_ndarray((codes, palettes[number // 7]), "pal8")
        else:
            yield av.VideoFrame.from_ndarray(palettes[0, :, 1:][codes], "rgb24")


def write(path, encoder, pix_fmt):
    """False if the container does not take the codec."""
    size, data = _SIZES.get(encoder, (64, 64)), io.BytesIO()
    try:
        with av.open(data, "w", format=MUXERS[path.suffix[1:]]) as container:
            stream = container.add_stream(encoder, 25, options={"g": "5", **_OPTIONS.get(encoder, {})})
            context = stream.codec_context
            context.width, context.height = size
            context.pix_fmt = "yuv420p" if encoder == "dvvideo" else pix_fmt
            context.thread_count = 1
            container.start_encoding()
            for number, picture in enumerate(pictures(pix_fmt, size)):
                picture.pts, picture.time_base = number, Fraction(1, 25)
                container.mux(stream.encode(picture))
            container.mux(stream.encode())
    except (av.FFmpegError, ValueError):
        return False
    path.write_bytes(data.getvalue())
    return True
