"""What to set when frames lack partners.

Names and counts seldom prove which frames belong together. So advice that is not certain starts from a pair
that it would make, for the user to confirm, and advice that the names contradict is never given.
"""

import re

import numpy as np

from framepipe.catalog.catalog import ABSENT
from framepipe.catalog.files.listing import Listing
from framepipe.catalog.findings import Findings
from framepipe.catalog.pairing.match import (
    Match,
    constant_offset,
    frame_numbers,
    hidden_offset,
    needed_times,
    order_advice,
)
from framepipe.config.schema import Config
from framepipe.errors import PairingError

DROP = "To go on without them, set pair.unmatched: drop"


def remedy(img: Listing, other: Listing, found: Match, config: Config) -> str | None:
    """None where the partners that were found are the right ones, so that the rest may be dropped."""
    if found.rule == "time":
        return _for_times(img, other, found, config)
    if found.rule == "order":
        return _for_counts(img, other, config)
    none = (found.partner == ABSENT).all()
    return _for_numbers(img, other, config) or (order_advice(img, other) if none else None)


def _offset_key(other: Listing, config: Config, key: str = "offset") -> str:
    return f"pair.{key}" if len(config.streams) == 2 else f"pair.{key}.{other.stream}"


def _shift(img: Listing, other: Listing, config: Config) -> int | None:
    one_short = config.streams[other.stream].kind == "flow" and len(other) == len(img) - 1
    return constant_offset(img.take(range(len(other))) if one_short and not img.holds_clips else img, other)


def _numbers(listing: Listing, like: Listing) -> list[int]:
    return [number for number in frame_numbers(listing, like) if number is not None]


def _for_numbers(img: Listing, other: Listing, config: Config) -> str | None:
    offset, given = _shift(img, other, config), config.pair.offsets(other.stream)[0]
    if img.holds_clips and img.clip_length is None:  # An offset shifts a clip's frames, and not the clips.
        return None if offset is None else order_advice(img, other)
    if offset == 0 and not given:
        return "Their numbers all match, so set pair.by: number"
    key, first = _offset_key(other, config), f"{img.name(0)} belongs with {other.name(0)}"
    rule = " and pair.by: number" if config.pair.by == "name" else ""
    if offset is not None:
        return f"The counts agree. If {first}, set {key}: {offset}{rule}"
    ours, theirs = _numbers(img, other), _numbers(other, img)
    if given or not ours or not theirs:
        return None
    offset = min(theirs) - min(ours)
    # One side counts from 1 and the other from 0; or both of their ends are as far apart.
    if {min(ours), min(theirs)} == {0, 1} or (offset and offset == max(theirs) - max(ours)):
        drop = "" if config.pair.unmatched == "drop" else " and pair.unmatched: drop"
        lines = [f"If {first}, set {key}: {offset}{rule}{drop}"]
        if drop and (shared := set(ours) & set(theirs)):
            sides = ((img, other), (other, img))
            ends = (side.name(frame_numbers(side, like).index(min(shared))) for side, like in sides)
            lines.append(f"If {' belongs with '.join(ends)}, set pair.unmatched: drop")
        return "\n  ".join(lines)
    return None


def _for_counts(img: Listing, other: Listing, config: Config) -> str | None:
    """By order, one frame that is missing anywhere but at the end shifts all that follow it."""
    pair, drop = config.pair, "pair.unmatched: drop"
    if pair.offsets(other.stream)[0]:
        return None
    if img.holds_clips and img.clip_length is None:
        return "Name the clips that belong together in pair.list, or give them the same names."
    if img.hidden != other.hidden and not pair.count_hidden:
        video = img if img.hidden > other.hidden else other
        if abs(len(other) + other.hidden - len(img) - img.hidden) < abs(len(other) - len(img)):
            return (
                f"'{video.where}' holds {video.hidden:,} more at its start, which it hides. "
                "If the other stream has those too, set pair.count_hidden: true"
            )
    if pair.unmatched == "drop":
        return "That is right only if the two start together, and neither skips a frame."
    if img.times is not None and other.times is not None:
        gap = round(float(other.times[0] - img.times[0]), 6)
        shift = f" and {_offset_key(other, config, 'offset_s')}: {gap:g}" if gap else ""
        return f"If {img.name(0)} belongs with {other.name(0)}, set pair.by: time{shift}"
    lead = hidden_offset(img, other, pair)
    for side, like, sign in ((other, img, 1), (img, other, -1)):
        if side.clip_length is not None:
            continue
        if like.clip_length is None:
            return "To match their names instead, remove pair.by: order"
        if side.stem_times is not None or side.times is not None:
            return "Their names hold times. If the clip has times too, set pair.by: time, and pair.offset_s."
        numbers = _numbers(side, like)
        if lead and (np.diff(numbers) != 1).any():
            return (
                f"Where the files' numbers count the clip's pictures from 0, set pair.by: number and {drop}"
            )
        if not lead and len(set(numbers)) == len(side):
            lines = ["Where the files' numbers count the clip's frames, they can pair what is there:"]
            # They may count from 0, from 1, or from wherever they start.
            for start in dict.fromkeys((0, 1, numbers[0])):
                if 0 <= (frame := numbers[0] - start) < len(like):
                    first = " belongs with ".join((like.name(frame), side.name(0))[::sign])
                    shift = f", {_offset_key(other, config)}: {sign * start}" if start else ""
                    lines.append(f"If {first}, set pair.by: number{shift} and {drop}")
            return "\n  ".join(lines)
    first = f"{img.name(max(-lead, 0))} belongs with {other.name(max(lead, 0))}"
    return f"If {first} and neither side skips a frame, set {drop}"


def _for_times(img: Listing, other: Listing, found: Match, config: Config) -> str:
    pair = config.pair
    if (found.partner != ABSENT).any():
        return f"A pair may be {pair.tolerance_s:g} s apart: pair.tolerance_s."
    ours, theirs = needed_times(img, pair), needed_times(other, pair)
    start, end, their_start, their_end = (
        float(f(each)) for each in (ours, theirs) for f in (np.nanmin, np.nanmax)
    )
    first = f"{img.name(int(np.nanargmin(ours)))} belongs with {other.name(int(np.nanargmin(theirs)))}"
    gap = re.sub(r"\.?0+$", "", f"{their_start - start:.6f}")
    doubt = "If those are not seconds, set pair.time_unit.\n  If they are, and"
    if img.is_topic and other.is_topic:
        doubt = f"A pair may be {pair.tolerance_s:g} s apart: pair.tolerance_s.\n  If the clocks differ, and"
    return (
        f"The images run from {start:.3f} to {end:.3f} s, and {other.stream} from {their_start:.3f} to "
        f"{their_end:.3f} s. {doubt} {first}, set {_offset_key(other, config, 'offset_s')}: {gap}"
    )


def drop_or_refuse(fault: tuple[str, ...], config: Config, findings: Findings) -> None:
    """For the samples of a list that lack a file."""
    if config.pair.unmatched == "drop":
        findings.warn("\n  ".join([*fault, "They are dropped."]))
    else:
        findings.fault(PairingError(*fault, DROP))
