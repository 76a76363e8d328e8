"""Which frames of one source a range of samples needs, and in what order they are decoded."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class DecodeOrder(NamedTuple):
    """A slot for each frame to decode, in order. Samples are counted from the range's first."""

    frames: NDArray[np.int64]
    first_use: NDArray[np.int64]
    last_use: NDArray[np.int64]
    due: NDArray[np.int64]
    """The first sample that needs this slot or any later one; one more entry gives the range's end."""
    slots: NDArray[np.int64]
    """`[samples,T]`: the slot of each frame of each sample."""


def decode_order(uses: NDArray[np.int64], sections: NDArray[np.int64], by_frame: bool) -> DecodeOrder:
    """`uses` is each sample's `[T]` frames, and `sections` its ascending section.

    A frame is decoded once in a section, and kept until its last use there. Frames follow their first
    uses, or with `by_frame` their numbers within each section, as clips must.
    """
    flat = uses.ravel()
    order = flat.argsort(kind="stable")
    frames, samples = flat[order], order // uses.shape[1]
    new = np.ones(len(flat) + 1, np.bool_)
    new[1:-1] = (frames[1:] != frames[:-1]) | (sections[samples[1:]] != sections[samples[:-1]])
    edges = new.nonzero()[0]
    starts, ends = edges[:-1], edges[1:] - 1
    ranked = (sections[samples[starts]] if by_frame else order[starts]).argsort(kind="stable")
    slot_of, slots = np.empty_like(ranked), np.empty_like(flat)
    slot_of[ranked] = np.arange(len(ranked))
    slots[order] = slot_of[new[:-1].cumsum() - 1]
    first_use = samples[starts[ranked]]
    due = np.minimum.accumulate(np.append(first_use, len(uses))[::-1])[::-1]
    return DecodeOrder(
        frames[starts[ranked]], first_use, samples[ends[ranked]], due, slots.reshape(uses.shape)
    )


def ascending_sections(leading: NDArray[np.int64], ends: NDArray[np.int64]) -> NDArray[np.int64]:
    """Sections in which a frame's uses lie close, given each sample's first frame and where batches end.

    Batches that only ascend share one. Any other is a section by itself.
    """
    irregular = ends.searchsorted((np.diff(leading) < 0).nonzero()[0] + 1, "right")
    begins = np.zeros(len(leading) + 1, np.int64)
    begins[ends[irregular]] = begins[np.append(0, ends)[irregular]] = 1
    return begins[:-1].cumsum()


def pool_sections(pools: NDArray[np.int64], most: int) -> NDArray[np.int64]:
    """Sections for shuffled clips, given each sample's pool: a pool, or `most` samples of it.

    Its frames are cheap only if they are decoded together.
    """
    begins = np.diff(pools, prepend=-1) != 0
    places = np.arange(len(pools))
    return np.asarray((places - np.maximum.accumulate(places * begins)) % most == 0).cumsum()
