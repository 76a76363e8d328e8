"""The samples that a `transforms.json` names."""

import os

from framepipe.catalog.cameras.calibration.nerf import FILE_KEYS, Frame, read_frames
from framepipe.catalog.files.listing import Existing, Listing, is_frame, of_paths
from framepipe.catalog.files.patterns import expand, not_found
from framepipe.catalog.findings import Findings
from framepipe.catalog.pairing.remedies import drop_or_refuse
from framepipe.config.layer import absolute
from framepipe.config.schema import Config
from framepipe.config.stream import Stream
from framepipe.errors import ConfigError, PairingError
from framepipe.storage.paths import join, normal
from framepipe.wording import some

_SUFFIXES = (".png", ".jpg", ".jpeg", ".exr")
"""For a path that has none."""


def is_json(path: object) -> bool:
    return isinstance(path, str) and path.lower().endswith(".json")


def names_samples(config: Config) -> bool:
    return any(_json_of(stream, config) for stream in config.streams.values())


def unnamed_streams(config: Config, roots: list[str]) -> set[str]:
    """Those that only `pair.list` could give, and that no root's list has: depth and masks are optional."""
    if not is_json(config.pair.list):
        return set()
    waiting = {
        name
        for name, stream in config.streams.items()
        if stream.path == "." and (name == "depth" or stream.optional)
    }
    for root in roots:
        for path in expand(absolute(config.pair.list, root))[0][:1] if waiting else ():
            try:
                frames = read_frames(path)
            except ConfigError:  # It is reported when the samples are listed.
                continue
            waiting -= {name for name in waiting if _is_named(name, frames)}
    return waiting


def listings_named(root: str, config: Config, findings: Findings) -> dict[str, Listing]:
    """The streams that it has files for, with one frame's at the same place in each."""
    lists = {name: each for name, stream in config.streams.items() if (each := _json_of(stream, config))}
    if len(set(lists.values())) > 1:
        raise ConfigError(
            f"Samples are named by both {' and '.join(sorted(set(lists.values())))}", "Give one."
        )
    pattern = absolute(next(iter(lists.values())), root)
    if not (files := expand(pattern)[0]):
        raise not_found(
            "pair.list" if config.pair.list else next(iter(lists)), pattern, "The path is relative to root."
        )
    if len(files) > 1 and "{" not in next(iter(lists.values())):  # Braces give an order of preference.
        raise ConfigError(f"'{pattern}' matches {some(files)}", "Name one, or make each a set of a mix.")
    path, existing, found = files[0], Existing(), {}
    frames = read_frames(path)
    for name in lists:
        stream = config.streams[name]
        if _is_named(name, frames):
            entries = (frame.get(_key(name)) for frame in frames)
            found[name] = [_find(entry, path, stream, root, existing) for entry in entries]
        elif stream.path in (".", lists[name]):
            raise PairingError(f"'{path}' has no {_key(name)} for {name}", f"Give {name} a path of its own.")
    missing = {row: name for name, paths in found.items() for row, file in enumerate(paths) if file is None}
    if missing:
        row = min(missing)
        key = _key(missing[row])
        fault = (
            f"{path}, frame {row}: "
            + (
                f"there is no file '{frames[row][key]}' for {missing[row]}"
                if key in frames[row]
                else f"there is no {key}"
            ),
            f"Frames that lack a file: {some([str(each) for each in sorted(missing)])}",
        )
        if len(missing) == len(frames):
            raise PairingError(*fault, "Its paths are relative to its own folder.")
        drop_or_refuse(fault, config, findings)
    return {
        name: of_paths(
            name,
            config.streams[name],
            path,
            [file for row, file in enumerate(paths) if file and row not in missing],
        )
        for name, paths in found.items()
    }


def _json_of(stream: Stream, config: Config) -> str | None:
    return next((str(path) for path in (stream.path, config.pair.list) if is_json(path)), None)


def _key(name: str) -> str:
    return FILE_KEYS.get(name, f"{name}_path")


def _is_named(name: str, frames: list[Frame]) -> bool:
    return any(_key(name) in frame for frame in frames)


def _find(entry: object, path: str, stream: Stream, root: str, existing: Existing) -> str | None:
    """A stream's own folder takes the place of the entry's first."""
    if not isinstance(entry, str):
        return None
    entry, folder = os.path.normpath(entry.replace("\\", "/")), os.path.dirname(path)
    if isinstance(stream.path, str) and stream.path != "." and not is_json(stream.path):
        entry, folder = entry.split(os.sep, 1)[-1], absolute(stream.path, root)
    file = normal(join(folder, entry))
    return next((each for end in ("", *_SUFFIXES) if is_frame(each := file + end) and each in existing), None)
