"""The order in which a video's packets are shown, and where decoding may start."""

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.video.file import straight_read
from framepipe.catalog.video.index import HIDDEN

NO_TIME = -(1 << 63)
ROW = np.dtype(
    [(name, "i8") for name in ("position", "pts", "dts", "size", "crc")]
    + [(name, "?") for name in ("key", "shown", "damaged", "ends_in_zeros")]
)
"""What the container says of a packet."""
_TRIAL_PACKETS = 40
_SHORTEST_STRETCH = 8
"""Keyframes closer than this share a stretch, so that an all-intra video is not read a frame a job."""
_WITHOUT_PTS = ("avi", "asf", "h264", "hevc")
_SKIPPED_FRAME_BYTES = 12

Numbers = NDArray[np.int64]


class Ordering:
    """Sorts packets by timestamp where that gives what a decoder shows, and asks a decoder where not."""

    def __init__(self, path: str, stream: int, rows: NDArray[np.void]) -> None:
        self._path, self._stream, self._rows = path, stream, rows

    def frames(
        self, container: str, codec: str, reorders: bool, interlaced: bool
    ) -> tuple[Numbers, Numbers | None]:
        """Each frame's packet, and its time in ticks unless the file has none."""
        rows = self._rows
        untimed = (rows["pts"] == NO_TIME).any() or (reorders and container in _WITHOUT_PTS)
        times = rows["dts" if untimed else "pts"]
        # Where files were joined, the clock starts again.
        part = np.cumsum(np.append([False], (rows["dts"][1:] < rows["dts"][:-1]) & rows["key"][1:]))
        part = part if container in ("mpegts", "mpeg") else np.zeros_like(part)
        by_time = np.lexsort((times, part))
        order = by_time[rows["shown"][by_time]]
        skips = codec == "mpeg4" and (rows["size"] <= _SKIPPED_FRAME_BYTES).any()

        if rows["key"].all() and not reorders and not interlaced:
            sure = True
        elif untimed or (np.diff(times[order]) == 0).any() or skips:
            sure = False
        else:
            order, sure = self._check_start(order, interlaced or (reorders and (np.diff(order) > 0).all()))
        if sure:
            return order, None if (times == NO_TIME).any() else times[order]
        order = self._decoded(len(rows))
        if (times[order] == NO_TIME).any():
            return order, None
        return order, times[order][np.lexsort((times[order], part[order]))]

    def _check_start(self, order: Numbers, doubtful: bool) -> tuple[Numbers, bool]:
        """Drop the frames that a recording begun in mid-stream cannot show, and try a doubtful order."""
        rows = self._rows
        first_key = int(rows["key"].argmax())
        early = (order < first_key) | (rows["pts"][order] < rows["pts"][first_key])
        early &= np.logical_and.accumulate(early) & ~rows["damaged"][order]
        if not doubtful and not early.any():
            return order, True
        count = first_key + _TRIAL_PACKETS
        shown = self._decoded(count)
        order = order[~early | np.isin(order, shown)]
        return order, np.array_equal(order[order < count], shown)

    def _decoded(self, count: int) -> Numbers:
        """Which of the first `count` packets a decoder shows, in its order."""
        shown: list[int | None] = []
        refused = []
        read = straight_read(
            self._path, self._stream, min(count, len(self._rows)), {"skip_loop_filter": "all"}
        )
        for number, (packet, pictures) in enumerate(read):
            shown += [picture.pts for picture in pictures or ()]
            if packet is not None and pictures is None:
                refused.append(number)
        order = [number for number in dict.fromkeys(shown) if number is not None]
        # A damaged frame keeps a place, so that it is reported and later frames keep their numbers.
        for number in sorted(set(refused) - set(order)):
            if order and number > order[0] and self._rows["shown"][number]:
                order.insert(next((at for at, each in enumerate(order) if each > number), len(order)), number)
        return np.array(order, np.int64)


def start_packets(rows: NDArray[np.void], frames: NDArray[np.int32]) -> Numbers:
    """For each packet, the keyframe to decode from. `frames` is the frame that each shows."""
    keys = np.union1d(np.flatnonzero(rows["key"]), [] if rows["key"].any() else [0]).astype(np.int64)
    if (frames[: keys[0]] != HIDDEN).any():
        keys = np.append([0], keys)
    which = np.maximum(np.searchsorted(keys, np.arange(len(rows)), side="right") - 1, 0)
    key = keys[which]
    # In an open group of pictures, those that show before their keyframe lean on the group before.
    both_shown = (frames != HIDDEN) & (frames[key] != HIDDEN)
    timed = (rows["pts"] != NO_TIME) & (rows["pts"] < rows["pts"][key])
    leading = np.where(both_shown, frames < frames[key], timed)
    return np.asarray(keys[np.maximum(which - leading, 0)])


def stretches(starts: NDArray[np.int32], length: int) -> Numbers:
    """`keyframe_of` for frames that decode from these packets. Frames past them, up to `length`, are lost."""
    firsts = [0]
    for first in (np.flatnonzero(np.diff(np.maximum.accumulate(starts))) + 1).tolist():
        if first - firsts[-1] >= _SHORTEST_STRETCH:
            firsts.append(first)
    return np.repeat(np.array(firsts, np.int64), np.diff([*firsts, length]))
