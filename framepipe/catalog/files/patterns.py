"""Globs and %06d patterns. A path, or a part of one, that exists is never a pattern."""

import fnmatch
import os
import re
import sys
from collections.abc import Callable
from difflib import get_close_matches
from functools import lru_cache

from framepipe import storage
from framepipe.catalog.files.names import natural_order
from framepipe.errors import ConfigError
from framepipe.storage import paths
from framepipe.wording import some

_SPECIAL = re.compile(r"[*?\[]|\{.*,.*\}|%[0-9]*d")
_NUMBER = re.compile(r"%%|%([0-9]{0,3})d")
_CHOICE = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MAX_CHOICES = 256
_IGNORE_CASE = sys.platform == "win32"
# What Windows, macOS and file servers leave in folders. Names that start with a dot go too.
_LITTER = frozenset({"Thumbs.db", "desktop.ini", "__MACOSX", "@eaDir", "$RECYCLE.BIN"})


def is_pattern(path: str) -> bool:
    """Whether `path`, if nothing has that very name, may still match something."""
    return bool(_SPECIAL.search(path))


def scan(folder: str) -> tuple[list[str], list[str]]:
    """The names of a folder's files and of its folders, unsorted, without asking about each file."""
    try:
        files, folders = storage.list_folder(folder)
    except OSError as error:
        raise ConfigError(f"The folder '{folder}' can't be read: {error.strerror}") from None
    return _tidy(files), _tidy(folders)


def expand(pattern: str) -> tuple[list[str], list[str]]:
    """The files and the folders that an absolute path or pattern names, each in natural order."""
    if kind := storage.kind_of(pattern):
        return ([], [pattern]) if kind == "folder" else ([pattern], [])
    # The folders above the first wildcard are not asked about: a key may not be allowed to list them.
    anchor = pattern.rstrip(paths.separator(pattern))
    parts: list[str] = []
    while is_pattern(anchor) and paths.parent(anchor) != anchor:
        anchor, parts = paths.parent(anchor), [os.path.basename(anchor), *parts]
    if not is_pattern(pattern) or not storage.is_folder(anchor):
        return [], []
    files: list[str] = []
    folders = [anchor]
    for n, part in enumerate(parts):
        if part == "**":
            folders = [below for folder in folders for below in _tree(folder)]
            if n + 1 < len(parts):
                continue
        found = [_matches(folder, part.replace("**", "*")) for folder in folders]
        files = [file for each, _ in found for file in each]
        folders = [folder for _, each in found for folder in each]
    return list(dict.fromkeys(files)), list(dict.fromkeys(folders))


def name_fits(part: str, name: str) -> bool:
    """Whether one part of a pattern would match a file or folder of this name, if there were one."""
    if not is_pattern(part):
        return os.path.normcase(part) == os.path.normcase(name)
    return bool(_tidy([name])) and any(fits(name) for fits in _readings(part))


def not_found(key: str, path: str, *advice: str) -> ConfigError:
    """The error for a path or pattern that names nothing, which says how far it is right."""
    folder, wrong = path, ""
    while not storage.is_folder(folder) and paths.parent(folder) != folder:
        folder, wrong = paths.parent(folder), os.path.basename(folder)
    if re.search("[\x00-\x1f]", path):
        hint = "It holds a control character. Write a Windows path with /, or in Python as r'C:\\...'."
    elif re.search(r"\w://?\w", path[2:]) and ":" in wrong:
        hint = "It looks like another system's drive, or like a URL that lost a slash in a pathlib.Path."
    else:
        try:
            files, folders = scan(folder)
        except ConfigError:
            files, folders = [], []
        names = [*natural_order(folders), *natural_order(files)]
        by_lower = {name.lower(): name for name in names[:1000]}
        nearest = [] if is_pattern(wrong) else get_close_matches(wrong.lower(), by_lower, 1)
        hint = f"'{folder}' holds: {some(names)}" if names else f"'{folder}' is empty."
        hint = f"Did you mean '{paths.join(folder, by_lower[nearest[0]])}'?" if nearest else hint
    fault = "matches nothing" if is_pattern(path[len(folder) :]) else "does not exist"
    return ConfigError(f"{key}: '{path}' {fault}", hint, *advice)


def _tidy(names: list[str]) -> list[str]:
    return [name for name in names if name[0] != "." and name not in _LITTER]


def _matches(folder: str, part: str) -> tuple[list[str], list[str]]:
    literal = paths.join(folder, part)
    if kind := storage.kind_of(literal):
        return ([], [literal]) if kind == "folder" else ([literal], [])
    if not is_pattern(part):
        return [], []
    listed = scan(folder)
    # Brackets are commoner in names, as in `take [2]_*.png`, than as classes of characters.
    for reading in dict.fromkeys((part.replace("[", "[[]"), part)):
        fits = _matcher(reading)
        files, folders = (natural_order(list(filter(fits, names))) for names in listed)
        if files or folders:
            break
    # `scans/*` means the folders, though the archives that they came from may lie beside them.
    if paths.is_archive(part) or (not folders and all(map(paths.is_archive, files))):
        files, folders = [], natural_order(folders + files)
    lead = paths.join(folder, "")
    return [lead + name for name in files], [lead + name for name in folders]


@lru_cache(64)
def _readings(part: str) -> list[Callable[[str], object]]:
    return [_matcher(each) for each in (part.replace("[", "[[]"), part)]


def _matcher(part: str) -> Callable[[str], object]:
    readings = [part]
    while len(readings) < _MAX_CHOICES and any(map(_CHOICE.search, readings)):
        readings = [each for reading in readings for each in _choices(reading)]
    return re.compile("|".join(map(_regex, readings)), re.IGNORECASE if _IGNORE_CASE else 0).match


def _choices(part: str) -> list[str]:
    choice = _CHOICE.search(part)
    if choice is None:
        return [part]
    return [part[: choice.start()] + word + part[choice.end() :] for word in choice[1].split(",")]


def _regex(glob: str) -> str:
    stem, dot, extension = glob.rpartition(".")
    if dot and extension.isascii() and extension.isalnum():
        glob = stem + dot + "".join(f"[{letter.lower()}{letter.upper()}]" for letter in extension)
    if not any(found[0] != "%%" for found in _NUMBER.finditer(glob)):
        return fnmatch.translate(glob)
    # fnmatch has no way to say "a number", so a character that no name holds stands in for each.
    widths = [int(found[1] or 1) for found in _NUMBER.finditer(glob) if found[0] != "%%"]
    regex = fnmatch.translate(_NUMBER.sub(lambda found: "%" if found[0] == "%%" else "\0", glob))
    for width in widths:
        regex = regex.replace("\0", f"[0-9]{{{width},}}", 1)
    return regex


def _tree(folder: str) -> list[str]:
    """`folder` and all below it. Links are listed but not entered, since they may form a loop."""
    found = [folder]
    for name in natural_order(scan(folder)[1]):
        below = paths.join(folder, name)
        found += [below] if storage.is_link(below) else _tree(below)
    return found
