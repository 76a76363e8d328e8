"""The poses in one text file. Its form is told from its header, or else from the lengths of its rows."""

import os
import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from framepipe.catalog.cameras.pose_columns import MATRIX, PINHOLE, POSITION, QUATERNION, pose_roles
from framepipe.catalog.cameras.rigid import Floats, from_quaternions
from framepipe.catalog.files.listing import is_frame
from framepipe.catalog.text.header import Header, headers, is_doubtful, time_unit
from framepipe.catalog.text.table import Table, read_table

_FORMS = (
    "A pose is a line of 'x y z qx qy qz qw' or of a flat 3x4 or 4x4 matrix, each after an optional time; "
    "or a 4x4 matrix on four lines, below an optional line of a Redwood log."
)
_NAME_THEM = (
    "Name the columns x y z qx qy qz qw, in the order that they have, and any time or frame. "
    "Angles are not read: convert them to a quaternion."
)
_FLAT = {7: POSITION + QUATERNION, 12: MATRIX, 16: MATRIX}


@dataclass(frozen=True)
class PoseFile:
    table: Table
    poses: Floats
    """`[n,4,4]` as written, good or not."""
    times: Floats | None = None
    numbers: Floats | None = None
    """The frame that each pose says it belongs to."""
    files: list[str] | None = None
    """Or the image's file."""
    time_unit: str | None = None
    """As the header states it."""
    trajectory: bool = True
    """Whether its times lead a bare pose or are called times, and are not one column among others."""
    pinholes: Floats | None = None
    """`[n,4]`: each frame's fx, fy, cx and cy."""
    warning: str | None = None

    @cached_property
    def lines_by_end(self) -> dict[int, dict[tuple[str, ...], int]]:
        """By a number of parts, the most first: the last line whose file's path ends in each such end."""
        names = list(map(path_parts, self.files or ()))
        lengths = range(max(map(len, names), default=0), 0, -1)
        return {length: {name[-length:]: line for line, name in enumerate(names)} for length in lengths}


def path_parts(path: str) -> tuple[str, ...]:
    """Its folders and its stem."""
    return tuple(os.path.splitext(path)[0].replace("\\", "/").split("/"))


def read_poses(path: str) -> PoseFile:
    table = read_table(path)
    width = table.width()
    found = list(headers(table, pose_roles)) if width >= 7 else []
    understood = [each for each in found if each.has(*_FLAT[7]) or each.has(*MATRIX)]
    if understood:
        # Where the titles may lie over the columns in two ways, the wrong one gives no rotations.
        ways = {tuple(each.roles): each for each in understood[::-1] if each.line == understood[0].line}
        read = [
            _by_header(table, each) for each in ([understood[0]] if understood[0].exact else ways.values())
        ]
        file = max(read[::-1], key=lambda each: np.isfinite(each.poses).sum())
    else:
        file = _by_position(table, found)
    ends = range(width) if understood else (0, -1)
    names = (table.names(column) for column in ends)
    return replace(file, files=next((each for each in names if each and is_frame(each[0])), None))


def by_position(table: Table) -> PoseFile:
    """The poses, whatever stands above them."""
    widths = [len(row) for row in table.plain()]
    if widths in ([4] * 3, [4, 4, 4, 3, 3, 3], [4, 4, 4, 4, 3, 3, 3]):
        # One frame's pose, with its intrinsics perhaps below.
        return PoseFile(table, _matrices(np.array(table.rows[: widths.count(4)]).reshape(1, -1)))
    usual = Counter(widths).most_common(1)[0][0]
    if usual == 4:
        block = [3, 4, 4, 4, 4] if widths[0] == 3 else [4] * 4
        _demand(table, block)
        rows = [row for row in table.rows if len(row) == 4]
        return PoseFile(table, np.array(rows).reshape(-1, 4, 4))
    _demand(table, [usual])
    values = np.array(table.rows)
    if usual not in _FLAT and usual - 1 not in _FLAT:
        raise table.fault(0, f"found {usual} numbers, which is no known form of pose", _FORMS)
    times = None if usual in _FLAT else _finite(table, values[:, 0])
    values = values if times is None else values[:, 1:]
    return PoseFile(table, from_quaternions(values) if usual < 12 else _matrices(values), times)


def _by_position(table: Table, found: list[Header]) -> PoseFile:
    """As `by_position`, unless a header that is only partly understood says otherwise."""
    if any(each.has("qx", "qy", "qz") and "qw" not in each.roles and each.exact for each in found):
        raise table.fault(0, "there is no number for qw", _FORMS)
    count = len(table.plain()[0])
    timed = count - 1 in _FLAT
    expected = ["time"] * timed + list(_FLAT.get(count - timed, ()))
    header = next((each for each in found if is_doubtful(each, table)), None)
    if header is None:
        if found and count in (7, 8) and _says_w_first(found[-1].text):
            raise found[-1].refusal(table, _NAME_THEM)
        return by_position(table)
    cells = table.mixed.get(0, ["0"] * count)
    roles = [
        role for role, cell in zip(header.roles, cells, strict=True) if cell and cell[-1] in "0123456789."
    ]
    stated = [(role, due) for role, due in zip(roles, expected, strict=False) if role]
    # A bare x, or a w with its own name, may be the quaternion's.
    if any(role != due and f"q{role}" != due and (role, due) != ("frame", "time") for role, due in stated):
        raise header.refusal(table, _NAME_THEM)
    file = by_position(table)
    unit = time_unit(header.titles[0]) if timed else None
    sure = sum(due != "time" for _, due in stated) == len(expected) - timed
    return replace(file, time_unit=unit, warning=None if sure else header.warning(table, " ".join(expected)))


def _says_w_first(text: str) -> bool:
    letters = re.sub(r"[\W_q]", "", text.lower())
    return ("wxyz" in letters or "scalarfirst" in letters) and not re.search(
        "(?<!w)xyzw(?!xyz)|toxyzw", letters
    )


def _demand(table: Table, block: list[int]) -> None:
    """The rows' lengths must be those of `block`, over and over."""
    for n, row in enumerate(table.rows):
        if len(row) != block[n % len(block)]:
            raise table.fault(n, f"found {len(row)} numbers in place of {block[n % len(block)]}", _FORMS)
    if len(table.rows) % len(block):
        raise table.fault(-1, "the file ends in the middle of a matrix", _FORMS)


def _by_header(table: Table, header: Header) -> PoseFile:
    """Columns in any order, under a header that names them."""

    def columns(*roles: str) -> Floats:
        return np.array([table.column(header.roles.index(role)) for role in roles]).T

    parts = _FLAT[7] if header.has(*_FLAT[7]) else MATRIX
    poses = from_quaternions(columns(*parts)) if len(parts) == 7 else _matrices(columns(*parts))
    numbered = "frame" in header.roles and not table.names(header.roles.index("frame"))
    file = PoseFile(
        table,
        poses,
        numbers=_finite(table, columns("frame")[:, 0]) if numbered else None,
        pinholes=columns(*PINHOLE) if header.has(*PINHOLE) else None,
    )
    # One more column, in front of the pose, is its time whatever it is called.
    first = next(n for n, cell in enumerate(table.mixed.get(0, ["0"])) if cell)
    leads = (
        len(table.rows[0]) - 1 in _FLAT and header.roles[first] in (None, "time") and not table.names(first)
    )
    if "time" not in header.roles and not leads:
        return file
    column = header.roles.index("time") if "time" in header.roles else first
    title, times = header.titles[column], _finite(table, table.column(column))
    fractions = [n for n, each in enumerate(header.titles) if n != column and time_unit(each) == "ns"]
    if fractions and time_unit(title) == "s":
        times = times + _finite(table, table.column(fractions[0])) / 1e9
    trajectory = leads or bool(re.search("time|stamp", title.lower()))
    return replace(file, times=times, time_unit=time_unit(title), trajectory=trajectory)


def _finite(table: Table, keys: Floats) -> Floats:
    if not np.isfinite(keys).all():
        raise table.fault(
            int(np.isfinite(keys).argmin()), "its time or frame is not finite", "Remove the line."
        )
    return keys


def _matrices(flat: Floats) -> Floats:
    poses = np.tile(np.eye(4).ravel(), (len(flat), 1))
    poses[:, : flat.shape[1]] = flat
    return poses.reshape(-1, 4, 4)
