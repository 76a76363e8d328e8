"""Roots, and the clips in them, as sequences."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from framepipe import storage
from framepipe.catalog.catalog import ABSENT
from framepipe.catalog.files.list_ahead import list_ahead
from framepipe.catalog.files.listing import Listing, list_stream, of_paths
from framepipe.catalog.files.names import shared_length
from framepipe.catalog.files.own_output import OwnOutput
from framepipe.catalog.files.patterns import expand, not_found
from framepipe.catalog.findings import Findings
from framepipe.catalog.fingerprint import Fingerprint
from framepipe.catalog.lists.file import LIST_SUFFIXES, listing_from, listings_from
from framepipe.catalog.lists.transforms_json import (
    is_json,
    listings_named,
    names_samples,
    unnamed_streams,
)
from framepipe.catalog.pairing.streams import Rows, pair_streams
from framepipe.catalog.recording import RECORDING_SUFFIXES
from framepipe.catalog.recording.cache import load_recording
from framepipe.catalog.source import Media
from framepipe.catalog.stacks import stack_length
from framepipe.catalog.video.cache import Indexes, index_all
from framepipe.catalog.video.index import LAST_RESORT_SUFFIXES, VIDEO_SUFFIXES
from framepipe.config.layer import absolute
from framepipe.config.pair import Pair
from framepipe.config.schema import Config
from framepipe.config.stream import Stream, key_of
from framepipe.errors import ConfigError, DecodeError, PairingError
from framepipe.storage.paths import is_archive, separator
from framepipe.wording import some

_ROOT_IS_A_FOLDER = "Give root the folder, and img or depth the file."


@dataclass(frozen=True)
class Sequence:
    """Frames that follow one another, paired."""

    name: str
    root: str
    listings: dict[str, Listing]
    rows: Rows
    alone: bool = True
    """Whether it is its root's only sequence, to which the root's poses then belong."""


def find_sequences(config: Config, findings: Findings) -> Iterator[Sequence]:
    """A sequence for each root; or for each clip, where `img` names several."""
    own = OwnOutput(config)
    roots, listed = _roots(config, own, findings), []
    list_ahead(roots, config)
    files_of = lru_cache(len(config.streams))(_files_of)  # Clips that are roots share a folder.
    for root, name in zip(roots, _root_names(roots), strict=True):
        with findings.noting():
            clip = None
            if storage.is_file(root):
                clip, root, name = root, os.path.dirname(root), os.path.splitext(name)[0]
            listings, aligned = _list_root(root, clip, files_of, config, own, findings)
            if clip and "img" in listings and listings["img"].paths != [clip]:
                raise ConfigError(f"root: '{clip}' is a file, and img doesn't match it", _ROOT_IS_A_FOLDER)
            if len(listings) == len(config.streams):
                listed.append((root, name, listings, aligned))
    videos = index_all(
        (path, config.streams[stream].track)
        for _, _, listings, _ in listed
        for stream, listing in listings.items()
        if listing.holds_clips
        for path, media in zip(listing.paths, listing.media, strict=True)
        if media == Media.VIDEO
    )
    for root, name, listings, aligned in listed:
        with findings.noting():
            if any(listing.holds_clips for listing in listings.values()):
                own_name = name if len(roots) > 1 else ""
                yield from _clips(root, own_name, listings, aligned, videos, config, findings)
            else:
                yield Sequence(name, root, listings, pair_streams(listings, config, findings, aligned))


def without_absent(config: Config) -> Config:
    """`config` without the optional streams that no root has."""
    if not any(stream.optional for stream in config.extra.values()) and not is_json(config.pair.list):
        return config
    found = map(expand, config.roots)
    roots = [root for clips, folders in found for root in folders or map(os.path.dirname, clips)]

    def is_there(stream: Stream) -> bool:
        return any(any(expand(absolute(path, root))) for root in roots for path in stream.paths)

    extra = {name: stream for name, stream in config.extra.items() if not stream.optional or is_there(stream)}
    unnamed = unnamed_streams(config, roots)
    extra = {name: stream for name, stream in extra.items() if name not in unnamed}
    return config.model_copy(update={"extra": extra, "depth": None if "depth" in unnamed else config.depth})


def _roots(config: Config, own: OwnOutput, findings: Findings) -> list[str]:
    roots = []
    for path in config.roots:
        files, folders = map(own.others, expand(path))
        # A recording that holds every stream may stand in for its folder.
        videos = [file for file in files if os.path.splitext(file)[1].lower() in VIDEO_SUFFIXES]
        videos = [each for each in videos if each[-4:].lower() not in LAST_RESORT_SUFFIXES] or videos
        videos = videos or [file for file in files if os.path.splitext(file)[1].lower() in RECORDING_SUFFIXES]
        if not folders and not videos and not (folders := list(filter(is_archive, files))):
            is_file = files and ConfigError(f"root: '{files[0]}' is a file, not a folder", _ROOT_IS_A_FOLDER)
            findings.fault(is_file or not_found("root", path))
        roots += folders or videos
    return roots


def _root_names(roots: list[str]) -> list[str]:
    """Each root's path from the folder that holds them all."""
    parts = [root.split(separator(root)) for root in roots]
    shared = min(shared_length(parts), *(len(each) - 1 for each in parts)) if parts else 0
    return ["/".join(each[shared:]).replace(":", "").strip("/") or "root" for each in parts]


def _files_of(pattern: str) -> set[str]:
    return set(expand(pattern)[0])


def _list_root(
    root: str,
    clip: str | None,
    files_of: Callable[[str], set[str]],
    config: Config,
    own: OwnOutput,
    findings: Findings,
) -> tuple[dict[str, Listing], frozenset[str]]:
    if names_samples(config):
        from_list = listings_named(root, config, findings)
    else:
        from_list = listings_from(config.pair.list, root, config, findings) if config.pair.list else {}
    listings = {}
    for name, stream in config.streams.items():
        path = stream.path if isinstance(stream.path, str) else ""
        with findings.noting():
            if name in from_list:
                listings[name] = from_list[name]
            elif path.lower().endswith(LIST_SUFFIXES) and storage.is_file(absolute(path, root)):
                listings[name] = listing_from(name, path, root, config, findings)
            elif clip and clip in files_of(absolute(path, root)):
                listings[name] = of_paths(name, stream, clip, [clip])
            else:
                listings[name] = own.without(list_stream(name, stream, root, findings.warn))
    return listings, frozenset(from_list)


def _clips(
    root: str,
    root_name: str,
    listings: dict[str, Listing],
    aligned: frozenset[str],
    videos: Indexes,
    config: Config,
    findings: Findings,
) -> Iterator[Sequence]:
    groups = [listings]
    if any(listing.holds_clips and len(listing) > 1 for listing in listings.values()):
        groups = _pair_clips(listings, aligned, config, findings)
    for group in groups:
        with findings.noting():
            try:
                opened = {
                    name: _open(each, config.streams[name], videos, findings) for name, each in group.items()
                }
            except DecodeError as error:
                if config.on_error != "skip" or (len(groups) == 1 and not root_name):
                    raise
                findings.warn(f"A sequence is skipped: {error}")
                continue
            img = group["img"]
            own = img.stems[0] if img.holds_clips and (len(groups) > 1 or not root_name) else ""
            name = "/".join(filter(None, (root_name, own))) or os.path.basename(root)
            yield Sequence(name, root, opened, pair_streams(opened, config, findings), len(groups) == 1)


def _pair_clips(
    listings: dict[str, Listing], aligned: frozenset[str], config: Config, findings: Findings
) -> list[dict[str, Listing]]:
    """Clips find their partners by their names, as frames do."""
    frames = next((each for each in listings.values() if not each.holds_clips), None)
    if frames is not None:
        clips = next(each for each in listings.values() if each.holds_clips and len(each) > 1)
        raise PairingError(
            f"{clips.stream} names {len(clips)} clips ({some(clips.names)}), but {frames.stream} names "
            f"single frames in '{frames.where}'",
            "Name one clip; or give each clip a folder with its frames, and list those in root.",
        )
    by = config.pair.by if config.pair.by == "order" else "auto"
    by_file = config.model_copy(update={"pair": Pair(by=by, unmatched=config.pair.unmatched)})
    rows = pair_streams(listings, by_file, findings, aligned)
    table = np.stack(list(rows.values()), axis=1)
    return [
        {name: listings[name].take([file]) for name, file in zip(rows, files, strict=True)}
        for files in table[(table != ABSENT).all(axis=1)].tolist()
    ]


def _open(listing: Listing, stream: Stream, videos: Indexes, findings: Findings) -> Listing:
    """A listing of one clip as the listing of its frames."""
    if not listing.holds_clips:
        return listing
    path = listing.paths[0]
    if listing.media[0] == Media.STACK:
        length = stack_length(path, stream)
        if length is None:
            raise DecodeError(f"'{path}' is one frame, among stacks of frames", "Leave it out with a glob.")
        return replace(
            listing, where=path, times=None, leading_times=None, clip_length=length, stack=Fingerprint(path)
        )
    if listing.media[0] == Media.RECORDING:
        return _open_topic(listing, stream, findings)
    video = videos[path, stream.track].result()
    return replace(listing, where=path, times=video.timestamps, clip_length=len(video), video=video)


def _open_topic(listing: Listing, stream: Stream, findings: Findings) -> Listing:
    path, name = listing.paths[0], listing.stream
    fingerprint, recording = Fingerprint(path), load_recording(path)
    topic = recording.topic(stream.track, f"{key_of(name)}.track")
    for warning in recording.warnings:
        findings.warn(f"'{path}' {warning}.")
    if not topic.stamped:
        findings.warn(
            f"The images of {topic.channel.topic} in '{path}' have no stamps of their own, "
            "so they go by when they were recorded."
        )
    return replace(listing, where=path, times=topic.timestamps, clip_length=len(topic), stack=fingerprint)
