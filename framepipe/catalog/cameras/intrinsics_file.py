"""A camera matrix from a file."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.cameras.pose_columns import PINHOLE
from framepipe.catalog.text.header import Roles, headers, is_doubtful, words_of
from framepipe.catalog.text.keys import Key, keys_in
from framepipe.catalog.text.table import Table, parse_table
from framepipe.config.text import read_text
from framepipe.errors import ConfigError
from framepipe.wording import quoted, some

MAX_BYTES = 1_000_000
STATES_A_LENS = "states a lens distortion"
_MOST_COMPARED = 8

Matrix = NDArray[np.float64]

_FOCAL, _CENTRE = "f|fl|focal|focallength|alpha", "c|p|pp|principal|principalpoint|cent(er|re)"
_ROLES = {
    "fx": re.compile(f"({_FOCAL})[xu]"),
    "fy": re.compile(f"({_FOCAL})[yv]"),
    "cx": re.compile(f"({_CENTRE})[xu]|[xu]0"),
    "cy": re.compile(f"({_CENTRE})[yv]|[yv]0"),
    "skew": re.compile("skew"),
    "f": re.compile("f|focal|focallength"),
    "size": re.compile("(image)?(width|height)|w|h"),
    "lens": re.compile(
        "k[1-6]|p[12]|d[0-4]|(radial|tangential|lens)?dist(ortion)?(coef+(icient)?s?)?|coeffs"
    ),
}
_MATRIX_KEY = re.compile(r"(cam(era)?)?(k|matrix|intrinsics?(matrix)?)|mtx")
_HARMLESS = re.compile(
    r"name|id|.*model|.*type|fps|.*(scale|units?)|.*(time|date|version|serial|error).*|rows|cols|dt|data"
)
# ORB-SLAM numbers its cameras, and the first is the left or the colour one.
_IMG_NAMES, _DEPTH_NAMES = ("", "camera", "camera1", "rgb", "color", "colour"), ("depth", "d", "ir")
_FORMS = "Write a 3x3 matrix, as the three lines 'fx 0 cx', '0 fy cy' and '0 0 1'."
_NAME_THEM = "Name the columns fx, fy, cx and cy, in the order that they have."


def pinhole(fx: Any, fy: Any, cx: Any, cy: Any) -> Matrix:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], np.float64)


def read_intrinsics(
    path: str, warn: Callable[[str], None] = lambda warning: None, of_depth: bool = False
) -> Matrix:
    """A 3x3 matrix, alone, under a key, or in a 3x4 or 4x4; or `fx fy cx cy`, bare or named."""
    text = read_text(path, MAX_BYTES)
    keys = keys_in(text)
    named, keyed = _named(keys, path, of_depth), _keyed(keys, path, warn)
    if named is not None and keyed is not None and not np.allclose(named, keyed, atol=0.01):
        warn(f"'{path}' has both a matrix and fx, fy, cx and cy, which differ. The four numbers are taken.")
    matrix = keyed if named is None else named
    if matrix is None:
        try:
            matrix = _from_table(parse_table(text, path), warn)
        except ConfigError:
            given = {role: key.line for key in keys if (role := _owner_and_role(key.name)[1]) in PINHOLE}
            if not given or not (missing := [role for role in PINHOLE if role not in given]):
                raise
            fault = f"{path}, line {min(given.values())}: {', '.join(missing)} is missing"
            raise ConfigError(fault, "Give fx, fy, cx and cy.") from None
    _tell_unread(keys, text, path, warn)
    return matrix


def _role(title: str) -> str | None:
    name = "".join(word for word in words_of(title) if word not in ("px", "pixel", "pixels")) or title.lower()
    return next((role for role, names in _ROLES.items() if names.fullmatch(name)), None)


def _roles(titles: list[str]) -> Roles:
    return [_role(title) for title in titles]


@lru_cache(1024)
def _owner_and_role(key: str) -> tuple[str, str | None]:
    """In `Camera.fx` or `fx_rgb`, the other part says whose number it is."""
    words = words_of(key)
    splits: list[tuple[list[str], list[str]]] = [
        ([], words),
        (words[:-1], words[-1:]),
        (words[1:], words[:1]),
    ]
    for owner, name in splits:
        if (role := _role("_".join(name))) in (*PINHOLE, "skew"):
            return "_".join(owner), role
    return "", None


def _named(keys: list[Key], path: str, of_depth: bool) -> Matrix | None:
    """From `fx: 525` and its like."""
    cameras: dict[str, list[tuple[int, str, str]]] = {}
    for line, key, value in keys:
        whose, role = _owner_and_role(key)
        if role:
            cameras.setdefault(whose, []).append((line, role, value))
    whole = [owner for owner, found in cameras.items() if {role for _, role, _ in found} >= set(PINHOLE)]
    owner = next((each for each in (_DEPTH_NAMES if of_depth else _IMG_NAMES) if each in whole), None)
    if not whole:
        return None
    if owner is None and len(whole) > 1:
        fault = f"{path}, line {cameras[whole[1]][0][0]}: there are several cameras: {some(whole)}"
        raise ConfigError(fault, "Keep one camera in the file.")
    lines: dict[str, int] = {}
    values: dict[str, float] = {}
    for line, role, value in cameras[whole[0] if owner is None else owner]:
        if role in lines:
            fault = f"{path}, line {line}: {role} is already set on line {lines[role]}"
            raise ConfigError(fault, "Keep one camera in the file.")
        try:
            sure = not re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", value)  # That may be over a thousand.
            lines[role], values[role] = line, float(value.replace(",", ".") if sure else value)
        except ValueError:
            raise ConfigError(f"{path}, line {line}: {role} is {quoted(value[:40])}, not a number") from None
    matrix = pinhole(*(values[role] for role in PINHOLE))
    matrix[0, 1] = values.get("skew", 0)
    return _checked(matrix, Table(path, [min(lines.values())]))


def _keyed(keys: list[Key], path: str, warn: Callable[[str], None]) -> Matrix | None:
    """From a list under a key such as `K` or `camera_matrix`."""
    lists = [
        each for each in keys if each.value[0] == "[" and _MATRIX_KEY.fullmatch("".join(words_of(each.name)))
    ]
    matrices = []
    for line, key, value in lists[:_MOST_COMPARED]:
        table = parse_table("\n" * (line - 1) + value, path)
        values = [number for row in table.plain() for number in row]
        matrix = by_position(Table(path, table.lines[:1], [values]))
        by_column = key == "intrinsic_matrix" and value.count("[") == 1 and matrix[2, :2].any()  # Open3D's
        matrices.append(_checked(matrix.T if by_column else matrix, table))
        if (matrices[-1] != matrices[0]).any():
            warn(f"{path}, line {line}: {key} is another camera. That on line {lists[0].line} is taken.")
            break
    return matrices[0] if matrices else None


def _tell_unread(keys: list[Key], text: str, path: str, warn: Callable[[str], None]) -> None:
    """Warn of a lens's distortion, and of the keys of a JSON camera that mean nothing here."""
    lens, unknown = [], []
    for _, key, value in keys:
        role, name = _role(key.rpartition(".")[2]), "".join(words_of(key))
        if role == "lens" or key == "D":
            lens += [key] if re.search("[1-9]", re.sub(r"[eE][-+]?[0-9]+", "", value)) else []
        elif name.endswith(("model", "type")) and re.search("fisheye|kannala|equi", value.lower()):
            lens.append(key)
        elif not (role or _MATRIX_KEY.fullmatch(name) or _HARMLESS.fullmatch(name)):
            unknown.append(key)
    if lens:
        warn(_distorted(path, lens))
    if unknown and text.lstrip()[0] == "{":
        warn(f"'{path}' has keys that are not read: {some(list(dict.fromkeys(unknown)))}")


def _distorted(path: str, names: list[str]) -> str:
    return f"'{path}' {STATES_A_LENS}, which is not read: {some(list(dict.fromkeys(names)))}"


def _from_table(table: Table, warn: Callable[[str], None]) -> Matrix:
    if [len(row) for row in table.rows] == [1] * 4 and not table.mixed:
        table = Table(table.path, table.lines[:1], [[row[0] for row in table.rows]], table.above)
    # Rows that differ are a matrix, whose header can only number its columns.
    one_row = all(row == table.rows[0] for row in table.rows)
    found = list(headers(table, _roles)) if one_row else []
    # Nothing would show that titles lie over the wrong numbers, so only a row's name or number may lack one.
    titled = len(table.rows[0]) - (table.rows[0][0] in (0, 1))
    fitting = (each for each in found if each.exact or sum(map(bool, each.roles)) >= titled)
    if header := next((each for each in fitting if each.has(*PINHOLE) or each.has("f", "cx", "cy")), None):
        value = {role: table.column(n)[0] for n, role in enumerate(header.roles) if role}
        matrix = pinhole(*(value.get(role, value.get("f")) for role in PINHOLE))
        matrix[0, 1] = value.get("skew", 0)
        lens = [
            header.titles[n] for n, role in enumerate(header.roles) if role == "lens" and table.column(n)[0]
        ]
        if lens:
            warn(_distorted(table.path, lens))
        return _checked(matrix, table)
    if len(table.plain()[0]) == 4 and (
        header := next((each for each in found if is_doubtful(each, table)), None)
    ):
        stated = zip(header.roles[-4:] if table.names(0) else header.roles, PINHOLE, strict=False)
        if any(role and not due.startswith(role) for role, due in stated):
            raise header.refusal(table, _NAME_THEM)
        warn(header.warning(table, " ".join(PINHOLE)))
    return _checked(by_position(table), table)


def by_position(table: Table) -> Matrix:
    """The matrix, whatever stands above it."""
    widths = [len(row) for row in table.plain()]
    if widths in ([4, 4, 4, 3, 3, 3], [4, 4, 4, 4, 3, 3, 3]):
        return np.array(table.rows[-3:])  # Below the frame's pose.
    values = [value for row in table.rows for value in row]
    if widths in ([4], [1] * 4):
        return pinhole(*values)
    if widths in ([3] * 3, [9], [1] * 9):
        return np.reshape(values, (3, 3))
    if widths in ([4] * 3, [4] * 4, [12], [16]):
        return np.reshape(values, (-1, 4))[:3, :3]
    usual = 4 if widths.count(4) > widths.count(3) else 3
    row = next((n for n, width in enumerate(widths) if width != usual or n >= usual), len(widths) - 1)
    raise table.fault(row, f"found {widths[row]} numbers in row {row + 1} of {len(widths)}", _FORMS)


def _checked(matrix: Matrix, table: Table) -> Matrix:
    (fx, _, _), (below, fy, _), last = matrix.tolist()
    if not (np.abs(matrix) < 1e30).all() or fx <= 0 or fy <= 0:
        raise table.fault(0, f"{matrix.tolist()} should be finite, with fx and fy above 0", _FORMS)
    if below != 0 or last != [0, 0, 1]:
        transposed = (
            "It looks transposed, as MATLAB stores it. " if matrix[:, 2].tolist() == [0, 0, 1] else ""
        )
        raise table.fault(-1, f"{matrix.tolist()} is no camera matrix", transposed + _FORMS)
    return matrix
