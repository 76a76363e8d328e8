"""Which of the names in a model is an image's."""

import re
from collections import defaultdict

from framepipe.catalog.files.listing import is_frame

_REDUCED = re.compile(r"images_[0-9]+")
"""Where these tools keep smaller copies. In any other folder's name, a number tells a camera or a take."""

_Parts = tuple[str, ...]


class ImageNames:
    def __init__(self, names: list[str]) -> None:
        self._exact: dict[_Parts, list[int]] = defaultdict(list)
        self._without_suffix: dict[_Parts, list[int]] = defaultdict(list)
        for entry, parts in enumerate(map(_parts, names)):
            self._exact[parts].append(entry)
            self._without_suffix[_without_suffix(parts)].append(entry)
        self._lengths = sorted(set(map(len, self._exact)), reverse=True)

    def entries(self, path: str) -> list[int]:
        """Those whose name is the end of this path; failing that, but for its suffix, or for `_4` too."""
        parts = _parts(path)
        stem = _without_suffix(parts)
        full_size = tuple("images" if _REDUCED.fullmatch(part) else part for part in stem)
        tries = ((self._exact, parts), (self._without_suffix, stem), (self._without_suffix, full_size))
        found = (names.get(whole[-length:]) for names, whole in tries for length in self._lengths)
        return next(filter(None, found), [])


def _parts(path: str) -> _Parts:
    return tuple(part for part in re.split(r"[/\\]", path) if part not in ("", ".", "..")) or ("",)


def _without_suffix(parts: _Parts) -> _Parts:
    return (*parts[:-1], parts[-1].rpartition(".")[0]) if is_frame(parts[-1]) else parts
