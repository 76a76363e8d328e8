"""The rules by which an image finds its frame of one other stream."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.catalog import ABSENT
from framepipe.catalog.files import names
from framepipe.catalog.files.listing import Listing
from framepipe.catalog.pairing.nearest import closest_first
from framepipe.config.pair import Pair, Rule
from framepipe.errors import PairingError

SECONDS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
"""How many of each `time_unit` make a second."""


@dataclass(frozen=True)
class Match:
    rule: Rule
    partner: NDArray[np.int64]
    """For each image, its frame of the other stream, or `ABSENT`."""


def match(img: Listing, other: Listing, pair: Pair) -> Match:
    """Pair by `pair.by`; for `auto`, by the first rule that applies."""
    offset, offset_s = pair.offsets(other.stream)
    rule = _first_that_applies(img, other, pair) if pair.by == "auto" else pair.by
    if offset and rule in ("name", "time"):
        remedy = "pair.offset_s" if rule == "time" else "pair.by: number"
        raise PairingError(
            f"pair.offset is {offset}, but {other.stream} is paired by {rule}, which takes none",
            f"Remove it, or use {remedy}",
        )
    if offset_s and rule != "time":
        raise PairingError(
            f"pair.offset_s is {offset_s}, but {other.stream} is paired by {rule}",
            "If the names hold times and not frame numbers, set pair.by: time. Otherwise remove it.",
        )
    offset = offset or hidden_offset(img, other, pair)
    if rule == "order":
        partner = np.arange(len(img)) + offset
        return Match(rule, np.where((partner >= 0) & (partner < len(other)), partner, ABSENT))
    if rule == "time":
        ours, theirs = needed_times(img, pair), needed_times(other, pair)
        for listing, times in ((img, ours), (other, theirs)):
            if listing.clip_length is None and (np.diff(np.sort(times)) == 0).any():
                _refuse_twins(listing, times.tolist(), "time", (img, other))
        return Match(rule, closest_first(ours + offset_s, theirs, pair.tolerance_s))
    if rule == "name":
        return Match(rule, _join(img, _name_keys(img), other, _name_keys(other), rule))
    numbers, other_numbers = frame_numbers(img, other), frame_numbers(other, img)
    if _repeat_in_folders(img, numbers, other, other_numbers):
        folders, numbers = names.folder_numbers(img.stems)
        other_folders, other_numbers = names.folder_numbers(other.stems)
        if set(folders).isdisjoint(other_folders):
            folders, other_folders = names.only_numbers(folders), names.only_numbers(other_folders)
        if folders[0].count("_") != other_folders[0].count("_") and set(folders).isdisjoint(other_folders):
            folders, other_folders = map(names.only_varying_numbers, (folders, other_folders))
        return Match(
            rule,
            _join(
                img, _within(folders, numbers, 0), other, _within(other_folders, other_numbers, offset), rule
            ),
        )
    if offset:
        other_numbers = [None if number is None else number - offset for number in other_numbers]
    return Match(rule, _join(img, numbers, other, other_numbers, rule))


def hidden_offset(img: Listing, other: Listing, pair: Pair) -> int:
    """The offset that `pair.count_hidden` stands for, where no other is set."""
    if not pair.count_hidden or pair.offsets(other.stream)[0] or img.hidden == other.hidden:
        return 0
    offset = img.hidden - other.hidden
    # The files of the hidden pictures may have been removed, to make the counts agree.
    removed = pair.by in ("auto", "order") and constant_offset(img, other) == offset
    return 0 if removed else offset


def order_advice(img: Listing, other: Listing) -> str:
    """For names that give no pairs. Order is offered only if neither the counts nor the names deny it."""
    if all(
        re.search("[0-9]{10}", side.stems[0]) and not re.search("0{6}", side.stems[0])
        for side in (img, other)
    ):
        return "If the names hold times, set pair.by: time, and pair.time_unit if they are not seconds."
    ours, theirs = (names.only_numbers(side.stems) for side in (img, other))
    place = {numbers: n for n, numbers in enumerate(theirs) if numbers}
    steps = [np.diff([number or 0 for number in frame_numbers(side)]) == 1 for side in (img, other)]
    shifted = constant_offset(img, other) is not None
    denied = len(img) != len(other) or any(place.get(numbers, n) != n for n, numbers in enumerate(ours))
    if not shifted and (denied or (steps[0].any() and steps[1].any() and (steps[0] != steps[1]).any())):
        return "Their order does not pair them either. Name the files that belong together in pair.list."
    ends = " and ".join(
        dict.fromkeys(f"{img.name(n)} belongs with {other.name(n)}" for n in (0, len(img) - 1))
    )
    return f"If {ends}, and so on in every stream, set pair.by: order"


def frame_numbers(listing: Listing, like: Listing | None = None) -> Sequence[int | None]:
    """Each frame's number: its place in a clip, or the first number that varies in the names."""
    if listing.clip_length is not None:
        return range(len(listing))
    numbers, place = names.varying_numbers(listing.stems)
    if place is not None:
        return numbers
    # Nothing varies in a lone name, so it is read as the other side's names are.
    if like is not None and like.clip_length is None:
        _, place = names.varying_numbers(like.stems)
        if place is not None and None not in (numbers := names.nth_numbers(listing.stems, place)):
            return numbers
    return [names.last_number(stem) for stem in listing.stems]


def constant_offset(img: Listing, other: Listing) -> int | None:
    """The offset under which every frame's number has its partner, if there is one."""
    if len(img) != len(other):
        return None
    ours, theirs = (
        sorted({number for number in frame_numbers(one, two) if number is not None})
        for one, two in ((img, other), (other, img))
    )
    offsets = {their - our for our, their in zip(ours, theirs, strict=False)}
    return offsets.pop() if len(offsets) == 1 and len(ours) == len(theirs) == len(img) else None


def own_times(listing: Listing, pair: Pair) -> NDArray[np.float64] | None:
    """Each frame's time in seconds, if the source states one."""
    if listing.times is not None or listing.clip_length is not None:
        return listing.times
    times = listing.stem_times
    if times is None and pair.by == "time":
        times = names.embedded_times(listing.stems)
    return None if times is None else times / SECONDS[pair.time_unit]


def needed_times(listing: Listing, pair: Pair) -> NDArray[np.float64]:
    """As `own_times`, for what can't go on without them."""
    times = own_times(listing, pair.model_copy(update={"by": "time"}))
    if times is None or np.isnan(times).all():
        raise PairingError(
            f"The frames of {listing.stream} in '{listing.where}' have no times: {listing.name(0)}",
            "Times come from a video, a list, or names such as 1305031102.175304.png. Pair another way.",
        )
    return times


def _first_that_applies(img: Listing, other: Listing, pair: Pair) -> Rule:
    sides = (img, other)
    if any(side.is_topic for side in sides) and all(side.is_timed and not side.video for side in sides):
        return "time"  # a video's clock starts at 0, and a recording's anywhere
    if img.clip_length is not None or other.clip_length is not None or len(img) == len(other) == 1:
        return "order"
    if img.is_timed and other.is_timed:
        return "time"
    offset, offset_s = pair.offsets(other.stream)
    ours, theirs = own_times(img, pair), own_times(other, pair)
    if ours is not None and theirs is not None and not offset:
        # A time that is one column among others may be on any clock, or too coarse to tell frames apart.
        distinct = all(len(np.unique(times)) == len(times) for times in (ours, theirs))
        met = (closest_first(ours + offset_s, theirs, pair.tolerance_s) != ABSENT).sum()
        if distinct and 2 * met > min(len(img), len(other)):
            return "time"
    if not offset and (
        img.stems[0] == other.stems[0] or not set(_name_keys(img)).isdisjoint(_name_keys(other))
    ):
        return "name"
    return "number"


def _repeat_in_folders(
    img: Listing, ours: Sequence[int | None], other: Listing, theirs: Sequence[int | None]
) -> bool:
    """Whether both sides span folders, and one number is too little to tell their files apart."""
    in_folders = all(side.clip_length is None and "/" in side.stems[0] for side in (img, other))
    return in_folders and any(len(set(numbers)) < len(numbers) for numbers in (ours, theirs))


def _within(folders: list[str], numbers: Sequence[int | None], offset: int) -> list[str | None]:
    pairs = zip(folders, numbers, strict=True)
    return [None if number is None else f"{folder}/{number - offset}" for folder, number in pairs]


def _name_keys(listing: Listing) -> list[str]:
    """The stems; or with a folder for each frame and one file name in them all, the folders."""
    stems = listing.stems
    _, slash, name = stems[0].rpartition("/")
    if slash and all(stem.endswith(slash + name) for stem in stems):
        return [stem.rpartition("/")[0] for stem in stems]
    return stems


def _join(
    img: Listing, ours: Sequence[Hashable], other: Listing, theirs: Sequence[Hashable], what: str
) -> NDArray[np.int64]:
    distinct = set(ours)
    if len(distinct) < len(ours):
        _refuse_twins(img, ours, what, (img, other))
    if ours == theirs and None not in distinct:
        return np.arange(len(ours))
    frame_of = dict(zip(theirs, range(len(theirs)), strict=True))
    if len(frame_of) < len(theirs):
        _refuse_twins(other, theirs, what, (img, other))
    frame_of.pop(None, None)
    return np.array([frame_of.get(key, ABSENT) for key in ours], np.int64)


def _refuse_twins(
    listing: Listing, keys: Sequence[Hashable], what: str, sides: tuple[Listing, Listing]
) -> None:
    twin = next((key for key, times in Counter(keys).items() if times > 1 and key is not None), None)
    if twin is None:
        return
    one, two = [listing.names[n] for n, key in enumerate(keys) if key == twin][:2]
    alike, timed = names.glob_like(one) == names.glob_like(two), re.search(r"[0-9]\.[0-9]", one)
    raise PairingError(
        f"Two files of {listing.stream} in '{listing.where}' have the {what} {twin}: {one} and {two}",
        *([] if alike else [f"Choose this stream's files with a glob, such as '{names.glob_like(one)}'."]),
        *(["For a sequence from each folder, put the glob in root."] if "/" in one else []),
        *(["If the names hold times, set pair.by: time"] if what == "number" and timed else []),
        *([order_advice(*sides)] if alike and what == "number" and not timed else []),
        *(["Remove one of them."] if alike and what != "number" else []),
    )
