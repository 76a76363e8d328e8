"""Files named in a text file, a sample a line: association files, CSV splits and plain lists."""

import csv
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, permutations

from framepipe import storage
from framepipe.catalog.files.listing import Existing, Listing, is_frame, is_unread_picture, of_paths
from framepipe.catalog.files.patterns import expand, not_found
from framepipe.catalog.findings import Findings
from framepipe.catalog.lists import time_column
from framepipe.catalog.lists.columns import cells_of
from framepipe.catalog.pairing.match import SECONDS
from framepipe.catalog.pairing.remedies import drop_or_refuse
from framepipe.catalog.text.header import time_unit, titles_of
from framepipe.catalog.text.table import MAX_BYTES, content_lines
from framepipe.config.layer import absolute
from framepipe.config.schema import Config
from framepipe.config.stream import Stream
from framepipe.config.text import read_text
from framepipe.errors import ConfigError, PairingError
from framepipe.storage.paths import join, normal
from framepipe.wording import quoted, some

LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list")

_Finder = Callable[[str], str | None]

_SAMPLED_LINES = 50
_MOST_COLUMNS = 7
_WORD = re.compile(r'"([^"]*)"|\'([^\']*)\'(?!\S)|(\S+)')
# A line above the first sample is a title or a header, unless it looks like a sample with a slip in it.
_LIKE_A_PATH = re.compile(r"[^\s:]*[^\W\d][/\\]\S*[0-9]\S*|\S*[0-9]\.[A-Za-z]{1,4}")
_FORM = "Write a sample a line, as in rgb/0001.png depth/0001.png, or start the line with # to leave it out."
_WORDS_FOR = {"img": "img|image|rgb|colou?r|jpe?g", "depth": "depth|disp"}


@dataclass(frozen=True)
class _Lines:
    path: str
    header: list[str]
    numbers: list[int]
    rows: list[tuple[str, ...]]
    columns: list[int]
    """The columns that hold files."""
    titles: list[str]
    """The header or comment that names a column of times, if one does."""
    above: list[list[str]]
    """The lines above the first sample that have as many cells, the nearest first."""


def listings_from(path: str, root: str, config: Config, findings: Findings) -> dict[str, Listing]:
    """The streams that `pair.list` has a column for, with one line's files at the same place in each."""
    path = absolute(path, root)
    finders = {name: _finder(stream, root, path) for name, stream in config.streams.items()}
    lines = _read("pair.list", path, finders.values())
    columns = _assign(lines, finders, config)
    found = {name: [finders[name](row[column]) for row in lines.rows] for name, column in columns.items()}
    finders.clear()  # They hold every name in their folders.
    whole = _complete(lines, columns, found, config, findings)
    listings = {
        name: _listing(
            name, lines, column, [found[name][row] or "" for row in whole], whole, config, findings
        )
        for name, column in columns.items()
    }
    if config.pair.sequence or config.pair.labels:
        rows, numbers = [lines.rows[row] for row in whole], [lines.numbers[row] for row in whole]
        cells = cells_of(path, [lines.header, *lines.above], rows, numbers, config.pair)
        listings["img"] = replace(listings["img"], cells=cells)
    return listings


def listing_from(name: str, path: str, root: str, config: Config, findings: Findings) -> Listing:
    """A stream whose own path is a list, such as TUM's rgb.txt."""
    path = absolute(path, root)
    find = _finder(None, root, path)
    lines = _read(name, path, [find])
    if len(lines.columns) > 1:
        raise ConfigError(
            f"{lines.path}, line {lines.numbers[0]}: found {len(lines.columns)} files, and {name} takes one",
            "A list of several streams goes in pair.list.",
        )
    column = lines.columns[0]
    found = [find(row[column]) for row in lines.rows]
    whole = _complete(lines, {name: column}, {name: found}, config, findings)
    return _listing(name, lines, column, [found[row] or "" for row in whole], whole, config, findings)


def _read(key: str, path: str, finders: Iterable[_Finder]) -> _Lines:
    if not storage.exists(path):
        raise not_found(key, path, "The path is relative to root.")
    text = read_text(path, MAX_BYTES)
    split = _splitter([line for _, line in islice(content_lines(text), 10)], finders)
    lines = _Lines(path, [], [], [], [], [], [])
    for number, line in content_lines(text):
        row = split(line)
        files = [n for n, field in enumerate(row) if is_frame(field)]
        if not lines.rows and not files and not any(map(_is_like_a_path, row)):
            lines.header[:] = (
                split(titles_of(line).lower()) if re.search(r" [\[(]", line) else map(str.lower, row)
            )
            continue
        if not files or (lines.rows and files != lines.columns):
            fault = f"has other columns than line {lines.numbers[0]}" if files else "names no frame's file"
            raise ConfigError(f"{path}, line {number}: {quoted(line[:200])} {fault}", _FORM)
        lines.columns[:] = files
        lines.numbers.append(number)
        lines.rows.append(tuple(row))
    if not lines.rows:
        raise ConfigError(f"{path}, line 1: the list names no frame's file", _FORM)
    # A comment may name the columns too.
    above = text.split("\n", lines.numbers[0])[: lines.numbers[0] - 1]
    cells = (split(titles_of(line[:2000]).lower()) for line in above[:-30:-1])
    lines.above.extend(each for each in cells if len(each) == len(lines.rows[0]))
    titles = time_column.titles_among(lines.above)
    return replace(lines, header=lines.header if len(lines.header) > lines.columns[-1] else [], titles=titles)


def _is_like_a_path(field: str) -> bool:
    return bool(_LIKE_A_PATH.fullmatch(field[:200])) or is_unread_picture(field)


def _splitter(sample: list[str], finders: Iterable[_Finder]) -> Callable[[str], list[str]]:
    """Paths may hold spaces and commas, so the separator is the one that lays bare the most real files."""

    def score(split: Callable[[str], list[str]]) -> tuple[int, int]:
        files = [field for line in sample for field in split(line) if is_frame(field)]
        return sum(any(find(file) for find in finders) for file in files), len(files)

    splitters: list[Callable[[str], list[str]]] = [
        partial(_split_at, each) for each in "\t;,|" if any(each in line for line in sample)
    ]
    splitters += [_split_at_spaces, _split_after_files]
    return max(splitters, key=score)


def _split_at(separator: str, line: str) -> list[str]:
    in_quotes = '"' in line and len(line) < csv.field_size_limit()
    fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if in_quotes else None
    return [field.strip() for field in fields or line.split(separator)]


def _split_at_spaces(line: str) -> list[str]:
    return list(map("".join, _WORD.findall(line))) if '"' in line or "'" in line else line.split()


def _split_after_files(line: str) -> list[str]:
    """For paths with spaces and no quotes: a field ends with an extension, or is a time."""
    fields = [""]
    for word in line.split(" "):
        fields[-1] = f"{fields[-1]} {word}".lstrip()
        if is_frame(word) or ("." in word and time_column.is_time(fields[-1])):
            fields.append("")
    return fields


def _finder(stream: Stream | None, root: str, list_path: str) -> _Finder:
    """Finds an entry among the stream's files: from its folder, from root, or from the list's folder."""
    found = [expand(absolute(pattern, root)) for pattern in (stream.paths if stream else ())]
    files = {file for each, _ in found for file in each}
    folders = [folder for _, each in found for folder in each]
    anywhere = stream is None or folders == [root]
    inside = tuple(join(folder, "") for folder in folders)
    homes = folders or sorted({os.path.dirname(file) for file in files})
    bases = list(dict.fromkeys([root, os.path.dirname(list_path), *(homes if len(homes) == 1 else [])]))
    existing = Existing()

    def find(entry: str) -> str | None:
        # Some published lists begin each relative path with a slash.
        for text in dict.fromkeys((entry, entry.replace("\\", "/"), entry.lstrip("/"))):
            for n, base in enumerate(bases):
                path = normal(join(base, text))
                if path in files or ((anywhere or path.startswith(inside)) and path in existing):
                    bases.insert(0, bases.pop(n))
                    return path
        return None

    return find


def _assign(lines: _Lines, finders: dict[str, _Finder], config: Config) -> dict[str, int]:
    """Which column is whose: by where its files lie, then by the header, then by their names."""
    where = f"{lines.path}, line {lines.numbers[0]}"
    if config.pair.columns is not None:
        if len(config.pair.columns) != len(lines.columns):
            count = len(config.pair.columns)
            raise ConfigError(
                f"{where}: found {len(lines.columns)} files, but pair.columns has {count} names"
            )
        named = zip(config.pair.columns, lines.columns, strict=True)
        return {name: column for name, column in named if name in finders}
    sample = lines.rows[:: max(len(lines.rows) // _SAMPLED_LINES, 1)]
    fits = {
        (name, column): _fit(name, find, column, sample, lines.header)
        for name, find in finders.items()
        for column in lines.columns
    }
    names = [name for name in finders if any(fits[name, column][0] for column in lines.columns)]
    if len(lines.columns) == 1:
        names = names[:1]
    for name in ("img", "depth")[: len(lines.columns)]:
        if name in finders and name not in names:
            entries = ", ".join(lines.rows[0][column] for column in lines.columns)
            raise PairingError(
                f"{where}: none of {entries} is a file of {name}, at '{config.streams[name].path}'",
                "A list's paths are relative to root, to the list's folder, or to the stream's folder.",
            )
    names = names[: len(lines.columns)]
    if len(lines.columns) <= _MOST_COLUMNS:
        scores = {
            order: tuple(map(sum, zip(*(fits[each] for each in zip(names, order, strict=True)), strict=True)))
            for order in permutations(lines.columns, len(names))
        }
        highest = max(scores.values())
        best, *rivals = [order for order, score in scores.items() if score == highest]
        # Columns that say the same on every line can be taken either way.
        if all([row[n] for n in rival] == [row[n] for n in best] for rival in rivals for row in lines.rows):
            return dict(zip(names, best, strict=True))
    raise PairingError(
        f"{where}: nothing tells which column of files belongs to which stream",
        f"If {lines.rows[0][lines.columns[0]]} is {names[0]} and the rest follow in this order, "
        f"set pair.columns: [{', '.join(names)}]",
        "Otherwise name the streams in the order that their columns have.",
    )


def _fit(
    name: str,
    find: _Finder,
    column: int,
    sample: list[tuple[str, ...]],
    header: list[str],
) -> tuple[int, int, int]:
    says = partial(_says, name)
    title = header[column] if header else ""
    found = sum(find(row[column]) is not None for row in sample)
    return found, 2 if title == name.lower() else says(title), says(sample[0][column].lower())


def _says(name: str, text: str) -> int:
    """1 if the text speaks of this stream, -1 of another, and 0 of both or neither."""
    ours = re.search(_WORDS_FOR.get(name, re.escape(name.lower())), text)
    others = any(re.search(words, text) for other, words in _WORDS_FOR.items() if other != name)
    return bool(ours) - others


def _complete(
    lines: _Lines,
    columns: dict[str, int],
    found: dict[str, list[str | None]],
    config: Config,
    findings: Findings,
) -> list[int]:
    """The rows whose files all exist."""
    missing = {row: name for name, paths in found.items() for row, path in enumerate(paths) if path is None}
    if missing:
        row = min(missing)
        entry = lines.rows[row][columns[missing[row]]]
        fault = (
            f"{lines.path}, line {lines.numbers[row]}: there is no file '{entry}' for {missing[row]}",
            f"Lines that name a missing file: {some([str(lines.numbers[each]) for each in sorted(missing)])}",
        )
        if len(missing) == len(lines.rows):
            raise PairingError(*fault, "A list's paths are relative to root, or to the list's folder.")
        drop_or_refuse(fault, config, findings)
    return [row for row in range(len(lines.rows)) if row not in missing]


def _listing(
    name: str,
    lines: _Lines,
    column: int,
    paths: list[str],
    rows: list[int],
    config: Config,
    findings: Findings,
) -> Listing:
    listing = of_paths(name, config.streams[name], lines.path, paths)
    leading = time_column.leading_column(lines.rows, lines.header, column)
    if leading is not None:
        cells = time_column.cells_of(lines.rows, leading)
        if fault := _no_time(lines, cells):
            raise ConfigError(fault, "Write it as 12.345")
        times = time_column.as_numbers(cells)[rows] / SECONDS[config.pair.time_unit]
        # Only decimals with no exponent or sign mark a list as one that goes by time.
        plain = not re.search("[-eE]", "".join(cells))
        listing = replace(listing, times=times, leading_times=times if plain else None)
    chosen = time_column.titled_column(lines.titles, lines.columns, column, partial(_says, name))
    if chosen is None and leading is None and not lines.header:
        chosen = time_column.untitled_column(lines.rows, lines.columns, column)
    if chosen is None:
        return listing
    cells = time_column.cells_of(lines.rows, chosen)
    if fault := _no_time(lines, cells):
        if name == "img" or len(lines.columns) == 1:
            findings.warn(f"{fault}, so the list gives no timestamps.\n  Write each as seconds, as in 12.345")
        return listing
    unit = time_unit(lines.titles[chosen]) if lines.titles else None
    return replace(
        listing, times=time_column.as_numbers(cells)[rows] / SECONDS[unit or config.pair.time_unit]
    )


def _no_time(lines: _Lines, cells: list[str]) -> str | None:
    for number, cell in zip(lines.numbers, cells, strict=True):
        if not time_column.is_time(cell):
            return f"{lines.path}, line {number}: {quoted(cell[:40])} is not a time"
    return None
