"""The runs of like files under a folder, and what each seems to hold."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice
from typing import Literal

import torch

from framepipe import storage
from framepipe.catalog import hdf5
from framepipe.catalog.depth_notes import Note, note_of
from framepipe.catalog.files.listing import is_frame, media_of
from framepipe.catalog.files.names import natural_order, shared_length
from framepipe.catalog.files.patterns import scan
from framepipe.catalog.recording.cache import load_recording
from framepipe.catalog.source import Media
from framepipe.catalog.stacks import READ_ERRORS, STACK_SUFFIXES, stack_length
from framepipe.catalog.video.cache import load_index
from framepipe.catalog.video.file import open_video
from framepipe.config.stream import Stream
from framepipe.convert.finish import Finisher
from framepipe.convert.unpack import unpack
from framepipe.errors import Error
from framepipe.extras import MissingExtraError
from framepipe.storage.paths import is_archive, is_url, join, last_archive
from framepipe.survey.stored import Stored, read_stored

Role = Literal["img", "depth", "other"]
UNREADABLE = "cannot be read"

_WORDS: dict[Role, str] = {
    "other": "flow|mask|conf(idence)?|seg(mentation)?|semantic|label|normal|albedo|ir|infra(red)?|vis",
    "depth": "depth(map)?|disp(arity)?",
    "img": "rgb|colou?r|im(g|age)|frame|src|input",
}
_CAMERAS = re.compile("pose|trinsic|traj|calib", re.IGNORECASE)
_ANY_FRAME = re.compile("frame|ima?ge?", re.IGNORECASE)
_DIGITS = re.compile(r"\d+")
_MAX_LEVELS, _MAX_FOLDERS, _MAX_ALIKE, _MAX_SERIES = 4, 200, 3, 40
_MAX_PATTERNS = 8  # in one folder; more than that, and the names are free text
_FILES_TRIED = 3
_WIDEST_POSE = 17  # LLFF's, with its bounds


@dataclass(frozen=True)
class Series:
    folder: str
    pattern: str
    """Of its files in that folder; empty if they are all of them."""
    track: str | int | None
    """For an array, its key."""
    frames: int
    media: Media
    role: Role
    named: bool
    """Whether its name agrees with its role."""
    format: str
    bits: int = 0
    values: tuple[float, float] | None = None
    """For depth, the least and greatest in one frame, apart from 0."""
    note: Note = Note()  # noqa: RUF009
    counts_clips: bool = False
    """Whether `frames` counts files that hold several each."""

    @property
    def track_key(self) -> str:
        """The key of a stream that takes `track`."""
        return "key" if self.media == Media.ARRAY else "track"

    def path(self, root: str) -> str:
        return os.path.relpath(join(self.folder, self.pattern), root).replace(os.sep, "/")


def folders_in(folder: str) -> list[str]:
    """Their names. Archives count where there is nothing else, since they may be the unpacked data's copy."""
    files, folders = scan(folder)
    return natural_order(folders if folders or any(map(is_frame, files)) else list(filter(is_archive, files)))


def _may_enter(folder: str) -> bool:
    return is_url(folder) or bool(last_archive(folder)) or os.access(folder, os.R_OK)


def walk(top: str) -> list[str]:
    """`top` and some of the folders below it, nearest first. Of numbered siblings, only the first few."""
    found = level = [top]
    for _ in range(_MAX_LEVELS):
        alike = defaultdict(list)
        for folder in level:
            for name in folders_in(folder):
                alike[folder, _DIGITS.sub("0", name)].append(join(folder, name))
        level = [each for some in alike.values() for each in some[:_MAX_ALIKE] if _may_enter(each)]
        level = level[: _MAX_FOLDERS - len(found)]
        found = found + level
    return found


def find_series(top: str) -> list[Series]:
    """Each is judged by its name and by decoding one frame."""
    runs = ((folder, pattern, names) for folder in walk(top) for pattern, names in _runs(folder))
    return [
        _judge(top, folder, pattern, names, track)
        for folder, pattern, names in islice(runs, _MAX_SERIES)
        for track in _tracks(join(folder, names[0]))
    ]


def series_of(path: str) -> list[Series]:
    """One for each track of a file."""
    folder, name = os.path.split(path)
    return [_judge(folder, folder, name, [name], track) for track in _tracks(path)]


def _runs(folder: str) -> Iterator[tuple[str, list[str]]]:
    """Files that differ only in their numbers; or, where names are free text, that say the same role."""
    names = natural_order([name for name in scan(folder)[0] if is_frame(name)])
    numbered, worded = defaultdict(list), defaultdict(list)
    for name in names:
        stem, suffix = os.path.splitext(name)
        numbered[_DIGITS.sub("%d", stem.replace("%", "%%")) + suffix.lower()].append(name)
    for pattern, run in list(numbered.items()):
        if len(run) == 1 or len(numbered) > _MAX_PATTERNS:
            worded[tuple(_roles(run[0])), os.path.splitext(pattern)[1]].append(pattern)
    for patterns in worded.values():
        run = natural_order([name for pattern in patterns for name in numbered.pop(pattern)])
        numbered[run[0] if len(run) == 1 else _common_glob(run)] = run
    for pattern, run in sorted(numbered.items(), key=lambda item: -len(item[1])):
        plainer = re.sub("%d(.%d)*", "*", pattern)
        if len(run) == len(names) > 1:
            pattern = ""
        elif sum(fnmatchcase(name, plainer) for name in names) == len(run):
            pattern = plainer
        yield pattern, run


def _common_glob(names: list[str]) -> str:
    head = shared_length(names)
    tail = shared_length([name[head:][::-1] for name in names])
    return f"{names[0][:head]}*{names[0][len(names[0]) - tail :]}"


def _roles(text: str) -> list[Role]:
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return [
        role for role, known in _WORDS.items() if any(re.fullmatch(f"({known})s?", word) for word in words)
    ]


def _tracks(path: str) -> list[str | int | None]:
    """A video's tracks, a recording's topics or an HDF5 file's keys, where a stream must choose."""
    media, tracks = media_of([path])[0], []
    try:
        if media == Media.RECORDING:
            return [*load_recording(path).topics] or [None]
        if media == Media.VIDEO:
            with open_video(path) as container:
                tracks = [each.metadata.get("title", each.index) for each in container.streams.video]
        elif path.lower().endswith(tuple(hdf5.HDF5_SUFFIXES)):
            with storage.open_file(path) as file, hdf5.open_hdf5(file) as opened:
                tracks = [*hdf5.picture_keys(opened)[:_MAX_SERIES]]
    except (Error, *READ_ERRORS):
        return [None]
    return [*tracks] if len(tracks) > 1 else [None]


def _judge(top: str, folder: str, pattern: str, names: list[str], track: str | int | None) -> Series:
    media = Media(media_of(names[:1])[0])
    # The name nearest to the frames decides, except for words that suit any frame: depth/image_1.png.
    parts = [str(track), _ANY_FRAME.sub(" ", names[0]), *os.path.relpath(folder, top).split(os.sep)[::-1]]
    name_says = next((roles[0] for roles in map(_roles, parts) if roles), None)
    for name in names[:_FILES_TRIED]:
        try:
            stored, length = _first_frame(join(folder, name), media, track, name_says)
            break
        except MissingExtraError as error:
            need = " ".join(str(error).rpartition(UNREADABLE)[2].split())
            return Series(folder, pattern, track, len(names), media, "other", False, UNREADABLE + need)
        except Error:
            continue
    else:
        return Series(folder, pattern, track, len(names), media, "other", False, UNREADABLE)
    if media == Media.ARRAY and _is_table(stored, f"{names[0]} {track}"):
        return Series(folder, pattern, track, len(names), media, "other", False, f"{stored.format}, a table")
    values = _as_depth(stored)
    deep = not 0 < stored.bits <= 8 and stored.block.yuv is None
    # A black first frame has equal channels too, so a colour file needs more than that to pass for depth.
    could_be_depth = name_says is None or (name_says == "img" and stored.channels == 1)
    role: Role = "other"
    if values is not None and (name_says == "depth" or (deep and could_be_depth)):
        role = "depth"
    elif name_says in ("img", None) and stored.channels != 2:
        role = "img"
    note = ", which looks colour-mapped or packed" if name_says == "depth" and values is None else ""
    frames = length if len(names) == 1 else len(names)
    noted = note_of(join(folder, name), media, track)
    found = f"{stored}{note}", stored.bits, values, noted, min(length, len(names)) > 1
    return Series(folder, pattern, track, frames, media, role, role == name_says, *found)


def _is_table(stored: Stored, name: str) -> bool:
    """Arrays hold poses and intrinsics too, whose shapes pass for pictures: `[N,4,4]`, `[3,3]`, `[N,17]`."""
    narrowest = min(stored.block.pixels.shape[-2:])
    return narrowest <= 4 or (narrowest <= _WIDEST_POSE and bool(_CAMERAS.search(name)))


def _first_frame(path: str, media: Media, track: str | int | None, role: Role | None) -> tuple[Stored, int]:
    """A file's first frame, and how many it has."""
    key = str(track) if media == Media.ARRAY and track else None
    stream = Stream(path=path, kind="image" if role == "img" else "depth", track=track, key=key)
    if media == Media.RECORDING:
        length = len(load_recording(path).topic(track))
        return read_stored(path, media, stream), length
    if media == Media.VIDEO:
        video = load_index(path, track)
        return read_stored(path, media, stream, video=video), len(video)
    stacked = stack_length(path, stream) if path.lower().endswith(STACK_SUFFIXES) else None
    return read_stored(path, media if stacked is None else Media.STACK, stream), stacked or 1


def _as_depth(stored: Stored) -> tuple[float, float] | None:
    """The span of its values, if a depth stream would take it as it is."""
    stream = Stream(path="", kind="depth", invalid=(0,))
    block, refusals = unpack(stored.block, stream)
    if refusals:
        return None
    depth, valid = Finisher(stream, torch.device("cpu"))(block)
    values = depth[valid]
    return (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
