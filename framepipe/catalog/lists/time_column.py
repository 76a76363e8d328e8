"""The column of a list that holds its files' times."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.text.header import words_of
from framepipe.catalog.text.table import ungrouped

_TIME = re.compile(r"-?[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]{1,2})?")
_UNIX_TIME = re.compile(r"1[0-9]{9}([.,][0-9]+)?")
_TITLE = re.compile(r"time|timestamps?|times|stamp|ts?")
_OTHER_TIME = re.compile(r"exposure|shutter|integration|duration|processing|elapsed|day|zone|run|lap")


def is_time(cell: str) -> bool:
    return bool(_TIME.fullmatch(cell))


def cells_of(rows: Sequence[Sequence[str]], column: int) -> list[str]:
    cells = [row[column] if column < len(row) else "" for row in rows]
    return [ungrouped(cell) if "," in cell else cell for cell in cells]


def as_numbers(cells: list[str]) -> NDArray[np.float64]:
    return np.array([float(cell.replace(",", ".")) for cell in cells])


def leading_column(rows: Sequence[Sequence[str]], header: list[str], column: int) -> int | None:
    """The column before the files, if it holds times and not merely row numbers."""
    if column == 0:
        return None
    titled = column <= len(header) and "time" in header[column - 1]
    # Whole numbers are times only if they are as long as Unix time.
    timelike = sum(
        is_time(cell) and (titled or len(cell) > 9 or not cell.lstrip("-").isdecimal())
        for cell in cells_of(rows, column - 1)
    )
    return column - 1 if 2 * timelike >= len(rows) else None


def titles_among(above: list[list[str]]) -> list[str]:
    """Of lines with a cell for each column, nearest first, one that names a time, with any units below it."""
    for n, titles in enumerate(above):
        if any(map(_is_title, titles)):
            return list(map(" ".join, zip(titles, above[0], strict=False))) if n else titles
    return []


def titled_column(header: list[str], files: list[int], column: int, says: Callable[[str], int]) -> int | None:
    """Of the columns that are called times, the one that names this stream, or else goes with its files."""
    titled = [n for n, title in enumerate(header) if n not in files and _is_title(title)]
    side = -1 if titled and titled[0] < files[0] else 1
    ours = [n for n in titled if says(header[n]) >= 0]
    return min(ours, key=lambda n: (-says(header[n]), n != column + side, n), default=None)


def untitled_column(rows: Sequence[Sequence[str]], files: list[int], column: int) -> int | None:
    """A column of Unix times behind the files, or of times in front of all the streams' files."""
    behind = (column + 1, files[-1] + 1)
    unix = (n for n in behind if n not in files and all(map(_UNIX_TIME.fullmatch, cells_of(rows, n))))
    found = next(unix, None)
    return leading_column(rows, [], files[0]) if found is None else found


def _is_title(title: str) -> bool:
    words = words_of(title)
    called = any(map(_TITLE.fullmatch, words)) or words in (["sec"], ["secs"], ["seconds"])
    return called and not any(map(_OTHER_TIME.fullmatch, words))
