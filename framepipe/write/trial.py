"""Whether an encoder can be trusted: two short segments are encoded, joined, decoded and compared."""

import os
import tempfile
from fractions import Fraction

import av
import numpy as np
import torch

from framepipe.batch import Batch
from framepipe.catalog.video.file import open_video
from framepipe.errors import Error
from framepipe.write.format import Joinable
from framepipe.write.packing import PackedSample
from framepipe.write.timeline import Timeline

TRIAL_SIZE = (320, 240)
_RATE = Fraction(25)
_SEGMENTS = (range(6), range(6, 8))
"""One long enough to be reordered, and one as short as a video's last may be."""
_TOLERANCE = 6
"""Mean error, in levels of 255. Each frame is 16 levels from the next."""


def why_it_fails(video: Joinable, width: int, height: int) -> str | None:
    """`video` is a format that uses the encoder in question."""
    count = _SEGMENTS[-1].stop
    try:
        with tempfile.TemporaryDirectory() as folder:
            *segments, joined = (os.path.join(folder, name) for name in ("first", "second", "joined"))
            for path, numbers in zip(segments, _SEGMENTS, strict=True):
                with video.segment(path, _RATE) as add:
                    for number in numbers:
                        packed = video.pack(Batch(_picture(number, width, height)[None], file=[""]))
                        add(PackedSample((packed.tensors[0][0].numpy(),), ""), number)
            video.join(joined, segments, Timeline(np.arange(count + 1) / float(_RATE), _RATE))
            with open_video(joined) as container:
                errors = [_error(frame, number) for number, frame in enumerate(container.decode(video=0))]
    except (Error, av.FFmpegError, OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        if isinstance(error, av.FFmpegError):  # its own words, such as "Operation not permitted", mislead
            cause = f"FFmpeg's error {error.errno}: the GPU, its driver or this size is not supported"
        return f"a trial at {width}x{height} failed ({cause})"
    if len(errors) != count or max(errors) > _TOLERANCE:
        return f"a trial at {width}x{height} gave back other pictures than it was given"
    return None


def _picture(number: int, width: int, height: int) -> torch.Tensor:
    """Red rises across, green down, and all with the frame's number."""
    picture = torch.full((3, height, width), 16 * number, dtype=torch.uint8)
    picture[0] += torch.linspace(0, 120, width).byte()
    picture[1] += torch.linspace(0, 120, height).byte()[:, None]
    return picture


def _error(frame: av.VideoFrame, number: int) -> float:
    found = frame.to_ndarray(format="rgb24", src_colorspace="ITU709").astype(np.int16)
    return float(np.abs(found - _picture(number, frame.width, frame.height).permute(1, 2, 0).numpy()).mean())
