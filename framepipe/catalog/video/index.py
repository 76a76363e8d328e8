"""Which packet of a video holds which frame. Headers miscount and seeking misses, so both go by this."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from framepipe.pixel_meaning import Hdr

LAST_RESORT_SUFFIXES = frozenset({".gif", ".vob", ".m2t", ".asf"})
"""A folder or a glob gives these only where it has nothing else: they are previews, or a copy's originals."""
VIDEO_SUFFIXES = LAST_RESORT_SUFFIXES | frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg"}
    | {".flv", ".wmv", ".mxf", ".nut", ".ogv", ".ivf", ".y4m", ".h264", ".264", ".hevc", ".h265", ".265"}
)
HIDDEN = -1
"""In place of a frame number: the packet shows no frame."""
PACKET = np.dtype(
    [
        ("position", "<i8"),
        ("pts", "<i8"),
        ("size", "<i4"),
        ("crc", "<u4"),  # tells the packet from its neighbours, and from that of a file put in its place
        ("frame", "<i4"),
        ("start", "<i4"),  # the packet to start decoding from, to get this one's picture
        ("damaged", "?"),
    ]
)


@dataclass(frozen=True, eq=False)
class VideoIndex:
    """One video track. Frames are numbered from 0 in the order that a straight read shows them."""

    timestamps: NDArray[np.float64]
    keyframe_of: NDArray[np.int64]
    """For each frame, the first of its stretch: a run of frames that decodes without any other."""
    packet_of: NDArray[np.int32]
    """Each frame's packet. Shorter than the video if the file breaks off before its declared end."""
    packets: NDArray[np.void]
    """A `PACKET` for each, in the order of the file."""
    width: int
    height: int
    codec: str
    stream: int
    """The track's index in the container."""
    rate: float
    """Frames a second, on average."""
    container: str
    payload_offset: int | None
    """From a packet's position to its bytes, where the file holds them plainly and in one piece."""
    extradata: bytes
    """The header that the container keeps apart from the packets."""
    later_extradata: list[tuple[int, str]]
    """Each packet from which another header holds, and that header in hex."""
    pixel_format: str
    palettes: NDArray[np.uint8]
    """A row for each that is used."""
    palette_of: NDArray[np.int32]
    """Each packet's row in `palettes`. Empty if the video has none."""
    keeps_state: bool
    """Whether a decoder remembers something through a flush, so that each start needs a new one."""
    matrix: Literal["bt601", "bt709", "bt2020"]
    full_range: bool
    hdr: Hdr | None
    orientation: int
    """The display matrix, as an EXIF orientation."""
    checksummed: bool
    """Whether it is FFV1 with checksums."""
    irregular: str | None
    """What keeps the packets from being one whole picture each under the first header, if anything."""

    def __len__(self) -> int:
        return len(self.timestamps)
