"""The poses in one text file. Its form is told from the lengths of its rows."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from framepipe.catalog.rigid import Floats, from_quaternions
from framepipe.catalog.table import Table, read_table

_FORMS = (
    "A pose is a line of 'x y z qx qy qz qw' or of a flat 3x4 or 4x4 matrix, each after an optional time; "
    "or a 4x4 matrix on four lines, below an optional line of a Redwood log."
)
_COLUMNS = (("x", "tx"), ("y", "ty"), ("z", "tz"), ("qx",), ("qy",), ("qz",), ("qw",))


@dataclass(frozen=True)
class PoseFile:
    table: Table
    poses: Floats
    """`[n,4,4]` as written, good or not."""
    times: Floats | None = None
    numbers: Floats | None = None
    """The frame that each pose says it belongs to."""


def read_poses(path: str) -> PoseFile:
    table = read_table(path)
    widths = [len(row) for row in table.rows]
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
    # A header may have a word before the columns' names, or lack one for a column of row numbers.
    from_left = dict(zip(table.header, values.T, strict=False))
    from_right = dict(zip(table.header[::-1], values.T[::-1], strict=False))
    if named := [each for columns in (from_left, from_right) if (each := _by_header(table, columns, values))]:
        return max(named, key=lambda each: np.isfinite(each.poses).sum())
    if {"qx", "qy", "qz"} <= set(table.header) and "qw" not in table.header[: usual + 1]:
        raise table.fault(0, "there is no number for qw", _FORMS)
    if usual not in (7, 8, 12, 13, 16, 17):
        raise table.fault(0, f"found {usual} numbers, which is no known form of pose", _FORMS)
    times = _finite(table, values[:, 0]) if usual in (8, 13, 17) else None
    values = values if times is None else values[:, 1:]
    return PoseFile(table, from_quaternions(values) if usual < 12 else _matrices(values), times)


def _demand(table: Table, block: list[int]) -> None:
    """The rows' lengths must be those of `block`, over and over."""
    for n, row in enumerate(table.rows):
        if len(row) != block[n % len(block)]:
            raise table.fault(n, f"found {len(row)} numbers in place of {block[n % len(block)]}", _FORMS)
    if len(table.rows) % len(block):
        raise table.fault(-1, "the file ends in the middle of a matrix", _FORMS)


def _by_header(table: Table, column: dict[str, Floats], values: Floats) -> PoseFile | None:
    """Columns in any order, under a header that names them."""
    parts = [next((column[name] for name in names if name in column), None) for names in _COLUMNS]
    if any(part is None for part in parts):
        return None
    times = next((column[name] for name in column if "time" in name or "stamp" in name), None)
    if times is None and values.shape[1] == 8 and "frame" not in column:
        times = values[:, 0]
    return PoseFile(
        table,
        from_quaternions(np.array(parts).T),
        None if times is None else _finite(table, times),
        _finite(table, column["frame"]) if "frame" in column else None,
    )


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
