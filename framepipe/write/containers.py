"""Making a video container as a local file, whatever its name looks like to FFmpeg; and reading one."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import av
from av.container import InputContainer, OutputContainer
from av.stream import Stream

from framepipe.catalog.video.file import Packet

_MUXERS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}


@contextmanager
def open_output(path: str | None, suffix: str, *, unofficial: bool = False) -> Iterator[OutputContainer]:
    """Without a path it is made in memory, to learn what the format takes."""
    options = {"fflags": "+bitexact"}  # no date and no random identifier: the same run gives the same bytes
    if unofficial:  # as MP4's box for stereo is
        options["strict"] = "unofficial"
    if suffix == ".mkv":
        options["avoid_negative_ts"] = "disabled"
    elif path:
        options["movflags"] = "+faststart"
    file = f"file:{path}" if path else io.BytesIO()
    container = av.open(file, "w", format=_MUXERS[suffix], container_options=options)
    try:
        yield container
    except BaseException:
        with suppress(OSError, av.FFmpegError):  # the first failure is the one to report
            container.close()
        raise
    container.close()


def packets_of(source: InputContainer, streams: Iterable[Stream]) -> Iterator[Packet]:
    """These streams' packets in the order of the file, up to its end or to what cannot be read.

    A break in the file is not reported here, since the frames after it are refused already.
    """
    if chosen := tuple(streams):  # to PyAV, none means all
        # PyAV trips, at the very end, over streams that appeared after the header.
        with suppress(av.InvalidDataError, av.EOFError, IndexError):
            yield from (packet for packet in source.demux(chosen) if packet.size)
