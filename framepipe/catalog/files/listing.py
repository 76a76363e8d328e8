"""The files that a stream's path names."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from framepipe import storage
from framepipe.catalog.files.names import decimal_times, distinctive, natural_order, stems_of
from framepipe.catalog.files.patterns import expand, not_found, scan
from framepipe.catalog.fingerprint import Fingerprint
from framepipe.catalog.hdf5 import HDF5_SUFFIXES
from framepipe.catalog.lists.columns import Cells
from framepipe.catalog.recording import RECORDING_SUFFIXES
from framepipe.catalog.source import Media
from framepipe.catalog.stacks import STACK_SUFFIXES, stack_length
from framepipe.catalog.video.index import HIDDEN, LAST_RESORT_SUFFIXES, VIDEO_SUFFIXES, VideoIndex
from framepipe.config.layer import absolute
from framepipe.config.stream import Stream
from framepipe.errors import ConfigError, DecodeError
from framepipe.storage.paths import is_archive, join, separator
from framepipe.wording import some

MEDIA_OF_EXTENSION = {
    "png": Media.PNG,
    **dict.fromkeys(("jpg", "jpeg", "jpe", "jfif"), Media.JPEG),
    **dict.fromkeys(("tif", "tiff", "webp", "bmp", "pgm", "ppm", "pnm"), Media.PICTURE),
    **dict.fromkeys(("exr", "pfm", "npy", "npz", "dpt", "flo"), Media.ARRAY),
    **dict.fromkeys((suffix[1:] for suffix in sorted(VIDEO_SUFFIXES)), Media.VIDEO),
    **dict.fromkeys((suffix[1:] for suffix in sorted(HDF5_SUFFIXES)), Media.ARRAY),
    **dict.fromkeys((suffix[1:] for suffix in sorted(RECORDING_SUFFIXES)), Media.RECORDING),
}
LAST_RESORTS = LAST_RESORT_SUFFIXES | HDF5_SUFFIXES | RECORDING_SUFFIXES
"""Beside other frames these are left out: a preview, a table of poses, the bag that the frames came from."""
_UNREAD_PICTURES = {
    *("heic", "heif", "hif", "avif", "jxl", "jp2", "j2k", "jpf", "jxr", "apng", "tga", "psd", "hdr", "dpx"),
    *("qoi", "dds", "pam", "pbm", "mpo"),
    *("dng", "cr2", "cr3", "nef", "arw", "orf", "raf", "rw2", "pef", "srw"),
}
_UNKNOWN = 255
_MOST_ASKED = 20
_MOST_OPENED = 8


@dataclass(frozen=True, eq=False)
class Listing:
    """One stream's files in one root, in order; or the frames of one opened clip."""

    stream: str
    where: str
    """The folder, pattern or file, for messages."""
    paths: list[str]
    names: list[str]
    """What tells each file from the others: see `distinctive`."""
    media: NDArray[np.uint8]
    times: NDArray[np.float64] | None = None
    """Seconds, where they come from a video or a list and not from the names."""
    clip_length: int | None = None
    video: VideoIndex | None = None
    leading_times: NDArray[np.float64] | None = None
    """Of a list: the plain numbers that stand right before its files, in `pair.time_unit`."""
    stack: Fingerprint | None = None
    """Of a stack or a recording."""
    cells: Cells | None = None
    """Of a list: the columns that give its sequences and labels."""

    def __len__(self) -> int:
        return len(self.paths) if self.clip_length is None else self.clip_length

    @cached_property
    def stems(self) -> list[str]:
        """For a clip, its frames' six-digit numbers."""
        return stems_of(self.names) if self.clip_length is None else [f"{n:06}" for n in range(len(self))]

    @cached_property
    def stem_times(self) -> NDArray[np.float64] | None:
        """The stems as numbers, if they are decimal timestamps."""
        return decimal_times(self.stems)

    @property
    def holds_clips(self) -> bool:
        return bool(self.media[0] >= Media.STACK)

    @property
    def is_topic(self) -> bool:
        """Whether it is the frames of a recording."""
        return self.clip_length is not None and self.media[0] == Media.RECORDING

    @property
    def is_timed(self) -> bool:
        """Whether it goes by times, as a video or TUM's lists do. A column among others is too little."""
        clock = self.video is not None or self.is_topic
        return clock or self.leading_times is not None or self.stem_times is not None

    @cached_property
    def hidden(self) -> int:
        """How many pictures a video holds before its frame 0."""
        if self.video is None or not len(self.video.packet_of):
            return 0
        packets = self.video.packets
        return int(
            ((packets["frame"] == HIDDEN) & (packets["pts"] < packets["pts"][self.video.packet_of[0]])).sum()
        )

    def name(self, frame: int) -> str:
        return self.names[frame] if self.clip_length is None else f"{self.names[0]}#{frame}"

    def take(self, files: Sequence[int]) -> "Listing":
        """Only these files."""
        return replace(
            self,
            paths=[self.paths[file] for file in files],
            names=[self.names[file] for file in files],
            media=self.media[list(files)],
            times=None if self.times is None else self.times[list(files)],
            leading_times=None if self.leading_times is None else self.leading_times[list(files)],
            cells=self.cells and {column: each[list(files)] for column, each in self.cells.items()},
        )


def list_stream(name: str, stream: Stream, root: str, warn: Callable[[str], None]) -> Listing:
    """The frames or clips of a folder, pattern or file, in natural order; or of a list, in its own."""
    if not isinstance(stream.path, str):
        return of_paths(name, stream, f"the list of {name}", _listed(name, stream.path, root))
    path = absolute(stream.path, root)
    files, folders = expand(path)
    if files == [path]:
        return of_paths(name, stream, path, files)
    media = media_of(files, without=LAST_RESORTS)
    if (media != _UNKNOWN).any() or (files and not folders):
        names = distinctive(files)
    elif len(folders) == 1:
        path = folders[0]
        names, folders = scan(path)
        names = natural_order(names)
        lead = join(path, "")
        files, media = [lead + each for each in names], media_of(names, without=LAST_RESORTS)
    elif folders:
        raise ConfigError(
            f"{name}: '{path}' matches {len(folders)} folders: {some(folders)}",
            "Name one. For a sequence from each, put the glob in root, and here the path below it.",
        )
    else:
        optional = name not in ("img", "depth")
        raise not_found(name, path, f"To go without it, set extra.{name}: null" if optional else _RELATIVE)
    if (media == _UNKNOWN).all():
        media = media_of(files)
    elif left := [names[at] for at in np.flatnonzero(media == _UNKNOWN).tolist() if is_frame(names[at])]:
        warn(f"{name}: '{path}' holds other kinds of file too. Left out: {some(left)}\n  {_LIST_THEM}")
    listing = Listing(name, path, files, names, media)
    if (media == _UNKNOWN).all():
        raise _no_frames(name, path, names, folders)
    if (media == _UNKNOWN).any():
        _tell_left_out(listing.take(np.flatnonzero(media == _UNKNOWN).tolist()), warn)
        listing = listing.take(np.flatnonzero(media != _UNKNOWN).tolist())
        listing = replace(listing, names=distinctive(listing.paths))
    return _one_sort(_with_stacks(listing, stream), warn)


_LIST_THEM = "To read these, give a list of files or globs as the path."
_RELATIVE = "An input's path is relative to root, which by default is the YAML file's folder."


def of_paths(name: str, stream: Stream, where: str, paths: list[str]) -> Listing:
    """Exactly these files, which were asked for one by one."""
    if not paths:
        raise ConfigError(f"{name}: the list of files is empty", "Name at least one file.")
    media = media_of(paths)
    if (media == _UNKNOWN).any():
        raise ConfigError(f"{name}: '{paths[int(media.argmax())]}' is no known kind of frame", _known())
    listing = _with_stacks(Listing(name, where, paths, distinctive(paths), media), stream)
    clips = listing.media >= Media.STACK
    if clips.any() and not clips.all():
        raise ConfigError(
            f"{name}: '{paths[clips.argmax()]}' is a clip, but '{paths[clips.argmin()]}' is one frame",
            "List only clips or only frames.",
        )
    return listing


def is_frame(name: str) -> bool:
    """Whether a file's extension is that of a frame or a clip. A GIF among other files is only a preview."""
    _, dot, extension = name.rpartition(".")
    return bool(dot) and extension.lower() in MEDIA_OF_EXTENSION and extension.lower() != "gif"


def is_unread_picture(name: str) -> bool:
    """Whether a file's extension is that of a picture, but of a kind that no decoder reads."""
    return os.path.splitext(name)[1][1:].lower() in _UNREAD_PICTURES and not is_frame(name)


def unread_warning(where: str, names: list[str]) -> str:
    kinds = ", ".join(dict.fromkeys(os.path.splitext(name)[1][1:].upper() for name in names))
    return (
        f"'{where}' holds pictures of a kind that is not read ({kinds}). Left out: {some(names)}\n"
        "  To use them, convert them to PNG or JPEG."
    )


def media_of(names: Sequence[str], without: Collection[str] = ()) -> NDArray[np.uint8]:
    """Each file's `Media`, going by its extension."""
    # The longest extension and its dot are five characters, and few names differ in those.
    ends = [name[-5:] for name in names]
    media = {f".{each}": kind.value for each, kind in MEDIA_OF_EXTENSION.items() if f".{each}" not in without}
    known = {end: media.get(end[end.rfind(".") :].lower(), _UNKNOWN) for end in set(ends)}
    return np.fromiter(map(known.__getitem__, ends), np.uint8, len(ends))


class Existing:
    """Which files exist, learnt a folder at a time."""

    def __init__(self) -> None:
        self._folders: dict[str, set[str]] = {}

    def __contains__(self, path: str) -> bool:
        folder, slash, name = path.rpartition(separator(path))
        if folder not in self._folders:
            self._folders[folder] = set(scan(folder + slash)[0] if storage.is_folder(folder + slash) else ())
        names = self._folders[folder]
        # The file system may ignore case, or the name may be one that `scan` leaves out.
        return name in names or storage.is_file(path)


def _listed(name: str, entries: Sequence[str], root: str) -> list[str]:
    existing, paths = Existing(), []
    for entry in entries:
        path = absolute(entry, root)
        files, folders = ([path], []) if path in existing else expand(path)
        if folders and not files:
            raise ConfigError(
                f"{name}: '{path}' in its list of files is a folder",
                "For a sequence from each folder, list them in root.",
            )
        if not files:
            raise not_found(name, path, _RELATIVE)
        paths += files
    return paths


def _tell_left_out(others: Listing, warn: Callable[[str], None]) -> None:
    """Of the files that are no frames, name those that may have been meant as such."""
    if unread := list(filter(is_unread_picture, others.names)):
        warn(f"{others.stream}: {unread_warning(others.where, unread)}")
    # A series of notes or poses is not asked about, since each question is a call to the file system.
    kinds = Counter(os.path.splitext(path)[1] for path in others.paths)
    rare = [path for path in others.paths if kinds[os.path.splitext(path)[1]] <= _MOST_ASKED][:_MOST_ASKED]
    if odd := [f"'{path}'" for path in rare if storage.kind_of(path) not in ("file", "folder")]:
        warn(f"{others.stream}: left out as a pipe, a device, or a looping or broken link: {some(odd)}")


def _with_stacks(listing: Listing, stream: Stream) -> Listing:
    """Tell stacks from single arrays. All are taken to be as the first is, and no other is opened."""
    arrays = np.flatnonzero(listing.media == Media.ARRAY).tolist()
    files = [file for file in arrays if listing.paths[file][-5:].lower().endswith(STACK_SUFFIXES)]
    media = listing.media.copy()
    for file in files[:_MOST_OPENED]:
        try:
            media[files] = Media.ARRAY if stack_length(listing.paths[file], stream) is None else Media.STACK
            break
        except DecodeError:
            if len(listing) == 1:
                raise
            # One damaged file among many is reported, or skipped, when its turn comes.
    return replace(listing, media=media)


def _one_sort(listing: Listing, warn: Callable[[str], None]) -> Listing:
    """Frames or clips, whichever a folder has more of: a preview lies beside frames, a cover beside clips."""
    clips = listing.media >= Media.STACK
    if clips.all() or not clips.any():
        return listing
    keep = clips if 2 * clips.sum() >= len(clips) else ~clips
    left = listing.take(np.flatnonzero(~keep).tolist()).names
    warn(f"{listing.stream}: '{listing.where}' holds both clips and frames. Left out: {some(left)}")
    return listing.take(np.flatnonzero(keep).tolist())


def _no_frames(name: str, path: str, files: list[str], folders: list[str]) -> ConfigError:
    if not files and not folders:
        return ConfigError(f"{name}: the folder '{path}' is empty: it holds no frames", "Check the path.")
    advice = []
    if files:
        kinds = Counter(os.path.splitext(file)[1].lower() or "no extension" for file in files)
        advice += [f"Its files: {some([f'{n:,} {kind}' for kind, n in kinds.most_common()])}", _known()]
    if any(file.endswith(".zstd") for file in files):
        advice.append("A ROS 2 bag that is compressed as a whole has no random access. Unpack it: zstd -d")
    if folders := [*folders, *filter(is_archive, files)]:
        advice += [f"Its folders: {some(natural_order(folders))}", "Name one, or put a glob in root."]
    return ConfigError(f"{name}: '{path}' holds no frames", *advice)


def _known() -> str:
    return f"These are read: {' '.join(f'.{each}' for each in MEDIA_OF_EXTENSION)}"
