"""Pairs are right or refused: what becomes of frames that found no partner."""

import os
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from framepipe import storage
from framepipe.catalog.catalog import ABSENT
from framepipe.catalog.files import names
from framepipe.catalog.files.listing import Listing
from framepipe.catalog.findings import Findings
from framepipe.catalog.hdf5 import HDF5_SUFFIXES
from framepipe.catalog.pairing.match import Match, hidden_offset, match, needed_times
from framepipe.catalog.pairing.remedies import DROP, remedy
from framepipe.config.pair import Pair
from framepipe.config.schema import Config
from framepipe.errors import PairingError
from framepipe.wording import some

_KEYED = (".npz", *HDF5_SUFFIXES)
"""Files from which each stream takes its own array."""

Rows = dict[str, NDArray[np.int64]]
"""By stream, each sample's frame in that stream's listing."""


def pair_streams(
    listings: dict[str, Listing], config: Config, findings: Findings, aligned: Collection[str] = ()
) -> Rows:
    """The images that have a frame in every stream. The streams in `aligned` came from one list."""
    img = listings["img"]
    if "depth" in listings:
        _refuse_one_still_for_both(img, listings["depth"], config)
    rows = {"img": np.arange(len(img))}
    whole = np.ones(len(img), bool)
    for name, other in listings.items():
        if name == "img" or name in aligned:
            rows[name] = rows["img"]
            if name != "img" and any(config.pair.offsets(name)):
                findings.warn(
                    f"An offset in pair is not applied to {name}, since the list names its partners.\n"
                    "  Change the list, or give the offset by stream, as in offset: {flow: 1}"
                )
            continue
        found = match(img, other, config.pair)
        lacking = found.partner == ABSENT
        whole_clips = img.holds_clips and img.clip_length is None
        if config.streams[name].kind == "flow" and not lacking.all() and not whole_clips:
            lacking[-1] = False  # The last frame has no next one to flow to.
        # A list takes some of the images on purpose, so the other streams' leftovers mean nothing.
        unused = np.zeros(len(other), bool) if aligned and found.rule != "order" else _unused(found, other)
        rows[name] = found.partner
        whole &= ~lacking
        if found.rule in ("order", "number") and (hidden := hidden_offset(img, other, config.pair)):
            # What belongs with a hidden picture can have no partner.
            (unused if hidden > 0 else lacking)[: abs(hidden)] = False
        if lacking.any() or unused.any():
            _settle_orphans(img, other, found, lacking, unused, config, findings)
    kept = np.flatnonzero(whole)
    if config.pair.by == "time" and img.times is None and isinstance(config.img.path, str) and not aligned:
        # Names alone would put frame_1.5 before frame_1.25.
        kept = kept[np.argsort(needed_times(img, config.pair)[kept], kind="stable")]
    return {name: frames[kept] for name, frames in rows.items()}


def _unused(found: Match, other: Listing) -> NDArray[np.bool_]:
    unused = np.ones(len(other), bool)
    unused[found.partner[found.partner != ABSENT]] = False
    return unused


def _settle_orphans(
    img: Listing,
    other: Listing,
    found: Match,
    lacking: NDArray[np.bool_],
    unused: NDArray[np.bool_],
    config: Config,
    findings: Findings,
) -> None:
    pair, name = config.pair, other.stream
    lines = [
        *_orphans(img, lacking, "images", f"{name} frame"),
        *_orphans(other, unused, f"{name} frames", "image"),
        f"Matched by {found.rule} against '{other.where}' ({len(other):,} frames).",
    ]
    if found.rule == "order" and not pair.offsets(name)[0] and not hidden_offset(img, other, pair):
        counts = f"'{img.where}' has {len(img):,} frames, but '{other.where}' has {len(other):,}"
        lines = [f"{counts}, and by order the counts must agree", *lines[:-1]]
    if found.rule == "time":
        _refuse_numbers_as_times(img, other, pair)
    none = bool((found.partner == ABSENT).all())
    advice = remedy(img, other, found, config)
    if not none and (found.rule == "time" or pair.unmatched == "drop"):
        findings.warn("\n  ".join([*lines, "They are dropped.", *([advice] if advice else [])]))
    elif none:
        raise PairingError(*lines, advice or "Check pair.offset.")
    else:
        findings.fault(PairingError(*lines, advice or DROP))


def _orphans(listing: Listing, orphaned: NDArray[np.bool_], what: str, partner: str) -> list[str]:
    frames = np.flatnonzero(orphaned)
    shown = some([listing.name(frame) for frame in frames[:5].tolist()], len(frames))
    verb = "has" if len(frames) == 1 else "have"
    line = f"{len(frames):,} of {len(listing):,} {what} in '{listing.where}' {verb} no {partner}: {shown}"
    return [line] if len(frames) else []


def _refuse_numbers_as_times(img: Listing, other: Listing, pair: Pair) -> None:
    """Read as seconds, the numbers of a video's extracted frames would pair frame 30 with file 1."""
    for clip, files in ((img, other), (other, img)):
        if not clip.video or files.video:
            continue
        times, seconds = needed_times(files, pair), float(np.ptp(clip.video.timestamps))
        one_each = len(files) == len(clip) and (np.diff(times) == 1).all()
        if one_each or ((times % 1 == 0).all() and 2 * seconds + 1 < np.ptp(times) <= len(clip)):
            raise PairingError(
                f"The names in '{files.where}' count frames of '{clip.where}', not seconds: "
                f"{files.name(0)}, {files.name(len(files) - 1)}",
                "Remove pair.by: time",
            )


def _refuse_one_still_for_both(img: Listing, depth: Listing, config: Config) -> None:
    ours, theirs = config.streams["img"], config.streams["depth"]
    parts_differ = (ours.region, ours.channel, ours.key) != (theirs.region, theirs.channel, theirs.key)
    if img.holds_clips or parts_differ:
        return
    shared = set(img.paths).intersection(depth.paths)
    if not shared and _same_folder(img.paths[0], depth.paths[0]) and img.names == depth.names:
        shared = set(img.paths)  # One folder under two names.
    shared = {path for path in shared if not path.lower().endswith(_KEYED)}
    if shared:
        globs = list(dict.fromkeys(map(names.glob_like, img.names[:1000] + img.names[-1000:])))
        such = f", such as '{globs[0]}' and '{globs[-1]}'" if len(globs) > 1 else ", such as '*_depth.png'"
        raise PairingError(
            f"'{min(shared)}' would be both an image and a depth frame",
            f"Give each stream a glob of its own{such}.",
            "If each file does hold both, give each stream its region or channel.",
        )


def _same_folder(one: str, two: str) -> bool:
    return storage.resolve(os.path.dirname(one)) == storage.resolve(os.path.dirname(two))
