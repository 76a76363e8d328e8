"""A palette comes once, before the frames that use it, so a seek would miss it. The index keeps them all."""

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.video.file import straight_read

_PALETTE_BYTES = 1024


def read_palettes(
    path: str, track: int, count: int, pixel_format: str
) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """A track's distinct palettes, if any, and which of them each of its `count` packets is shown in."""
    found: dict[bytes, int] = {}
    which = np.zeros(count if pixel_format == "pal8" else 0, np.int32)
    for _, pictures in straight_read(path, track, count) if len(which) else ():
        for picture in pictures or ():
            if picture.pts is not None and picture.format.name == pixel_format:
                which[picture.pts] = found.setdefault(bytes(picture.planes[1]), len(found))
    return np.frombuffer(b"".join(found), np.uint8).reshape(-1, _PALETTE_BYTES), which
