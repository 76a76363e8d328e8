"""Making a video container as a local file, whatever its name looks like to FFmpeg."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import av
from av.container import OutputContainer

_MUXERS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}


@contextmanager
def open_output(path: str, suffix: str) -> Iterator[OutputContainer]:
    options = {"fflags": "+bitexact"}  # no date and no random identifier: the same run gives the same bytes
    if suffix == ".mkv":
        options["avoid_negative_ts"] = "disabled"
    else:
        options["movflags"] = "+faststart"
    container = av.open(f"file:{path}", "w", format=_MUXERS[suffix], container_options=options)
    try:
        yield container
    except BaseException:
        with suppress(OSError, av.FFmpegError):  # the first failure is the one to report
            container.close()
        raise
    container.close()
