"""Long H.264 clips in seconds: encode a few groups of pictures once, then repeat their packets."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import av
from av.video.reformatter import ColorRange

RATE = 30
BITS_PER_PIXEL = 8e6 / (1920 * 1080 * RATE)  # 8 Mbit/s at 1080p


def encode(path: Path, pictures: Sequence[av.VideoFrame], *, frames: int, gop: int) -> None:
    """Cycle through `pictures`, with x264's usual CABAC and B-frames, in closed groups of `gop` frames."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", RATE)
        context = stream.codec_context
        context.width, context.height = pictures[0].width, pictures[0].height
        context.bit_rate = round(BITS_PER_PIXEL * context.width * context.height * RATE)
        context.color_range = ColorRange.MPEG
        context.thread_type = "FRAME"  # slice threads would cut each picture into slices
        context.options = {"preset": "veryfast", "x264-params": f"keyint={gop}:scenecut=0"}
        for number in range(frames):
            picture = pictures[number % len(pictures)]
            picture.pts, picture.time_base = number, Fraction(1, RATE)
            container.mux(stream.encode(picture))
        container.mux(stream.encode())


def repeat(source: Path, path: Path, *, frames: int) -> None:
    """Write `source` over and over. `frames` must be a whole number of its groups."""
    with av.open(str(source)) as reader, av.open(str(path), "w") as writer:
        template = reader.streams.video[0]
        stream = writer.add_stream_from_template(template)
        packets = [packet for packet in reader.demux(template) if packet.size]
        for number in range(frames):
            lap, place = divmod(number, len(packets))
            original, shift = packets[place], lap * (template.duration or 0)
            assert original.pts is not None and original.dts is not None
            packet = av.Packet(bytes(original))
            packet.stream, packet.time_base = stream, original.time_base
            packet.pts, packet.dts = original.pts + shift, original.dts + shift
            packet.duration, packet.is_keyframe = original.duration, original.is_keyframe
            writer.mux(packet)
