"""Which path each sample gets, and the paths that must not be written."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from glob import glob
from pathlib import Path
from typing import TYPE_CHECKING, Any

from framepipe import storage
from framepipe.batch import Batch
from framepipe.catalog.files.reach import Reach
from framepipe.catalog.video.index import VIDEO_SUFFIXES as READ_AS_VIDEO
from framepipe.config.output import VIDEO_SUFFIXES, split_pattern
from framepipe.config.schema import Config
from framepipe.errors import OutputError

if TYPE_CHECKING:
    from framepipe.loader.pipeline import Pipeline

_FRAME = re.compile(r"(.*)#(\d+)", re.DOTALL)
_Identity = tuple[int, int] | str | None


def split_frame(file: str) -> tuple[str, int | None]:
    """An entry of `Batch.file` as a path and, in a video or stack, a frame number."""
    found = _FRAME.fullmatch(file)
    return (found[1], int(found[2])) if found else (file, None)


def first_files(batch: Batch) -> list[str]:
    """Each sample's file; a window goes by its first frame."""
    return [file if isinstance(file, str) else file[0] for file in batch.file]


def sequences_of(batch: Batch) -> list[str]:
    """A batch that was made by hand may name none."""
    return list(batch.sequence) or [""] * len(batch.file)


def source_video(file: str) -> str | None:
    """The video that an entry of `Batch.file` is a frame of, if any."""
    path, number = split_frame(file)
    is_video = os.path.splitext(path)[1].lower() in READ_AS_VIDEO
    return path if number is not None and is_video and storage.is_file(path) else None


class Pattern:
    """An output's path, with its placeholders."""

    def __init__(self, path: str) -> None:
        self._text = path
        self._cwd = os.getcwd()
        self.folder = split_pattern(path)[0]
        """Nothing is written outside the folder."""
        self._inside = os.path.join(self.folder, "")

    def path(self, file: str, index: int, sequence: str) -> str:
        source, number = split_frame(file)
        name = os.path.splitext(os.path.basename(source))[0] if number is None else f"{number:06d}"
        path = self._text.format(name=name, index=index, sequence=sequence)
        path = os.path.normpath(os.path.join(self._cwd, path))
        if not path.startswith(self._inside):
            raise OutputError(
                f"'{file}' (sequence '{sequence}') would be written to '{path}', outside '{self.folder}'.",
                "Use {index} in the output's path, or rename the input.",
            )
        return path


class Guard:
    """Refuses a path that is taken, by another sample or by an input, or that would become an input frame."""

    def __init__(self, source: "Pipeline | None") -> None:
        self._source = source
        self._claims: dict[str, tuple[str, str]] = {}
        self._found: dict[str, _Identity] = {}
        self._folders: set[str] = set()

    def claim(self, path: str, key: str, file: str) -> bool:
        """Reserve `path` for one sample of one output. Returns whether something is there already."""
        if taken := self._claims.get(os.path.normcase(path)):
            raise OutputError(
                f"'{path}' would be written twice: for {taken[0]} of '{taken[1]}' and {key} of '{file}'.",
                "Put {name} in the output's path, and {sequence} or {index} where names repeat."
                if taken[0] == key
                else "Give each output a path of its own.",
            )
        self._claims[os.path.normcase(path)] = key, file
        self._check_folder(path, key)
        identity = _identity(path)
        if identity and (identity in self._inputs or identity == _identity(split_frame(file)[0])):
            raise OutputError(
                f"Output {key} would replace '{path}', which is an input.", "Write to another folder or name."
            )
        if not _is_clip(path) and self._reach and (glob := self._reach.glob_of(path)):
            raise OutputError(
                f"Output {key} would be written to '{path}', where the input '{glob}' would find it.",
                "Write to another folder, or under a name that the input does not match.",
            )
        if identity is None:
            return os.path.lexists(path)
        if os.path.isdir(path):
            raise OutputError(f"Output {key} would replace the folder '{path}'.", "Write to another name.")
        self._found[path] = identity
        return True

    def confirm(self, path: str) -> None:
        """Refuse a path that someone else has written since it was claimed."""
        if _identity(path) != self._found.get(path):
            raise OutputError(
                f"Another process has written '{path}' meanwhile.",
                "Give each rank a path of its own, or use `framepipe run`, which joins the ranks' work.",
            )

    def within_reach(self, paths: list[str]) -> list[str]:
        """Those of these clips, and of the new folders above these paths, that the inputs would find."""
        if (reach := self._reach) is None:
            return []
        folders = {
            str(each) for folder in set(map(os.path.dirname, paths)) for each in Path(folder, "_").parents
        }
        return [
            *(
                path
                for path in paths
                if _is_clip(path) and (reach.glob_of(path) or reach.would_be_root(path))
            ),
            *(folder for folder in folders if not os.path.isdir(folder) and reach.would_be_root(folder)),
        ]

    @cached_property
    def _reach(self) -> Reach | None:
        return None if self._source is None else Reach(self._source.config)

    @cached_property
    def _named(self) -> set[_Identity]:
        """The files and folders that the pipeline's keys name."""
        if self._source is None:
            return set()
        config = self._source.config
        return {each for own in config.sets.values() or [config] for each in self._named_by(own)}

    @staticmethod
    def _named_by(config: Config) -> set[_Identity]:
        roots = [found for root in config.roots for found in ([root] if os.path.isdir(root) else glob(root))]
        paths = [stream.path for stream in config.streams.values()]
        paths += _strings(
            [config.camera.model_dump(), config.pair.list, [each.audio for each in config.output.values()]]
        )
        return {_identity(os.path.join(root, path)) for root in roots for path in _strings(paths)} - {None}

    @cached_property
    def _inputs(self) -> set[_Identity]:
        sources = self._source.catalog.sources.values() if self._source else ()
        return self._named | {_identity(path) for source in sources for path in source.paths}

    def _check_folder(self, path: str, key: str) -> None:
        folder = os.path.dirname(path)
        if folder not in self._folders and not path.lower().endswith((".ply", *VIDEO_SUFFIXES)):
            if _identity(folder) in self._named:
                raise OutputError(
                    f"Output {key} would go into '{folder}', which is an input: it would be read as frames.",
                    "Write to another folder.",
                )
            self._folders.add(folder)


def _is_clip(path: str) -> bool:
    return path.lower().endswith(VIDEO_SUFFIXES)


def _identity(path: str) -> _Identity:
    """What is the same for every spelling of a file and every link to it; None if it is absent."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    # Some network drives number no file.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(os.path.realpath(path))


def _strings(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list | tuple):
            yield from _strings(value.values() if isinstance(value, dict) else value)
