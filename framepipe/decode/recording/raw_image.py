"""The pixels of a `sensor_msgs/Image`."""

import re
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.recording.image_message import ImageMessage
from framepipe.decode.stills.picture import Picture, check_size

_NAMED = re.compile(r"(mono|rgba?|bgra?|bayer_[rgb]{4})(8|16)")
_NUMBERS = re.compile(r"(8U|8S|16U|16S|32S|32F|64F)C([1-4])")
_KINDS = {"U": "u", "S": "i", "F": "f"}
_TO_RGB = {
    # OpenCV names a mosaic by its second row, from the second column.
    "bayer_rggb": cv2.COLOR_BayerBG2RGB,
    "bayer_bggr": cv2.COLOR_BayerRG2RGB,
    "bayer_gbrg": cv2.COLOR_BayerGR2RGB,
    "bayer_grbg": cv2.COLOR_BayerGB2RGB,
    "yuv422": cv2.COLOR_YUV2RGB_UYVY,
    "uyvy": cv2.COLOR_YUV2RGB_UYVY,
    "yuv422_yuy2": cv2.COLOR_YUV2RGB_YUY2,
    "yuyv": cv2.COLOR_YUV2RGB_YUY2,
}


def read_raw(image: ImageMessage, data: memoryview) -> Picture:
    layout, dtype, channels = _format(image.encoding)
    check_size(image.width, image.height, 8 * channels * dtype.itemsize)
    pixel = channels * dtype.itemsize
    if image.step < image.width * pixel or len(data) != image.step * image.height:
        raise ValueError(
            f"its {len(data):,} bytes in rows of {image.step:,} are no "
            f"{image.width}x{image.height} pixels of {image.encoding}"
        )
    stored = dtype.newbyteorder(">" if image.big_endian else "<")
    samples: NDArray[Any] = np.ndarray(
        (image.height, image.width, channels), stored, data, strides=(image.step, pixel, dtype.itemsize)
    ).astype(dtype, copy=False)
    if layout in _TO_RGB:
        try:
            samples = cv2.cvtColor(samples, _TO_RGB[layout])
        except cv2.error:
            raise ValueError(f"{image.encoding} cannot be {image.width}x{image.height}") from None
    bits = 8 * dtype.itemsize if dtype.kind == "u" else 0
    return Picture(samples, bits, blue_first=layout.startswith("bgr"))


def _format(encoding: str) -> tuple[str, np.dtype[Any], int]:
    """The channels' meaning, their type and their number."""
    if (name := encoding.lower()) in _TO_RGB and not name.startswith("bayer"):
        return name, np.dtype("u1"), 2
    if (named := _NAMED.fullmatch(name)) and (named[1] in _TO_RGB or len(named[1]) <= 4):
        channels = 1 if named[1] == "mono" or named[1] in _TO_RGB else len(named[1])
        return named[1], np.dtype(f"u{int(named[2]) // 8}"), channels
    if numbers := _NUMBERS.fullmatch(encoding):
        dtype = np.dtype(f"{_KINDS[numbers[1][-1]]}{int(numbers[1][:-1]) // 8}")
        # cv_bridge gives OpenCV's pictures such a name when it is told none, and they have blue first.
        return "bgr" if dtype.kind == "u" else "numbers", dtype, int(numbers[2])
    raise ValueError(
        f"its encoding is {encoding!r}; those read are rgb, bgr, rgba, bgra, mono and bayer in 8 or 16 bits, "
        "yuv422, yuyv, and plain numbers such as 16UC1 or 32FC1"
    )
