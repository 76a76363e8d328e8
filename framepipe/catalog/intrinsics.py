"""A camera matrix from a file."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.table import Table, parse_table
from framepipe.config.text import read_text
from framepipe.errors import ConfigError

MAX_BYTES = 1_000_000

_NAMES = ("fx", "fy", "cx", "cy")
_NAMED = re.compile(
    r"""(?<![\w.])(fx|fy|cx|cy|fl_x|fl_y|ppx|ppy)["']?[ \t]*[:=][ \t]*["']?([^\s"'}]+)""", re.I
)
_ALIASES = {"fl_x": "fx", "fl_y": "fy", "ppx": "cx", "ppy": "cy"}
_OPEN3D = re.compile(r'"intrinsic_matrix"\s*:\s*\[([^\[\]]*)\]')
_FORMS = "Write a 3x3 matrix, as the three lines 'fx 0 cx', '0 fy cy' and '0 0 1'."


def pinhole(fx: Any, fy: Any, cx: Any, cy: Any) -> NDArray[np.float64]:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], np.float64)


def read_intrinsics(path: str) -> NDArray[np.float64]:
    """A 3x3 matrix, alone or in a 3x4 or 4x4; `fx fy cx cy`, bare or named; or Open3D's JSON."""
    text = read_text(path, MAX_BYTES)
    if found := _OPEN3D.search(text):
        table = parse_table("\n" * text.count("\n", 0, found.start(1)) + found[1], path)
        return _checked(_matrix(table).T, table)  # It is stored column by column.
    if named := _named(text, path):
        return _checked(pinhole(*(row[0] for row in named.rows)), named)
    table = parse_table(text, path)
    return _checked(_matrix(table), table)


def _named(text: str, path: str) -> Table | None:
    """Lines such as `fx: 525`, in YAML, JSON or a settings file, as a row for each of the four."""
    found: dict[str, tuple[int, float]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        for name, value in _NAMED.findall(line.partition("#")[0]):
            name = _ALIASES.get(name.lower(), name.lower())
            if name in found:
                raise ConfigError(
                    f"{path}, line {number}: {name} is already set on line {found[name][0]}",
                    "Keep one camera in the file.",
                )
            try:
                found[name] = number, float(value.rstrip(",;"))
            except ValueError:
                raise ConfigError(f"{path}, line {number}: {name} is {value!r}, not a number") from None
    if missing := found and [name for name in _NAMES if name not in found]:
        first = min(line for line, _ in found.values())
        raise ConfigError(f"{path}, line {first}: {', '.join(missing)} is missing", "Give fx, fy, cx and cy.")
    lines, values = [found[name][0] for name in _NAMES if found], [found[name][1] for name in _NAMES if found]
    return Table(path, [], lines, [[value] for value in values]) if found else None


def _matrix(table: Table) -> NDArray[np.float64]:
    widths = [len(row) for row in table.rows]
    if widths in ([4, 4, 4, 3, 3, 3], [4, 4, 4, 4, 3, 3, 3]):
        return np.array(table.rows[-3:])  # Below the frame's pose.
    values = [value for row in table.rows for value in row]
    if len(widths) == 1 and len(table.header) == widths[0] and set(_NAMES) <= set(table.header):
        return pinhole(*(values[table.header.index(name)] for name in _NAMES))
    if widths in ([4], [1] * 4):
        return pinhole(*values)
    if widths in ([3] * 3, [9], [1] * 9):
        return np.reshape(values, (3, 3))
    if widths in ([4] * 3, [4] * 4, [12], [16]):
        return np.reshape(values, (-1, 4))[:3, :3]
    usual = 4 if widths.count(4) > widths.count(3) else 3
    row = next((n for n, width in enumerate(widths) if width != usual or n >= usual), len(widths) - 1)
    raise table.fault(row, f"found {widths[row]} numbers in row {row + 1} of {len(widths)}", _FORMS)


def _checked(matrix: NDArray[np.float64], table: Table) -> NDArray[np.float64]:
    (fx, _, _), (below, fy, _), last = matrix.tolist()
    if not (np.abs(matrix) < 1e30).all() or fx <= 0 or fy <= 0:
        raise table.fault(0, f"{matrix.tolist()} should be finite, with fx and fy above 0", _FORMS)
    if below != 0 or last != [0, 0, 1]:
        transposed = (
            "It looks transposed, as MATLAB stores it. " if matrix[:, 2].tolist() == [0, 0, 1] else ""
        )
        raise table.fault(-1, f"{matrix.tolist()} is no camera matrix", transposed + _FORMS)
    return matrix
