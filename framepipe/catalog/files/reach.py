"""Whether a pipeline's folders and globs would find a file that does not exist yet."""

import os
from collections.abc import Iterable
from itertools import filterfalse
from pathlib import PurePath

from framepipe import storage
from framepipe.catalog.files.listing import is_frame
from framepipe.catalog.files.patterns import expand, is_pattern, name_fits
from framepipe.config.layer import absolute
from framepipe.config.schema import Config, Data
from framepipe.storage.paths import is_url


class Globs:
    """Absolute patterns, filed by the real folder in which their first wildcard applies."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._by_folder: dict[str, dict[tuple[str, ...], str]] = {}
        self._applying: dict[str, list[tuple[tuple[str, ...], tuple[str, ...], str]]] = {}
        for pattern in patterns:
            folder, parts = pattern, list[str]()
            while not storage.is_folder(folder) and os.path.dirname(folder) != folder:
                folder, part = os.path.split(folder)
                parts.insert(0, part)
            self._by_folder.setdefault(storage.resolve(folder), {})[tuple(parts)] = pattern

    def match(self, path: str) -> str | None:
        """A pattern that names this path."""
        folder, name = os.path.split(path)
        if folder not in self._applying:
            # A link may lie above the wildcards or among them.
            self._applying[folder] = [
                (parts, spelling.relative_to(above).parts, pattern)
                for spelling in {PurePath(folder), PurePath(storage.resolve(folder))}
                for above in (spelling, *spelling.parents)
                for parts, pattern in self._by_folder.get(storage.resolve(str(above)), {}).items()
            ]
        found = (pattern for parts, names, pattern in self._applying[folder] if _fits(parts, (*names, name)))
        return next(found, None)


class Reach:
    def __init__(self, config: Config) -> None:
        sets = config.mix or [config]
        # Nothing is written to a URL.
        local = filterfalse(is_url, (root for each in sets for root in each.roots))
        self._roots = Globs(root for root in local if not storage.exists(root))
        patterns = filterfalse(is_url, (pattern for each in sets for pattern in _patterns(each)))
        self._streams = Globs(
            os.path.join(each, "*") if storage.is_folder(each) else each for each in patterns
        )
        self._names_files: dict[str, bool] = {}
        self._folders: dict[str, str | None] = {}

    def glob_of(self, path: str) -> str | None:
        """The stream's path, with its root, that would find this file: by name, or as one of its folder."""
        if not is_frame(path):
            return None
        folder = os.path.dirname(path)
        if folder not in self._folders:
            pattern = self._streams.match(folder)
            self._folders[folder] = None if pattern and self._has_frames(pattern) else pattern
        return self._folders[folder] or self._streams.match(path)

    def would_be_root(self, path: str) -> bool:
        """Whether a glob in `root` would match this file or folder."""
        return self._roots.match(path) is not None

    def _has_frames(self, pattern: str) -> bool:
        """A glob that matches frames passes over the folders that it matches too."""
        if pattern not in self._names_files:
            self._names_files[pattern] = any(map(is_frame, expand(pattern)[0]))
        return self._names_files[pattern]


def _patterns(data: Data) -> list[str]:
    found = (each for root in filterfalse(is_url, data.roots) for each in _folders(root))
    paths = [
        path
        for stream in data.streams.values()
        for path in ([stream.path] if isinstance(stream.path, str) else filter(is_pattern, stream.path))
    ]
    return [absolute(path, root) for root in dict.fromkeys([*data.roots, *found]) for path in paths]


def _folders(root: str) -> list[str]:
    files, folders = expand(root)
    return folders or [os.path.dirname(file) for file in files]


def _fits(parts: tuple[str, ...], names: tuple[str, ...]) -> bool:
    if not parts or not names:
        return not names and parts in ((), ("**",))
    if parts[0] != "**":
        return name_fits(parts[0], names[0]) and _fits(parts[1:], names[1:])
    return _fits(parts[1:], names) or (name_fits("*", names[0]) and _fits(parts, names[1:]))
