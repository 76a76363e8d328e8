"""What the text above a table says of its columns."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from framepipe.catalog.text.table import Table
from framepipe.errors import ConfigError
from framepipe.wording import quoted

Roles = list[str | None]
"""What each column holds; None where its title says nothing that is known."""
Reader = Callable[[list[str]], Roles]

_UNITS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "us": "[u\xb5\u03bc]s|usecs?|micros|microseconds?",
    "ns": "ns|nsecs?|nanos|nanosecs?|nanoseconds?",
}
_IN_BRACKETS = re.compile(r"(?<=\w) *[\[(]([^\[\](),;\t ]*(?: s\S*)?)[\])]")
_LEAD = re.compile(r"^[\s\"]*[#%/]*\s*")
_NUMBER = re.compile(r"(?<![\w.\[])[0-9][0-9.]*,?(?!\w)")
_SEPARATOR = re.compile(r"[\t;,|]")


@dataclass(frozen=True)
class Header:
    """One way to lay a line's titles over the columns."""

    line: int
    text: str
    titles: list[str]
    roles: Roles
    exact: bool
    """Whether the line has a title for each column, and nothing else."""

    def has(self, *roles: str) -> bool:
        """Whether each of these roles is that of just one column."""
        return all(self.roles.count(role) == 1 for role in roles)

    def refusal(self, table: Table, advice: str) -> ConfigError:
        return ConfigError(f"{self._place(table)} names other columns than were expected", advice)

    def warning(self, table: Table, order: str) -> str:
        return (
            f"{self._place(table)} is not understood, so the columns are taken as {order}.\n"
            "  If that is right, write those names in its place; if not, give each column its own."
        )

    def _place(self, table: Table) -> str:
        return f"{table.path}, line {self.line}: the header {quoted(self.text.strip()[:200])}"


def headers(table: Table, read: Reader) -> Iterator[Header]:
    """Every way in which a line above the table may be its header, the likeliest first."""
    width, cells = table.width(), table.mixed.get(0)
    filled = [column for column in range(width) if not cells or cells[column]]
    for n, (number, text) in enumerate(table.above):
        # Further up there is prose, which must fit exactly to count.
        for titles, exact in _layouts(text, width, len(filled), read, not n or number == table.lines[0]):
            if len(titles) < width:  # A blank column needs no title.
                placed = dict(zip(filled, titles, strict=True))
                titles = [placed.get(column, "") for column in range(width)]
            yield Header(number, text, titles, read(titles), exact)


def _layouts(
    text: str, width: int, filled: int, read: Reader, loosely: bool
) -> Iterator[tuple[list[str], bool]]:
    splits = list(_splits(text))
    # With numbers among its words, a line states values, as in `width 640`.
    worded = [titles for titles in splits if not any(map(_NUMBER.fullmatch, titles))]
    for titles in worded:
        if len(titles) == filled or (
            len(titles) == width and _SEPARATOR.search(text) and titles is splits[0]
        ):
            yield titles, True
    # There may be words around the titles, or no title for a column of row numbers.
    for titles in splits if loosely else ():
        known = [title for title, role in zip(titles, read(titles), strict=True) if role]
        if len(known) == filled and not _NUMBER.search(text):
            yield known, False
        yield (titles + [""] * filled)[:filled], False
        yield ([""] * filled + titles)[-filled:], False


def is_doubtful(header: Header, table: Table) -> bool:
    """Whether a line that was not understood is a header nonetheless, and no title or note."""
    nearest, count = header.line == table.above[0][0], sum(map(bool, header.titles))
    parted = len(_SEPARATOR.findall(header.text)) >= count - 1 and count >= len(table.rows[0]) - 1
    return header.exact and ((nearest and parted) or 2 * sum(map(bool, header.roles)) >= max(count, 4))


def words_of(title: str) -> list[str]:
    """`pose.positionX [m]` as pose, position, x, m."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).lower())


def time_unit(title: str) -> str | None:
    """The unit that a title such as `timestamp [ns]` states."""
    words = words_of(title)
    return next((unit for unit, names in _UNITS.items() for word in words if re.fullmatch(names, word)), None)


def titles_of(text: str) -> str:
    """A header's line without its comment mark, and with each unit joined to its title."""
    return _IN_BRACKETS.sub(lambda found: "_" + re.sub(r"\W", "", found[1]), _LEAD.sub("", text))


def _splits(text: str) -> Iterator[list[str]]:
    text = titles_of(text)
    for part in dict.fromkeys((text, text.rpartition(":")[2])):
        if separator := next((each for each in "\t;|," if each in part), None):
            titles = [title.strip(' "') for title in part.split(separator)]
            yield titles
            yield [title for title in titles if title]
        yield part.split()
        yield re.findall(r"\w+", part)
