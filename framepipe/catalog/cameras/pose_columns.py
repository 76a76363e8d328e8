"""What the titles of a table of poses mean."""

import re

from framepipe.catalog.text.header import Roles, time_unit, words_of

POSITION = ("x", "y", "z")
QUATERNION = ("qx", "qy", "qz", "qw")
MATRIX = ("m00", "m01", "m02", "x", "m10", "m11", "m12", "y", "m20", "m21", "m22", "z")
PINHOLE = ("fx", "fy", "cx", "cy")

_GROUPS = {
    "q": re.compile(r"[qro]|quat(ernion)?|rot(ation)?|ori(ent(ation)?)?|att(itude)?"),
    "": re.compile(r"[tp]|pos(ition)?|trans(l|lation)?|loc(ation)?|cent(er|re)"),
}
_PLAIN = re.compile(r"cam(era)?|world|pose|gt|[cm]?m|met(er|re)s?")
_RATE = re.compile(
    r"vel.*|acc.*|twist|angular|linear|std.*|sigma|var.*|cov.*|err.*|bias|distortion|euler|deg|rad"
)
_ANGLE = re.compile(r"roll|pitch|yaw|omega|phi|kappa|heading")
_CELL = re.compile(r"(?:[a-z]+ )*[a-z]* ?([0-4]) ?([0-4])")


def pose_roles(titles: list[str]) -> Roles:
    """Each column's part of a pose, or `time`, `frame`, `fx` and the like."""
    roles = [_role(words_of(title)) for title in titles]
    cells = {
        n: found for n, title in enumerate(titles) if (found := _CELL.fullmatch(" ".join(words_of(title))))
    }
    if len(cells) >= 9:
        first = min(int(digit) for found in cells.values() for digit in found.groups())
        for n, found in cells.items():
            row, column = (int(digit) - first for digit in found.groups())
            roles[n] = MATRIX[4 * row + column] if row < 3 and column < 4 else None
    if roles.count("w") == 1 and "qw" not in roles:
        roles[roles.index("w")] = "qw"
    return roles


def _role(words: list[str]) -> str | None:
    name = "".join(words)
    if name == "frame" or name in PINHOLE:
        return name
    if "time" in name or "stamp" in name:
        return "time"
    if words[:1] in (["t"], ["ts"]) and (len(words) == 1 or time_unit(words[1])):
        return "time"
    if name in ("sec", "secs", "seconds"):
        return "time"
    if any(map(_RATE.fullmatch, words)):
        return None
    if any(map(_ANGLE.fullmatch, words)):
        return "angle"
    if name in ("i", "j", "k", "qi", "qj", "qk"):
        return "q" + "xyz"["ijk".index(name[-1])]
    if re.fullmatch(r"(q|quat|quaternion)0", name):
        return "q0"  # Most often the real part, and sometimes just the first.
    return _part(words)


def _part(words: list[str]) -> str | None:
    """Of `px`, `x_pos`, `q_RS_w` or `pose.orientation.w`."""
    if words and not set(words) & set("xyzw") and words[0][-1] in "xyzw":
        words = [words[0][:-1], words[0][-1], *words[1:]]
    axis = next((word for word in reversed(words) if word in ("x", "y", "z", "w")), None)
    if axis is None:
        return None
    others = [word for word in words if word != axis and not _PLAIN.fullmatch(word)]
    for n, word in enumerate(others):
        for group, names in _GROUPS.items():
            # Past the first, a single letter names a frame of reference.
            if names.fullmatch(word) and (n == 0 or len(word) > 1):
                return group + axis
    return None if others else axis
