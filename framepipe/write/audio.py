"""Sound that a container cannot take as it is, encoded as AAC."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

import av
import numpy as np
from av.container import OutputContainer

from framepipe.catalog.video.file import Packet

_RATE = 48000
_SLACK = _RATE // 25
"""Samples by which the sound may stray from its timestamps before silence is added or sound dropped."""
_LAYOUTS = ("mono", "stereo", "3.0", "4.0", "5.0", "5.1", "6.1", "7.1")
"""By the number of channels, the one that AAC states by a plain code."""
_ALSO_HELD = ("2.1", "quad")


def aac_layout(layouts: Iterable[str]) -> str:
    """One that holds the widest of these, up to 7.1."""
    widest = max(layouts, key=channels)
    return widest if widest in _ALSO_HELD else _LAYOUTS[min(channels(widest), len(_LAYOUTS)) - 1]


def channels(layout: str) -> int:
    return av.AudioLayout(layout).nb_channels


class Aac:
    """One format throughout, whatever the source changes to, and silence where it has a gap."""

    def __init__(self, container: OutputContainer, template: av.AudioStream, layout: str) -> None:
        self.stream = container.add_stream("aac", rate=_RATE, layout=layout)
        self.stream.codec_context.bit_rate = 96000 * min(channels(layout), 4) + 64000 * max(
            channels(layout) - 6, 0
        )
        self._decoder, self._layout = template.codec_context, layout
        self._resampler = self._new_resampler()
        self._format: tuple[str, str, int] | None = None
        self._next: int | None = None
        """The number of the next sample to encode."""

    def convert(self, packet: Packet) -> Iterator[Packet]:
        try:
            frames = self._decoder.decode(packet)
        except av.FFmpegError:
            return
        for number, frame in enumerate(frames):
            if (found := (frame.format.name, frame.layout.name, frame.sample_rate)) != self._format:
                yield from self._encode(self._resampler.resample(None))
                self._resampler, self._format = self._new_resampler(), found
            if number == 0 and frame.pts is not None:
                due = round(frame.pts * packet.time_base * _RATE)
                self._next = due if self._next is None else self._next
                if due - self._next > _SLACK:
                    yield from self._encode(self._silence(due - self._next))
                elif self._next - due > _SLACK:
                    return
            frame.pts = None
            yield from self._encode(self._resampler.resample(frame))

    def flush(self) -> Iterator[Packet]:
        yield from self._encode(self._resampler.resample(None))
        yield from self.stream.encode(None)

    def _new_resampler(self) -> av.AudioResampler:
        # Packed, since PyAV 15 reads past the end of eight planes.
        return av.AudioResampler("flt", self._layout, _RATE)

    def _silence(self, samples: int) -> Iterator[av.AudioFrame]:
        for first in range(0, samples, _RATE):
            zeros = np.zeros((1, min(samples - first, _RATE) * channels(self._layout)), np.float32)
            frame = av.AudioFrame.from_ndarray(zeros, "flt", self._layout)
            frame.sample_rate = _RATE
            yield frame

    def _encode(self, frames: Iterable[av.AudioFrame]) -> Iterator[Packet]:
        for frame in frames:
            if frame is not None:  # a resampler with nothing to do hands back what flushes it
                first = self._next or 0
                frame.pts, frame.time_base, self._next = first, Fraction(1, _RATE), first + frame.samples
                yield from self.stream.encode(frame)
