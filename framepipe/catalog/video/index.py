"""Which packet of a video holds which frame. Headers miscount and seeking misses, so both go by this."""

import io
import json
import os
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, fields
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from framepipe import user_cache
from framepipe.errors import DecodeError

VIDEO_SUFFIXES = frozenset(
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
        ("frame", "<i4"),
        ("start", "<i4"),  # the packet to start decoding from, to get this one's picture
        ("damaged", "?"),
    ]
)
_VERSION = 1
_THREADS = 4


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
    file_bytes: int
    payload_offset: int | None
    """From a packet's position to its bytes, where the file holds them plainly and in one piece."""
    extradata: bytes
    pixel_format: str
    matrix: Literal["bt601", "bt709", "bt2020"]
    full_range: bool
    orientation: int
    """The display matrix, as an EXIF orientation."""
    checksummed: bool
    """Whether it is FFV1 with checksums."""
    irregular: str | None
    """What keeps the packets from being one whole picture each under the first header, if anything."""

    def __len__(self) -> int:
        return len(self.timestamps)


def load_index(path: str, track: int | str | None) -> VideoIndex:
    """The index of a track, from the user's cache unless the file has changed."""
    # Imported here so that a pipeline of stills never waits for FFmpeg to load.
    import av

    from framepipe.catalog.video.scan import scan

    try:
        status = os.stat(path)
        state = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, av.__version__]
        key = f"{_VERSION} {track!r} {os.path.realpath(path)}"
        index = _parse(user_cache.load("videos", key), state)
        if index is None:
            index = scan(path, track)
            user_cache.store("videos", key, _serialise(index, state))
    except OSError as error:
        raise DecodeError(f"{path} cannot be read: {error.strerror}.") from None
    return index


Indexes = dict[tuple[str, int | str | None], Future[VideoIndex]]
"""By path and track. `result()` gives the index, or raises its error."""


def index_all(tracks: Iterable[tuple[str, int | str | None]]) -> Indexes:
    """Several at once: decoding a short clip's first picture takes longer than reading all its packets."""
    pool = ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1), "framepipe-index")
    try:
        indexes = {track: pool.submit(load_index, *track) for track in dict.fromkeys(tracks)}
        while wait(indexes.values(), timeout=0.1).not_done:  # Windows cannot interrupt an endless wait
            pass
        return indexes
    finally:
        pool.shutdown(cancel_futures=True)


def _serialise(index: VideoIndex, state: object) -> bytes:
    values = {field.name: getattr(index, field.name) for field in fields(index)}
    arrays = {name: values.pop(name) for name in list(values) if isinstance(values[name], np.ndarray)}
    values["extradata"] = index.extradata.hex()
    out = io.BytesIO()
    out.write(json.dumps([state, values, list(arrays)]).encode() + b"\n")
    for array in arrays.values():
        np.save(out, array, allow_pickle=False)
    return out.getvalue()


def _parse(data: bytes | None, state: object) -> VideoIndex | None:
    stored = io.BytesIO(data or b"")
    try:
        stored_state, values, arrays = json.loads(stored.readline())
        if stored_state != state:
            return None
        values["extradata"] = bytes.fromhex(values["extradata"])
        return VideoIndex(**values, **{name: np.load(stored, allow_pickle=False) for name in arrays})
    except (ValueError, TypeError, KeyError, EOFError):
        return None
