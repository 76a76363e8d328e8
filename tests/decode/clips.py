"""Small videos whose frames carry their own number, and a plain read of any video to compare with."""

import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from framepipe.catalog.source import Media
from framepipe.catalog.video.cache import load_index
from framepipe.config.stream import Stream
from framepipe.decode.protocol import Request

WIDTH, HEIGHT = 192, 160  # above NVDEC's smallest size for every codec
BARS = np.array(
    [[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 0], [0, 255, 255], [255, 0, 255]], np.uint8
)
QUICK = {
    "libx264": {"preset": "veryfast", "x264-params": "keyint=12:scenecut=0:bframes=3:b-adapt=0"},
    "libx265": {"preset": "ultrafast", "x265-params": "keyint=12:bframes=3:log-level=none:pools=none"},
    "libvpx-vp9": {"g": "12", "cpu-used": "8", "deadline": "realtime"},
    "libvpx": {"g": "12", "cpu-used": "8"},
}


def painted(number, width=WIDTH, height=HEIGHT):
    """Saturated bars and moving noise, under the number in binary as white and black squares."""
    rgb = np.broadcast_to(BARS[np.arange(width) * 6 // width], (height, width, 3)).copy()
    noise = np.random.default_rng(0).integers(0, 256, (height - height // 2, width, 1), np.uint8)
    rgb[height // 2 :] = np.roll(noise, 2 * number, 1) // 2 + number % 7
    rgb[:16] = (number >> np.arange(width) // 16 & 1)[:, None] * 255
    return rgb


def number_in(channel):
    """The number that `painted` put in a frame, from any 8-bit `[H,W]` channel of it."""
    return sum(1 << bit for bit in range(10) if channel[8, 16 * bit + 8] > 127)


def write(path, codec="libx264", count=40, *, pix_fmt="yuv420p", size=(WIDTH, HEIGHT), times=None,
          pictures=None, options=None, muxer=None, tags=None):  # fmt: skip
    """`times` are in 25ths of a second; `tags` are attributes of the encoder."""
    if pictures is None:
        pictures = [av.VideoFrame.from_ndarray(painted(number, *size), "rgb24") for number in range(count)]
    with av.open(f"file:{path}", "w", options=muxer or {}) as container:
        stream = container.add_stream(codec, 25, options={**QUICK.get(codec, {}), **(options or {})})
        format = {"width": pictures[0].width, "height": pictures[0].height, "pix_fmt": pix_fmt}
        for name, value in {**format, "thread_count": 1, **(tags or {})}.items():
            setattr(stream.codec_context, name, value)
        for number, picture in enumerate(pictures):
            picture.pts, picture.time_base = number if times is None else times[number], Fraction(1, 25)
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return str(path)


def remux(source, path, change=lambda number, packet: packet, muxer=None):
    """The same packets in another container, each changed or, for None, dropped."""
    with av.open(source) as old, av.open(str(path), "w", options=muxer or {}) as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for number, packet in enumerate(old.demux(video=0)):
            if packet.size and (packet := change(number, packet)) is not None:
                packet.stream = stream
                new.mux(packet)
    return str(path)


def spoilt(source, path, packet, fill):
    """A copy with the middle of one packet overwritten by `fill(length)`."""
    index, data = load_index(source, None), bytearray(Path(source).read_bytes())
    at, size = (int(index.packets[field][packet]) for field in ("position", "size"))
    data[at + size // 2 : at + size - 8] = fill(size - 8 - size // 2)
    path.write_bytes(data)
    return str(path)


def turned(source, path, a, b, c, d):
    """A copy of an MP4 that shows the point (x, y) at (ax + cy, bx + dy)."""
    data = bytearray(Path(source).read_bytes())
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, a << 16, b << 16, 0, c << 16, d << 16)
    path.write_bytes(data)
    return str(path)


def straight_read(path, stream=None):
    """Every picture, from one pass with no seek."""
    with av.open(f"file:{path}") as container:
        video = container.streams.video[0] if stream is None else container.streams[stream]
        video.codec_context.thread_count = 1
        return list(container.decode(video))


def planes_of(picture):
    """A planar picture's codes."""
    kind = (
        "u1" if picture.format.components[0].bits == 8 else ">u2" if picture.format.is_big_endian else "<u2"
    )
    rows = [np.frombuffer(plane, kind).reshape(plane.height, -1) for plane in picture.planes]
    return [each[:, : plane.width] for each, plane in zip(rows, picture.planes, strict=True)]


def planes_in(frame):
    """A decoded frame's codes."""
    block, row = frame
    arrays = [each[row].cpu().numpy() for each in (block.pixels, block.chroma) if each is not None]
    return [plane.view("u2") if plane.dtype == np.int16 else plane for array in arrays for plane in array]


def same(frame, picture):
    found, wanted = planes_in(frame), planes_of(picture)
    return len(found) == len(wanted) and all(map(np.array_equal, found, wanted))


def request(path, index, numbers):
    return Request([path] * len(numbers), list(numbers), Media.VIDEO, Stream(path=path), index)


def requests(path, index, numbers, group=7):
    """Ascending frames, cut as the pipeline cuts them."""
    numbers = np.asarray(numbers)
    for stretch in np.split(numbers, np.flatnonzero(np.diff(index.keyframe_of[numbers])) + 1):
        for first in range(0, len(stretch), group):
            yield request(path, index, stretch[first : first + group].tolist())


def read(decoder, path, index, numbers=None, group=7):
    """The outcome of each of these frames, or of all."""
    numbers = range(len(index)) if numbers is None else numbers
    return [outcome for each in requests(path, index, numbers, group) for outcome in decoder.decode(each)]


def _shifted(by):
    def change(number, packet):
        ticks = int(by / (25 * packet.time_base))
        packet.pts, packet.dts = packet.pts + ticks, packet.dts + ticks
        return packet

    return change


def _joined(path):
    half = write(path.with_name("half.ts"), count=24)
    with open(half, "rb") as file:
        path.write_bytes(2 * file.read())
    return str(path)


def _edited(path, spans=((26, 33), (3, 15), (5, 20))):
    """An edit list that plays these runs of frames, so that some packets come twice."""
    data = bytearray(Path(write(path, options=_OPEN)).read_bytes())
    at = data.rindex(b"elst") - 4
    (size,), (delay,) = struct.unpack_from(">I", data, at), struct.unpack_from(">i", data, at + 20)
    (ticks,) = struct.unpack_from(">I", data, data.rindex(b"mvhd") + 16)
    edits = [struct.pack(">3i", (b - a) * ticks // 25, delay + 512 * a, 1 << 16) for a, b in spans]
    box = struct.pack(">I4s2I", 16 + 12 * len(edits), b"elst", 0, len(edits)) + b"".join(edits)
    for parent in (data.rindex(name) - 4 for name in (b"moov", b"trak", b"edts")):
        struct.pack_into(">I", data, parent, struct.unpack_from(">I", data, parent)[0] + len(box) - size)
    path.write_bytes(data[:at] + box + data[at + size :])
    return str(path)


def _without_pts(number, packet):
    packet.pts = packet.dts = int(number / (25 * packet.time_base))
    return packet


def _x264(extra):
    return {"x264-params": f"{QUICK['libx264']['x264-params']}:{extra}"}


_OPEN = _x264("open-gop=1")
_GAPS = [number + 3 * (number // 5) + 200 * (number > 20) for number in range(40)]
KINDS = {
    **{f"b-frames.{suffix}": write for suffix in ("mp4", "mov", "mkv", "ts", "m2ts", "avi", "flv", "h264")},
    **{
        f"open-gop.{suffix}": lambda path: write(path, options=_OPEN)
        for suffix in ("mp4", "mkv", "ts", "avi")
    },
    **{f"hevc.{suffix}": lambda path: write(path, "libx265") for suffix in ("mp4", "mkv", "ts")},
    **{f"gaps.{suffix}": lambda path: write(path, times=_GAPS) for suffix in ("mp4", "mkv", "ts")},
    "fragmented.mp4": lambda path: write(path, muxer={"movflags": "frag_keyframe+empty_moov"}),
    "live.mkv": lambda path: write(path, muxer={"live": "1"}),
    "edit-list.mp4": lambda path: remux(write(path.with_name("whole.mp4")), path, _shifted(-15)),
    "three-edits.mp4": _edited,
    "late.mkv": lambda path: write(path, times=range(500, 540)),
    "late.mp4": lambda path: write(path, times=range(500, 540)),
    "no-pts.mp4": lambda path: remux(write(path.with_name("timed.mp4")), path, _without_pts),
    "joined.ts": _joined,
    "mid-stream.ts": lambda path: remux(
        write(path.with_name("all.ts"), options=_OPEN),
        path,
        lambda number, packet: packet if number > 4 else None,
    ),
    "mid-stream-hevc.ts": lambda path: remux(
        write(path.with_name("all.ts"), "libx265"),
        path,
        lambda number, packet: packet if number > 4 else None,
    ),
    "gradual-refresh.mp4": lambda path: write(path, options=_x264("intra-refresh=1:bframes=0")),
    "all-intra.mp4": lambda path: write(path, options={"x264-params": "keyint=1"}),
    "slices.mp4": lambda path: write(path, options=_x264("slices=4:ref=8")),
    "cropped.mp4": lambda path: write(path, options=_x264("crop-rect=0,0,6,2")),
    "lossless.mp4": lambda path: write(path, count=16, options={"qp": "0"}),
    "interlaced.ts": lambda path: write(path, options=_x264("interlaced=1")),
    "vp8.webm": lambda path: write(path, "libvpx"),
    "vp9.webm": lambda path: write(path, "libvpx-vp9"),
    "vp9-odd.webm": lambda path: write(path, "libvpx-vp9", 14, size=(193, 161)),
    "hevc-444-10.mp4": lambda path: write(path, "libx265", 14, pix_fmt="yuv444p10le", size=(193, 161)),
    "hevc-422-10.mp4": lambda path: write(path, "libx265", 14, pix_fmt="yuv422p10le"),
    "mpeg2.ts": lambda path: write(path, "mpeg2video", options={"g": "12", "bf": "2"}),
    "mpeg2.mpg": lambda path: write(path, "mpeg2video", options={"g": "12", "bf": "2"}),
    "mpeg2.mxf": lambda path: write(path, "mpeg2video", 14, options={"bf": "2"}),
    "wmv2.wmv": lambda path: write(path, "wmv2", 14),
    "mpeg4.avi": lambda path: write(path, "mpeg4", options={"g": "12", "bf": "2"}),
    "mjpeg.avi": lambda path: write(path, "mjpeg", 20, pix_fmt="yuvj422p"),
    "prores.mov": lambda path: write(path, "prores", 10, pix_fmt="yuv422p10le"),
    "ffv1.mkv": lambda path: write(path, "ffv1", 30, pix_fmt="gray16le"),
}
"""A builder for each way that a file can be laid out or timed."""
