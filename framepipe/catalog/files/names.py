"""What file names say: their order, their frame numbers and their timestamps.

Each function takes a whole folder's names at once, since a folder may hold a million.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress, count, zip_longest

import numpy as np
from numpy.typing import NDArray

from framepipe.storage.paths import separator

_DIGITS = re.compile(r"([0-9]+)")
_DECIMAL = re.compile(r"[0-9]+\.[0-9]+")
# Not a part of a date or a version, such as 2024.1.15.
_LONE_DECIMAL = re.compile(r"(?<![0-9])(?<![0-9]\.)([0-9]+)\.([0-9]+)(?!\.?[0-9])")
_ZEROES = str.maketrans("123456789", "000000000")


def natural_order(names: Sequence[str]) -> list[str]:
    """`names` sorted with their numbers as numbers: 2 before 10, and 1.25 before 1.5."""
    ordered = sorted(names)
    if len(ordered) < 2:
        return ordered
    shapes = _shapes(ordered)
    if len(shapes) == 1:
        return ordered  # Numbers of one width in the same places already sort as text.
    if all(_DECIMAL.fullmatch(shape.rpartition(".")[0]) for shape in shapes):
        return sorted(ordered, key=lambda name: float(name.rpartition(".")[0]))
    outlines = {_DIGITS.sub("0", shape) for shape in shapes}
    if len(outlines) == 1 and (outline := outlines.pop()).count("0") == 1:
        start, after = outline.index("0"), len(outline) - outline.index("0") - 1
        return sorted(ordered, key=lambda name: int(name[start : len(name) - after]))
    if width := _fraction_width(ordered, shapes):
        padded = {
            name: _LONE_DECIMAL.sub(lambda found: f"{found[1]}.{found[2]:0<{width}}", name)
            for name in ordered
        }
        return sorted(ordered, key=lambda name: _DIGITS.sub(_sortable, padded[name].casefold()))
    # Each number becomes text that sorts as it would, which takes far less memory than a tuple a name.
    return sorted(ordered, key=lambda name: _DIGITS.sub(_sortable, name.casefold()))


def stems_of(names: Sequence[str]) -> list[str]:
    """The names without their extensions."""
    return [name.rpartition(".")[0] or name for name in names]


def distinctive(paths: Sequence[str]) -> list[str]:
    """Each path's file name, behind those of its folders' names that differ between the paths."""
    if not paths:
        return []
    slash = separator(paths[0])
    start = paths[0].rfind(slash, 0, shared_length(paths)) + 1
    names = [path[start:] for path in paths]
    if slash not in "".join(names):
        return names
    split = [name.rpartition(slash) for name in names]
    folders = {folder: folder.split(slash) for folder in {folder for folder, _, _ in split}}
    shared = {n for n, parts in enumerate(zip(*folders.values(), strict=False)) if len(set(parts)) == 1}
    leads = {
        folder: "".join(f"{part}/" for n, part in enumerate(parts) if part and n not in shared)
        for folder, parts in folders.items()
    }
    return [leads[folder] + name for folder, _, name in split]


def varying_numbers(stems: Sequence[str]) -> tuple[list[int | None], int | None]:
    """The first number that varies among `stems` (None for a stem without it), and which number that is."""
    shared = min(stems)[: shared_length(stems)].rstrip("0123456789")
    for place in count(len(_DIGITS.findall(shared))):
        numbers = nth_numbers(stems, place)
        found = set(numbers) - {None}
        if len(found) != 1:
            return numbers, place if found else None
    raise AssertionError


def nth_numbers(stems: Sequence[str], place: int) -> list[int | None]:
    """Each stem's number at `place`, counting its numbers from 0."""
    pattern = re.compile(rf"/[^/0-9]*(?:(?:[0-9]+[^/0-9]+){{{place}}}([0-9]+))?")
    # One search over all the stems is several times faster than one for each.
    joined = "\0".join(stems).replace("/", "_").replace("\0", "/")
    return [int(digits) if digits else None for digits in pattern.findall(f"/{joined}")]


def folder_numbers(stems: Sequence[str]) -> tuple[list[str], list[int | None]]:
    """Each stem's folder, and the first number that varies among the names in that folder."""
    split = [stem.rpartition("/") for stem in stems]
    inside = defaultdict(list)
    for folder, _, name in split:
        inside[folder].append(name)
    found = {folder: varying_numbers(names) for folder, names in inside.items()}
    usual = next((place for _, place in found.values() if place is not None), None)
    numbers = {}
    for folder, (own, place) in found.items():
        if place is None:  # Nothing varies in a lone name.
            names = inside[folder]
            own = [last_number(name) for name in names] if usual is None else nth_numbers(names, usual)
        numbers[folder] = iter(own)
    return [folder for folder, _, _ in split], [next(numbers[folder]) for folder, _, _ in split]


def only_numbers(names: Sequence[str]) -> list[str]:
    """Each name as its numbers alone, without their padding."""
    return ["_".join(digits.lstrip("0") or "0" for digits in _DIGITS.findall(name)) for name in names]


def only_varying_numbers(names: Sequence[str]) -> list[str]:
    """As `only_numbers`, without those that all the names share, such as the 5 of `hdf5`."""
    distinct = list(dict.fromkeys(names))
    numbers = [each.split("_") for each in only_numbers(distinct)]
    varies = [len(set(column)) > 1 for column in zip_longest(*numbers)]
    kept = {name: "_".join(compress(own, varies)) for name, own in zip(distinct, numbers, strict=True)}
    return [kept[name] for name in names]


def last_number(stem: str) -> int | None:
    """The last number in a stem, if it has any."""
    numbers = _DIGITS.findall(stem)
    return int(numbers[-1]) if numbers else None


def decimal_times(stems: Sequence[str]) -> NDArray[np.float64] | None:
    """The stems as numbers, if they are decimal timestamps. A stray among them is NaN."""
    spread = stems[:: max(len(stems) // 16, 1)]
    if 2 * sum(bool(_DECIMAL.fullmatch(stem)) for stem in spread) <= len(spread):
        return None
    if all(map(_DECIMAL.fullmatch, _shapes(stems))):
        return np.fromiter(map(float, stems), np.float64, len(stems))
    return np.array([float(stem) if _DECIMAL.fullmatch(stem) else np.nan for stem in stems])


def embedded_times(stems: Sequence[str]) -> NDArray[np.float64]:
    """The decimal number in each stem, or else the first number that varies; NaN where there is none."""
    found = [_DECIMAL.search(stem) for stem in stems]
    if any(found):
        return np.array([float(match[0]) if match else np.nan for match in found])
    numbers = varying_numbers(stems)[0] if len(stems) > 1 else [last_number(stems[0])]
    return np.array([np.nan if number is None else float(number) for number in numbers])


def glob_like(name: str) -> str:
    """A glob for the files that are named as this one is."""
    stem, extension = os.path.splitext(name)
    return re.sub(r"[0-9]+(\.[0-9]+)?", "*", stem) + extension if _DIGITS.search(stem) else f"*{extension}"


def shared_length(rows: Sequence[str] | Sequence[list[str]]) -> int:
    """The length of the beginning that all `rows` have in common."""
    first, last = min(rows), max(rows)
    return next((n for n, part in enumerate(first) if part != last[n]), len(first))


def _fraction_width(names: Sequence[str], shapes: set[str]) -> int | None:
    """The most digits behind a point, if the names hold decimals and not two counters, as take1.10 does."""
    widths = {len(fraction) for shape in shapes for _, fraction in _LONE_DECIMAL.findall(shape)}
    if len(widths) < 2:
        return None
    numbers = {found for name in names for found in _LONE_DECIMAL.findall(name)}
    longer = [fraction for _, fraction in numbers if len(fraction) > min(widths)]
    # A counter is padded no further than its shortest, and a decimal is cut short at its last zeros.
    if any(fraction[0] == "0" for fraction in longer):
        return max(widths)
    if any(fraction[-1] == "0" for fraction in longer):
        return None
    steps = np.diff(sorted(float(".".join(number)) for number in numbers))
    even = len(steps) > 1 and steps.max() < 1.2 * steps.min()
    return max(widths) if even or all(len(whole) > 4 and whole[0] != "0" for whole, _ in numbers) else None


def _shapes(names: Sequence[str]) -> set[str]:
    """The different names that are left once every digit is 0."""
    return set("\0".join(names).translate(_ZEROES).split("\0"))


def _sortable(number: re.Match[str]) -> str:
    digits = number[0].lstrip("0")
    return f"0{len(digits):03}{digits}"
