"""JPEG on the host, by libjpeg-turbo. It writes straight into a block, whose channels stay interleaved."""

import re
from functools import partial

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from framepipe.decode.stills import jpeg_file
from framepipe.decode.stills.jpeg_file import JpegInfo
from framepipe.decode.stills.picture import Format, Pending, Picture, by_opencv, pending_copy

_LOST_JPEG_DATA = re.compile(
    "premature end.*|bad (Huffman|arithmetic) code|found marker.*|unsupported marker.*|bogus.*", re.I
)


class JpegHeaders:
    """Reads a header once for neighbouring files that share it, as a camera's frames do."""

    def __init__(self) -> None:
        self._start = b""
        self._header: JpegInfo | None = None

    def describe(self, view: memoryview) -> JpegInfo:
        start, rest = view[: len(self._start)], view[len(self._start) :]
        if self._header is None or bytes(start) != self._start or rest[-2:] != jpeg_file.END:
            self._header = jpeg_file.describe(bytes(view))
            self._start = bytes(view[: self._header.scan])
        return self._header


def pending_jpeg(view: memoryview, header: JpegInfo) -> Pending:
    channels = len(header.sampling)
    if channels not in (1, 3):
        return pending_copy(_jpeg(view, header))
    format = Format((channels, header.height, header.width), "u1", 8, header.orientation, interleaved=True)
    return Pending(format, partial(_write_jpeg, view, header))


def _write_jpeg(view: memoryview, header: JpegInfo, frame: NDArray[np.uint8]) -> None:
    target = frame.transpose(1, 2, 0)
    picture = _jpeg(view, header, target)
    if picture.samples.shape != target.shape:
        raise ValueError("its frame header is damaged")
    if picture.blue_first:  # OpenCV decoded it, into memory of its own
        target[...] = picture.samples[..., ::-1]


def read_jpeg(data: bytes) -> Picture:
    return _jpeg(data, jpeg_file.describe(data))


def _jpeg(data: bytes | memoryview, header: JpegInfo, target: NDArray[np.uint8] | None = None) -> Picture:
    try:
        # Both wrap libjpeg-turbo, but where it warns of lost data OpenCV goes on and fills in grey.
        colours = "GRAY" if len(header.sampling) == 1 else "RGB"
        samples = simplejpeg.decode_jpeg(data, colours, buffer=target, strict=True)
    except ValueError as error:
        if lost := _LOST_JPEG_DATA.search(str(error)):
            raise ValueError(f"its image data is damaged ({lost[0]})") from None
        return by_opencv(data, "JPEG", header.orientation)  # padding, or a rare chroma layout
    return Picture(samples, 8, header.orientation)
