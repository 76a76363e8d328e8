"""Which frames of one input a range of samples needs, and in what order they are decoded."""

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.catalog import ABSENT
from framepipe.catalog.source import Media
from framepipe.errors import DecodeError
from framepipe.loader.frames import Frames
from framepipe.loader.inputs import Input


class Span:
    """A slot for each frame that the samples from `start` on need, in the order of decoding.

    `uses` is each sample's `[T]` frames, and `sections` its ascending section. A frame is decoded once in a
    section, and kept until its last use there. Stills follow their first uses, and a section's clips their
    own order. In a mix, a section goes set by set, and an `ABSENT` use gets slot -1, which stays empty.
    All is in lists, since NumPy is slow at small things on a thread that has just woken.
    """

    def __init__(
        self, input: Input, start: int, uses: NDArray[np.int64], sections: NDArray[np.int64]
    ) -> None:
        self.input, self.start, self.stop, self.length = input, start, start + len(uses), uses.shape[1]
        order = uses.ravel().argsort(kind="stable")
        if input.sets:
            order = order[np.count_nonzero(uses == ABSENT) :]
        frames, samples = uses.ravel()[order], order // self.length
        new = np.ones(len(order) + 1, np.bool_)
        new[1:-1] = (frames[1:] != frames[:-1]) | (sections[samples[1:]] != sections[samples[:-1]])
        edges = new.nonzero()[0]
        firsts, lasts = edges[:-1], edges[1:] - 1
        if input.sets:
            files = input.source.locate(frames[firsts])[0]
            turns = order[firsts] * (input.source.media[files] < int(Media.STACK))
            sets = np.searchsorted(input.set_first, files, "right")
            ranked = np.lexsort((turns, sets, sections[samples[firsts]]))
        else:
            in_clips = max(input.media) >= Media.STACK
            ranked = (sections[samples[firsts]] if in_clips else order[firsts]).argsort(kind="stable")
        slot_of, slots = np.empty_like(ranked), np.full(uses.size, -1)
        slot_of[ranked] = np.arange(len(ranked))
        slots[order] = slot_of[new[:-1].cumsum() - 1]
        frames, first_use = frames[firsts[ranked]], start + samples[firsts[ranked]]

        self.slots: list[int] = slots.tolist()
        """Of each frame of each sample."""
        self.frames: list[int] = frames.tolist()
        self.first_use: list[int] = first_use.tolist()
        self.last_use: list[int] = (start + samples[lasts[ranked]]).tolist()
        self.due = np.minimum.accumulate(np.append(first_use, [self.stop])[::-1])[::-1]
        """The first sample that needs this slot or any later one; one more entry gives `stop`."""
        self.files, self.numbers = (each.tolist() for each in input.source.locate(frames))
        self.decoded = {name: Frames.empty(len(frames) + 1) for name in input.streams}
        self.errors: dict[int, DecodeError] = {}

    def name(self, slot: int) -> str:
        return self.input.source.names(np.array([self.frames[slot]]))[0]


def ascending_sections(leading: NDArray[np.int64], ends: NDArray[np.int64]) -> NDArray[np.int64]:
    """Sections in which a frame's uses lie close, given each sample's first frame and where batches end.

    Batches that only ascend share one. Any other is a section by itself.
    """
    irregular = ends.searchsorted((np.diff(leading) < 0).nonzero()[0] + 1, "right")
    begins = np.zeros(len(leading) + 1, np.int64)
    begins[ends[irregular]] = begins[np.append([0], ends)[irregular]] = 1
    return begins[:-1].cumsum()


def batch_sections(ends: NDArray[np.int64], most: int) -> NDArray[np.int64]:
    """Sections of whole batches, of about `most` samples. The first batch, which is awaited, is alone."""
    sizes = np.diff(ends, prepend=0)
    return np.repeat(-(-np.arange(len(ends)) // max(most // int(sizes.max()), 1)), sizes)


def pool_sections(pools: NDArray[np.int64], most: int) -> NDArray[np.int64]:
    """Sections for shuffled clips, given each sample's pool: a pool, or `most` samples of it.

    Its frames are cheap only if they are decoded together.
    """
    begins = np.diff(pools, prepend=-1) != 0
    places = np.arange(len(pools))
    return np.asarray((places - np.maximum.accumulate(places * begins)) % most == 0).cumsum()
