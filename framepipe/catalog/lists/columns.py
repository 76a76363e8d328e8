"""A list's columns that name no files: each sample's sequence, and its labels."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framepipe.config.pair import FOLDER, Column, Pair
from framepipe.errors import ConfigError
from framepipe.wording import quoted

Cells = dict[Column, NDArray[np.object_]]
"""By the title or number that the keys give a column, its text for each file."""

# With a leading zero or too many digits, it is a name: as a number it would not be the same.
_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})")
_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]{0,17})(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|[-+]?inf|nan|", re.I)
_LIKE_A_NUMBER = re.compile(r"[-+\u2212(]?[0-9][0-9.,'\s]*[-)]?")


def cells_of(
    path: str, headers: list[list[str]], rows: Sequence[tuple[str, ...]], numbers: Sequence[int], pair: Pair
) -> Cells:
    """The columns that `pair` asks for. `headers` are the lines that may hold the titles, in lower case."""
    cells: Cells = {}
    for column in dict.fromkeys([pair.sequence, *pair.label_columns.values()]):
        if column is None:
            continue
        key = "pair.sequence" if column == pair.sequence else "pair.labels"
        at = column - 1 if isinstance(column, int) else _titled(column, headers, path)
        if at is None:
            if column == FOLDER and column not in pair.label_columns.values():
                continue
            titles = next((", ".join(each) for each in headers if len(each) > 1), None)
            raise ConfigError(
                f"{key}: {path} has no column called {column!r}",
                f"Its titles are: {titles[:300]}" if titles else "It has no header.",
                "A column's number, from 1, serves too, as in sequence: 3 or labels: {focal: 3}",
            )
        for row, number in zip(rows, numbers, strict=True):
            if at >= len(row) or (column == pair.sequence and not row[at]):
                raise ConfigError(
                    f"{path}, line {number}: there is nothing in column {column}, which {key} names",
                    "Fill it in, or start the line with # to leave it out.",
                )
        cells[column] = np.array([row[at] for row in rows], object)
    return cells


def as_labels(name: str, cells: NDArray[np.object_], warn: Callable[[str], None]) -> NDArray[Any]:
    """int64 or float64 if the whole column is such, with NaN for an empty cell; else the text itself."""
    distinct = set(cells.tolist())
    if all(map(_WHOLE.fullmatch, distinct)):
        return np.array(list(map(int, cells)), np.int64)
    if any(distinct) and all(map(_NUMBER.fullmatch, distinct)):
        return np.array([float(cell or "nan") for cell in cells], np.float64)
    odd = sorted(cell for cell in distinct if not (_NUMBER.fullmatch(cell) or cell.isdecimal()))
    if odd and 2 * sum(bool(_LIKE_A_NUMBER.fullmatch(cell)) for cell in distinct) > len(distinct - {""}):
        warn(
            f"The label {name} is delivered as text, since {quoted(odd[0][:40])} is no plain number.\n"
            "  For numbers, write each as in -1234.5, and leave a cell empty where there is none."
        )
    return cells


def _titled(title: str, headers: list[list[str]], path: str) -> int | None:
    for header in headers:
        if header.count(title.lower()) > 1:
            raise ConfigError(f"{path} has two columns called {title!r}", "Give the number of one, from 1.")
        if title.lower() in header:
            return header.index(title.lower())
    return None
