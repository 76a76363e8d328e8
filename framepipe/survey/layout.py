"""Which preset, or which two series of files, a folder holds."""

import os
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from fnmatch import fnmatchcase
from itertools import product, zip_longest

from framepipe import storage
from framepipe.catalog.files.listing import is_frame, is_unread_picture, unread_warning
from framepipe.catalog.files.names import natural_order
from framepipe.catalog.files.patterns import expand, not_found, scan
from framepipe.errors import ConfigError
from framepipe.storage.paths import is_archive, join, normal, separator, shared_folder
from framepipe.survey.series import UNREADABLE, Series, find_series, folders_in, series_of, walk
from framepipe.wording import some

# A preset brings a depth unit with it, so its paths alone are too little: any rgb/ beside a depth/
# would pass for TUM. All of these must be there.
MARKS = {
    "tum": ("rgb/%10d.%06d.png", "depth/%10d.%06d.png", "{groundtruth,rgb,depth}.txt"),
    "scannet": ("color/%d.jpg", "depth/%d.png", "{pose,intrinsic}"),
    "redwood": ("{image,color}/00000.jpg", "depth/00000.png"),
    "7scenes": ("frame-%06d.color.{png,jpg}", "frame-%06d.depth.png"),
    "replica": ("results/frame%06d.jpg", "results/depth%06d.png"),
    "kitti": ("image_02/data", "proj_depth/groundtruth/image_02"),
    "nyu": ("rgb_%05d.jpg", "sync_depth_%05d.png"),
    "tartanair": ("image_lcam_front", "depth_lcam_front"),
    "stray": ("rgb.mp4", "depth/%06d.png", "{camera_matrix,odometry}.csv"),
    "iw3": ("rgb", "depth", "iw3_export.yml"),
    "hypersim": ("images/scene_cam_*_final_preview", "images/scene_cam_*_geometry_hdf5"),
    "nerfstudio": ("transforms{,_train}.json",),
    "colmap": ("images", "sparse/**/cameras.{bin,txt}"),
}
TRACK_MARKS = {
    "azure_kinect": ("*.mkv", "COLOR", "DEPTH"),
    "realsense": ("*.{bag,db3}", "/device_0/*/Color_0/image/data*", "/device_0/*/Depth_0/image/data*"),
}


@dataclass(frozen=True)
class Layout:
    roots: list[str]
    """A folder for each sequence."""
    glob: str | None
    """A pattern that names just those folders, where there are several."""
    preset: str | None = None
    img: Series | None = None
    depth: Series | None = None
    unused: list[Series] = field(default_factory=list)


def recognise(top: str) -> Layout:
    """The layout of the data in or below an absolute path."""
    if storage.is_file(top):
        return _of_one_file(top)
    if not storage.is_folder(top):
        raise not_found("init", top)
    for folder, (preset, marks) in product(walk(top), MARKS.items()):
        if _holds(folder, marks):
            return Layout(*_sequences(top, folder, marks), preset)
    found = find_series(top)
    imgs, depths = ([each for each in found if each.role == role] for role in ("img", "depth"))
    if not imgs:
        others = some([f"{each.path(top)} ({each.format})" for each in found])
        for folder in walk(top):
            if unread := natural_order(list(filter(is_unread_picture, scan(folder)[0]))):
                raise ConfigError(f"No colour frames were found: {unread_warning(folder, unread)}")
        raise ConfigError(
            f"No colour frames were found in or below '{top}'.",
            f"It holds: {others}" if found else "It holds no pictures, arrays or videos.",
            "Name the folder that holds both colour and depth.",
            "If one file holds both, write the YAML by hand, and give each stream its channel or region.",
        )
    img, depth = max(product(imgs, [*depths] if depths else [None]), key=_likelihood)
    if depth and (device := _preset_of_tracks(img, depth)):
        return Layout(*_sequences(top, img.folder, TRACK_MARKS[device][:1]), device)
    root = shared_folder(img.folder, depth.folder if depth else top)
    marks = tuple(each.path(root) for each in (img, depth) if each)
    unused = [each for each in found if each not in (img, depth) and not each.path(root).startswith("../")]
    return Layout(*_sequences(top, root, marks), None, img, depth, unused)


def _of_one_file(path: str) -> Layout:
    """A clip, and the depth that another of its tracks may hold."""
    if not is_frame(path):
        raise ConfigError(
            f"'{path}' is no folder, clip or frame.", "Give init the folder that holds the data."
        )
    found = series_of(path)
    readable = [each for each in found if not each.format.startswith(UNREADABLE)]
    if not readable and found[0].format != UNREADABLE:
        raise ConfigError(f"'{path}' {found[0].format}")
    if not readable:
        raise ConfigError(f"'{path}' {UNREADABLE}.", "To learn why, give it to `framepipe check --img`")
    # It was asked for by name, so it is the image whatever it looks like.
    imgs = [each for each in readable if each.role == "img"] or readable[:1]
    depths = [each for each in readable if each.role == "depth" and each not in imgs]
    img, depth = max(product(imgs, [*depths] if depths else [None]), key=_likelihood)
    if depth and (preset := _preset_of_tracks(img, depth)):
        return Layout([path], None, preset)
    unused = [each for each in found if each not in (img, depth)]
    return Layout([os.path.dirname(path)], None, None, img, depth, unused)


def _preset_of_tracks(img: Series, depth: Series) -> str | None:
    for preset, (_, *tracks) in TRACK_MARKS.items():
        if all(map(fnmatchcase, (str(img.track), str(depth.track)), tracks)):
            return preset
    return None


def _likelihood(pair: tuple[Series, Series | None]) -> tuple[float, ...]:
    """Side by side, called by their roles and equally long; then long, PNG first, and named alike."""
    img, depth = pair
    other = depth or img
    ours, theirs = (each.folder.split(separator(each.folder)) for each in (img, other))
    # 1 for rgb/a and depth/a, as for a/rgb and a/depth; 2 for a/rgb and b/depth.
    apart = sum(a != b for a, b in zip_longest(ours, theirs))
    one, two = (f"{each.pattern}{each.track or ''}" for each in (img, other))
    alike = SequenceMatcher(None, one, two).ratio()
    agreement = (apart <= 1, img.named + other.named, img.frames == other.frames)
    return (*agreement, min(img.frames, other.frames), -img.media - other.media, -apart, alike)


def _holds(folder: str, marks: tuple[str, ...]) -> bool:
    return all(any(expand(normal(join(folder, mark)))) for mark in marks)


def _sequences(top: str, first: str, marks: tuple[str, ...]) -> tuple[list[str], str | None]:
    """`first` and the other folders at its level that have the same marks."""
    level, glob = [top], top
    for step in [] if first == top else os.path.relpath(first, top).split(os.sep):
        level = [join(folder, name) for folder in level for name in folders_in(folder)]
        glob = join(glob, f"*{os.path.splitext(step)[1]}" if is_archive(step) else "*")
    roots = [folder for folder in level if folder == first or _holds(folder, marks)]
    return roots, glob if len(roots) > 1 and roots == expand(glob)[1] else None
