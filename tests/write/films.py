"""Small films to write again, and what to measure in the result."""

import shutil
import subprocess
import warnings
from fractions import Fraction

import av
import numpy as np
import pytest

from framepipe import Pipeline
from framepipe.run import run

FPS = 25
STEREO = ("aac", 48000, "stereo")
GREEN = (138, 89, 71)
HDR = {"color_primaries": "bt2020", "color_trc": "smpte2084", "colorspace": "bt2020nc"}
MASTERING = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"


def film(path, seconds=2, *, sounds=(), start=0, video="libx264", picture=None, prepare=None, **keys):
    """`sounds` holds (codec, rate, layout). Each beeps from 0.5 to 0.75 of every second.

    `keys` are `size`, `pix_fmt`, `frames` (the numbers to write) and the encoder's options.
    """
    size, pix_fmt = keys.pop("size", (96, 64)), keys.pop("pix_fmt", "yuv420p")
    numbers = keys.pop("frames", range(round(seconds * FPS)))
    with av.open(str(path), "w") as container:
        stream = container.add_stream(video, rate=FPS, options={"g": "25", **keys})
        context = stream.codec_context
        (context.width, context.height), context.pix_fmt = size, pix_fmt
        tracks = [container.add_stream(codec, rate=rate, layout=layout) for codec, rate, layout in sounds]
        if prepare:
            prepare(container, stream, tracks)
        for number in range(round(seconds * FPS)):
            if number in numbers:
                grey = np.full((size[1], size[0], 3), 20 + number % 200, np.uint8)
                frame = picture() if picture else av.VideoFrame.from_ndarray(grey, "rgb24")
                frame.pts, frame.time_base = round(start * FPS) + number, Fraction(1, FPS)
                container.mux(stream.encode(frame))
            for track, (_, rate, layout) in zip(tracks, sounds, strict=True):
                container.mux(track.encode(_sound(number, rate, layout, start)))
        for each in (stream, *tracks):
            container.mux(each.encode(None))
    return path


def _sound(number, rate, layout, start):
    samples = np.arange(number * rate // FPS, (number + 1) * rate // FPS)
    wave = 0.4 * np.sin(samples * 2 * np.pi * 1000 / rate) * (samples * 4 // rate % 4 == 2)
    packed = wave.astype(np.float32).repeat(av.AudioLayout(layout).nb_channels)
    frame = av.AudioFrame.from_ndarray(packed[None], "flt", layout)
    frame.rate, frame.time_base, frame.pts = rate, Fraction(1, rate), round(start * rate) + int(samples[0])
    return frame


def flat(path, codes=GREEN, size=(96, 64), pix_fmt="yuv420p", seconds=0.08, **keys):
    def picture():
        frame = av.VideoFrame(*size, pix_fmt)
        for plane, code in zip(frame.planes, codes, strict=True):
            np.frombuffer(plane, "<u2" if "10" in pix_fmt else "u1")[:] = code
        return frame

    return film(path, seconds, picture=picture, size=size, pix_fmt=pix_fmt, **keys)


def hdr_film(path, codes=(501, 470, 563)):
    parameters = f"log-level=none:lossless=1:master-display={MASTERING}:max-cll=1000,400"
    return flat(
        path, codes, (96, 64), "yuv420p10le", 0.2, video="libx265", **HDR, **{"x265-params": parameters}
    )


def joined(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def ffmpeg(*arguments):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs the ffmpeg program, to make what PyAV cannot")
    subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments)], check=True)


def convert(source, suffix, output=None, *, img=None, **keys):
    """The written file, and the warnings as one text."""
    path = source.parent / "out" / f"out{suffix}"
    keys = {"output": {"img": {"path": path, **(output or {})}}, "batch_size": 16, "device": "cpu", **keys}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run(Pipeline(img={"path": str(source), **(img or {})}, **keys), overwrite=True)
    return path, "\n".join(str(each.message) for each in caught if each.category is UserWarning)


def frame_times(path):
    with av.open(str(path)) as container:
        return np.array([frame.time for frame in container.decode(video=0)])


def beeps(path, track=0):
    """When each beep starts, from the first frame; and the seconds of sound that decode."""
    times, total = [], 0
    with av.open(str(path)) as container:
        for frame in container.decode(audio=track):
            [mono] = av.AudioResampler("flt", "mono", frame.rate).resample(frame)
            loud = np.flatnonzero(np.abs(mono.to_ndarray()[0]) > 0.2)
            times += (frame.time + loud / frame.rate).tolist()
            total += frame.samples / frame.rate
    times = np.array(times) - frame_times(path)[0]
    return times[np.diff(times, prepend=-1) > 0.2].tolist(), total


def sound_format(path):
    with av.open(str(path)) as container:
        context = container.streams.audio[0].codec_context
        return context.codec.canonical_name, context.sample_rate, context.layout.nb_channels
