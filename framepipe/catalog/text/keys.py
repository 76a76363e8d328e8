"""The keys and values of a camera file, be it JSON, YAML in OpenCV's dialect, or a settings file."""

import re
from typing import NamedTuple

_KEY = re.compile(
    r"""(?<![\w.]) ([A-Za-z][\w.]{0,60}) ["']? [ \t]* [:=]
    (?:
        # A list, perhaps below OpenCV's and ROS's rows and cols. It is only looked at, as it may hold keys.
        (?: [ ]*!!opencv-matrix )?
        (?: (?: [\s{,]{1,99} "?(?:rows|cols|dt|type_id)"?:[ ]?[\w"-]+ ){1,4} [\s,]{1,99} "?data"?: )?
        \s{0,99} (?= ( \[ (?: [^\[\]{}] | \[[^\[\]{}]*\] )* \] ) )
    |
        # Or one word that is not the next key.
        [ \t]* ["']? (?! [\w.]+["']?[ \t]*[:=] ) ( (?: [^\s"'{},;)] | ,(?=[0-9]) )+ )
    )""",
    re.VERBOSE,
)
_PAIR = r"""["']?([A-Za-z][\w.]*)["']?[ \t,;]+["']?([-+.0-9](?:[^\s,;"']|,(?=[0-9]))*)["']?(?:[\s,;]+|$)"""
_LONGEST_PAIRS = 200


class Key(NamedTuple):
    line: int
    name: str
    value: str


def keys_in(text: str) -> list[Key]:
    """Every key that has a word or a list for its value, at any depth. `fx 525` counts as `fx: 525`."""
    lines = [line.partition("#")[0].strip() for line in text.split("\n")]
    text = "\n".join(
        re.sub(_PAIR, r"\1=\2 ", line)
        if len(line) < _LONGEST_PAIRS and re.fullmatch(f"(?:{_PAIR})+", line)
        else line
        for line in lines
    )
    keys, line, at = [], 1, 0
    for found in _KEY.finditer(text):
        line, at = line + text.count("\n", at, found.start()), found.start()
        keys.append(Key(line, found[1], found[2] or found[3]))
    return keys
