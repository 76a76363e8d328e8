"""The frames that a stream can deliver."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from framepipe.catalog.fingerprint import Fingerprint
from framepipe.catalog.video.cache import Renewed
from framepipe.catalog.video.index import VideoIndex


def firsts(lengths: ArrayLike) -> NDArray[np.int64]:
    """Where spans of these lengths start when they are laid end to end, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)], dtype=np.int64)


def span_of(first: NDArray[np.int64], numbers: NDArray[np.int64]) -> NDArray[np.int64]:
    """The span that each number lies in, where span `i` is `first[i]` up to `first[i + 1]`."""
    if len(numbers) > 64 or numbers.ndim > 1:
        return np.searchsorted(first, numbers, side="right") - 1
    if len(first) == 2:
        return numbers * 0
    # NumPy's search gives up the GIL, and waiting for it again beside busy decoders takes longer than this.
    edges = first.data
    return np.array([bisect_right(edges, number) - 1 for number in numbers.tolist()], np.int64)


class Media(IntEnum):
    """What a file is, going by its name. This decides which decoders are asked."""

    PNG = 0
    JPEG = 1
    PICTURE = 2
    """Any other still that OpenCV reads."""
    ARRAY = 3
    """One frame of numbers: EXR, PFM, `.npy`, `.npz`, HDF5, `.dpt`, `.flo`."""
    STACK = 4
    """A whole clip in one `.npy`, `.npz` or HDF5 file."""
    VIDEO = 5
    RECORDING = 6
    """A ROS bag or an MCAP file."""


@dataclass(frozen=True, eq=False)
class Source:
    """Files whose frames are numbered straight through, over all sequences.

    Streams that read the same frames (two regions of one video) share one `Source` object.
    """

    paths: Sequence[str]
    media: NDArray[np.uint8]
    """Each file's `Media`."""
    first: NDArray[np.int64]
    """File `i` holds frames `first[i]` up to `first[i + 1]`."""
    videos: Mapping[int, VideoIndex] = field(default_factory=dict)
    """The index of each file that is a video."""
    stacks: Mapping[str, Fingerprint] = field(default_factory=dict)
    """By path, each stack as it was when it was listed."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "stacks" not in state:  # pickled by 0.1.0, whose indexes lack the packets' CRCs
            state = state | {"stacks": {}, "videos": Renewed(state["paths"], state["videos"])}
        vars(self).update(state)

    def locate(self, frames: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each frame's file, and its number in that file."""
        files = frames if self._one_frame_a_file else span_of(self.first, frames)
        return files, frames - self.first[files]

    def names(self, frames: NDArray[np.int64]) -> list[str]:
        """Each frame as `Batch.file` gives it."""
        files, numbers = self.locate(frames)
        in_clip = self.media[files] >= int(Media.STACK)
        return [
            f"{self.paths[file]}#{number}" if numbered else self.paths[file]
            for file, number, numbered in zip(files.tolist(), numbers.tolist(), in_clip.tolist(), strict=True)
        ]

    @cached_property
    def _one_frame_a_file(self) -> bool:
        return bool((np.diff(self.first) == 1).all())


def joined(sources: Sequence[Source]) -> Source:
    """Their files, one source's after another's."""
    files = firsts([len(each.paths) for each in sources]).tolist()
    return Source(
        paths=[path for each in sources for path in each.paths],
        media=np.concatenate([each.media for each in sources]),
        first=firsts(np.concatenate([np.diff(each.first) for each in sources])),
        videos={
            before + file: video
            for before, each in zip(files, sources, strict=False)
            for file, video in each.videos.items()
        },
        stacks={path: stack for each in sources for path, stack in each.stacks.items()},
    )
