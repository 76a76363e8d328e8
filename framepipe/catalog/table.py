"""Rows of numbers in a text file, as programs, people and spreadsheets write them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from framepipe.config.text import read_text
from framepipe.errors import ConfigError

MAX_BYTES = 1_000_000_000

# A spreadsheet's #N/A or #REF! is a bad cell, and must not hide its row as a comment.
_COMMENT = re.compile(r"^[\s\"]*(#(?!N/A|[A-Z/0]+[!?][,;\t])|%\s|%$|//\s|sep=.\"?$).*|\s(#\s|#$).*")
_TRAILING_NOTE = re.compile(r"\s(#|%|//).*")
_AROUND_NUMBERS = str.maketrans({**dict.fromkeys("[](){}\"'=:", " "), "\u2212": "-", "\u2013": "-"})
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+([eE][-+]?[0-9]+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?")
# How Microsoft's C library prints what is not finite.
_NOT_FINITE = re.compile(r"[-+]?1\.#[A-Z]+[0-9]*|[-+]?nan\((ind|snan)\)", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """A file's lines of numbers."""

    path: str
    header: list[str]
    """The words of the last line of text or comment above the numbers, in lower case."""
    lines: list[int]
    rows: list[list[float]]

    def fault(self, row: int, fault: str, *advice: str) -> ConfigError:
        return ConfigError(f"{self.path}, line {self.lines[row]}: {fault}", *advice)


def content_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line that holds something, with its number and without its comment."""
    for number, line in enumerate(text.split("\n"), 1):
        if "#" in line or "%" in line or "// " in line or "sep=" in line:
            line = _COMMENT.sub("", line)
        if line.strip(' \t\xa0,;|"'):
            yield number, line.strip()


def read_table(path: str) -> Table:
    """Numbers parted by spaces, tabs, commas or semicolons, below any titles and header."""
    return parse_table(read_text(path, MAX_BYTES), path)


def parse_table(text: str, path: str) -> Table:
    table = Table(path, [], [], [])
    points, doubtful, commas = False, None, None
    for number, line in content_lines(text):
        try:
            row = list(map(float, line.split()))  # Most files, at several times the speed.
            points |= "." in line
        except ValueError:
            fields, with_commas = _fields(line)
            values = [_number(field) for field in fields]
            row = [value for value in values if value is not None]
            if _is_text(values) and not table.rows:
                table.header[:] = [field.lower() for field in fields]
                continue
            # A label, as in `K = ...`, may lead the first row.
            labelled = not table.rows and re.match(r"[A-Za-z_.]\w*\s*[=:(]", line)
            if len(row) < len(values) and not (labelled and None not in values[-len(row) :]):
                raise ConfigError(
                    f"{path}, line {number}: {fields[values.index(None)][:40]!r} is not a number",
                    "Mend the line, or start it with # to leave it out.",
                ) from None
            points |= "." in line
            for field in with_commas:
                doubtful = doubtful or (number, field)
                commas = commas or not _THOUSANDS.fullmatch(field)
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
    if not table.header:
        above = text.split("\n", table.lines[0])[: table.lines[0] - 1]
        table.header[:] = re.findall(r"\w+", next((each for each in above[::-1] if each.strip()), "").lower())
    return table


def _fields(line: str) -> tuple[list[str], list[str]]:
    """A line's fields, and those among them that had a decimal comma."""
    line = _NOT_FINITE.sub("nan", _TRAILING_NOTE.sub("", line)).translate(_AROUND_NUMBERS)
    fields = [field.strip(",") for field in re.split(r"[\s;|]+", line) if field.strip(",")]
    with_commas = [field for field in fields if "," in field]
    if len(fields) > 1 and with_commas and all(map(_DECIMAL_COMMA.fullmatch, with_commas)):
        return [field.replace(",", ".") for field in fields], with_commas
    if len(fields) > 1 and any(map(_GROUPED.fullmatch, with_commas)):
        return fields, []  # 1,200.5 is refused, and not read as two numbers.
    return [part for field in fields for part in field.split(",") if part], []


def _number(field: str) -> float | None:
    try:
        return float(field)
    except ValueError:
        return None


def _is_text(values: list[float | None]) -> bool:
    """Whether a line is a title or a header, and not a row of numbers with a slip in it."""
    words = values.count(None)
    return words > 0 and (2 * words > len(values) or (values[0] is None and len(values) < 3))
