"""Rows of numbers in a text file, as programs, people and spreadsheets write them."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from framepipe.config.text import read_text
from framepipe.errors import ConfigError
from framepipe.wording import quoted

MAX_BYTES = 1_000_000_000

_MEND = "Mend the line, or start it with # to leave it out."
# A spreadsheet's #N/A or #REF! is a bad cell, and must not hide its row as a comment.
_COMMENT = re.compile(r"^[\s\"]*(#(?!N/A|[A-Z/0]+[!?][,;\t])|%\s|%$|//\s|sep=.\"?$).*|\s(#\s|#$).*")
_TRAILING_NOTE = re.compile(r"\s(#|%|//).*")
_AROUND_NUMBERS = str.maketrans({**dict.fromkeys("[](){}\"'=:", " "), "\u2212": "-", "\u2013": "-"})
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+([eE][-+]?[0-9]+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?")
# A spreadsheet's cell whose thousands are grouped. Its decimal mark tells the two marks apart.
_GROUPED_CELL = re.compile(
    r"(?<![^;\t\"])([-\u2212]?[1-9][0-9]{0,2}(?:(?:,[0-9]{3})+(?=\.)|(?:[. \xa0\u202f'][0-9]{3})+(?=,)))"
    r"([.,][0-9]+)(?![^;\t\"])"
)
# How Microsoft's C library prints what is not finite.
_NOT_FINITE = re.compile(r"[-+]?1\.#[A-Z]+[0-9]*|[-+]?nan\((ind|snan)\)", re.IGNORECASE)
# A spreadsheet's way to write a negative number, and other people's to write a positive one.
_IN_BRACKETS = re.compile(
    r"(?<![^\s,;|\"])\((?=[0.,]{0,40}[1-9])[0-9]{0,40}[.,]?[0-9]{1,40}([eE][-+]?[0-9]+)?\)"
)
_POINT = re.compile(r"[0-9]\.(?![A-Za-z]{2})|\.[0-9]")
_BLANK = re.compile(r"^[,;|]|[,;|\t][ \"]*([,;|\t]|$)")
_LABEL = re.compile(r"[A-Za-z_.]\w*\s*[=:(]")
_NAME = re.compile(r"(?!null$|none$|n/a$)(.*\.[a-z]\w{1,3}|[^\W\d]{2}.*|.*[^\W\d][/\\].*)", re.IGNORECASE)
_MOST_ABOVE, _LONGEST_ABOVE = 30, 2000
_FEWEST_NUMBERS = 4


@dataclass(frozen=True)
class Table:
    """A file's lines of numbers. Read them by position with `plain`, or under a header with `column`."""

    path: str
    lines: list[int] = field(default_factory=list)
    rows: list[list[float]] = field(default_factory=list)
    """Each line's numbers alone."""
    above: list[tuple[int, str]] = field(default_factory=list)
    """The lines of text or comment above the numbers, with their line numbers, nearest first."""
    mixed: dict[int, list[str]] = field(default_factory=dict)
    """All the cells of each row that has text or blanks among them."""

    def fault(self, row: int, fault: str, *advice: str) -> ConfigError:
        return ConfigError(f"{self.path}, line {self.lines[row]}: {fault}", *advice)

    def width(self, row: int = 0) -> int:
        return len(self.mixed.get(row, self.rows[row]))

    def plain(self) -> list[list[float]]:
        """The rows, provided that any text is a column of names before or after the numbers."""
        named = {end for end in (0, -1) if self.names(end)}
        for row, cells in self.mixed.items():
            for cell in cells[0 in named : len(cells) - (-1 in named)]:
                if cell and _number(cell) is None:
                    raise self._no_number(row, cell)
        return self.rows

    def names(self, column: int) -> list[str] | None:
        """A column's cells, if each is a word or a file's name."""
        if len(self.mixed) < len(self.rows):
            return None
        cells = [each[column] for each in self.mixed.values()]
        return cells if all(_NAME.fullmatch(cell) and _number(cell) is None for cell in cells) else None

    def column(self, column: int) -> NDArray[np.float64]:
        """The numbers in one column, where text and blanks count as columns too."""
        values, width = np.empty(len(self.rows)), self.width()
        for row, numbers in enumerate(self.rows):
            cells = self.mixed.get(row)
            # Rows may differ in how many blanks they end with.
            if len(cells or numbers) != width and not (
                column < len(cells or numbers) and len(numbers) == len(self.rows[0])
            ):
                raise self.fault(row, f"found {len(cells or numbers)} columns in place of {width}", _MEND)
            if (value := _number(cells[column]) if cells else numbers[column]) is None:
                raise self._no_number(row, self.mixed[row][column])
            values[row] = value
        return values

    def _no_number(self, row: int, cell: str) -> ConfigError:
        return self.fault(row, f"{quoted(cell[:40])} is not a number", _MEND)


def content_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line that holds something, with its number and without its comment."""
    for number, line in enumerate(text.split("\n"), 1):
        if "#" in line or "%" in line or "// " in line or "sep=" in line:
            line = _COMMENT.sub("", line)
        if line.strip(' \t\xa0,;|"'):
            yield number, line.strip()


def ungrouped(text: str) -> str:
    """With each cell such as `1.200,5` as `1200,5`."""
    return _GROUPED_CELL.sub(lambda found: re.sub(r"[^-\u22120-9]", "", found[1]) + found[2], text)


def read_table(path: str) -> Table:
    """Numbers parted by spaces, tabs, commas or semicolons, below any titles and header."""
    return parse_table(read_text(path, MAX_BYTES), path)


def parse_table(text: str, path: str) -> Table:
    table = Table(path)
    points, doubtful, commas = False, None, None
    for number, line in content_lines(text):
        try:
            row = list(map(float, line.split()))  # Most files, at several times the speed.
            points |= "." in line
        except ValueError:
            line = ungrouped(line) if "\t" in line or ";" in line or '"' in line else line
            fields, with_commas = _fields(line)
            values = [_number(field) for field in fields]
            row = [value for value in values if value is not None]
            if _is_text(values) and not table.rows:
                continue
            if "(" in line and (bracketed := _IN_BRACKETS.search(_TRAILING_NOTE.sub("", line))):
                raise ConfigError(
                    f"{path}, line {number}: {bracketed[0]} may be a spreadsheet's negative number",
                    "Write it without brackets, and with a minus sign if it is negative.",
                ) from None
            if not row and fields:
                fault = f"{path}, line {number}: {quoted(fields[0][:40])} is not a number"
                raise ConfigError(fault, _MEND) from None
            # A label, as in `K = ...`, may lead the first row.
            labelled = not table.rows and _LABEL.match(line) and None not in values[-len(row) :]
            if row and not labelled and (cells := _cells(line, fields, len(row))):
                table.mixed[len(table.rows)] = cells
                row = [value for value in map(_number, cells) if value is not None]
            points |= bool(_POINT.search(line))
            for each in with_commas:
                doubtful = doubtful or (number, each)
                commas = commas or not _THOUSANDS.fullmatch(each)
        if row:
            table.lines.append(number)
            table.rows.append(row)
    if doubtful and (points or not commas):
        raise ConfigError(
            f"{path}, line {doubtful[0]}: the comma in {doubtful[1]!r} may be a decimal mark or a separator",
            "Write decimals with a point, and no commas inside numbers.",
        )
    if not table.rows:
        raise ConfigError(f"{path}, line 1: the file holds no rows of numbers", "Is it the right file?")
    above = text.split("\n", table.lines[0])[: table.lines[0]]
    # The first row's own label, or the note behind it, may name its numbers too.
    own = above.pop()
    if note := _TRAILING_NOTE.search(own):
        table.above.append((table.lines[0], note[0][:_LONGEST_ABOVE]))
    elif _LABEL.match(own.strip()):
        table.above.append((table.lines[0], re.split("[=:]", own)[0][:_LONGEST_ABOVE]))
    titles = [(n, line[:_LONGEST_ABOVE]) for n, line in enumerate(above, 1) if re.search(r"\w", line)]
    table.above[:0] = titles[: -_MOST_ABOVE - 1 : -1]
    return table


def _cells(line: str, fields: list[str], numbers: int) -> list[str] | None:
    """A line's cells if any is text or blank. Between separators, text may hold spaces."""
    if numbers == len(fields) and not _BLANK.search(line):
        return None
    separator = next((each for each in "\t;|," if each in line), None)
    if separator and len(line) < csv.field_size_limit():
        split = next(csv.reader([_TRAILING_NOTE.sub("", line)], delimiter=separator, skipinitialspace=True))
        cells = [cell.strip() for cell in split]
        # Where commas part the cells, a quoted 1,200 is as likely over a thousand, and stays text.
        cells = [
            cell if separator == "," and _THOUSANDS.fullmatch(cell) else _as_number(cell) for cell in cells
        ]
        found = sum(_number(cell) is not None for cell in cells)
        if found == numbers or (numbers < len(fields) and _FEWEST_NUMBERS <= found < numbers):
            return cells if found < len(cells) else None
    return fields if numbers < len(fields) else None


def _as_number(cell: str) -> str:
    """The cell as `float` takes it, if it is a number."""
    tidy = _NOT_FINITE.sub("nan", cell).translate(_AROUND_NUMBERS).replace(",", ".").strip()
    return cell if tidy and _number(tidy) is None else tidy


def _fields(line: str) -> tuple[list[str], list[str]]:
    """A line's fields, and those among them that had a decimal comma."""
    line = _NOT_FINITE.sub("nan", _TRAILING_NOTE.sub("", line)).translate(_AROUND_NUMBERS)
    fields = [each.strip(",") for each in re.split(r"[\s;|]+", line) if each.strip(",")]
    with_commas = [each for each in fields if "," in each]
    if len(fields) > 1 and with_commas and all(map(_DECIMAL_COMMA.fullmatch, with_commas)):
        return [each.replace(",", ".") for each in fields], with_commas
    # 1,200.5 is refused, and not read as two numbers.
    parts = ([each] if len(fields) > 1 and _GROUPED.fullmatch(each) else each.split(",") for each in fields)
    return [part for each in parts for part in each if part], []


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None


def _is_text(values: list[float | None]) -> bool:
    """Whether a line is a title or a header, and not a row of numbers with a slip in it."""
    words = values.count(None)
    return words > 0 and (2 * words > len(values) or (values[0] is None and len(values) < 3))
