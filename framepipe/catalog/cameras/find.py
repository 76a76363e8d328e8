"""Each sequence's intrinsics and each sample's pose."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.cameras import rigid
from framepipe.catalog.cameras.calibration.colmap import find_model
from framepipe.catalog.cameras.calibration.find import refuse_model
from framepipe.catalog.cameras.intrinsics_file import STATES_A_LENS, Matrix, pinhole, read_intrinsics
from framepipe.catalog.cameras.pose_file import PoseFile, read_poses
from framepipe.catalog.cameras.pose_lines import from_lines
from framepipe.catalog.cameras.rigid import Floats
from framepipe.catalog.catalog import ABSENT
from framepipe.catalog.files.listing import Listing, is_frame
from framepipe.catalog.files.names import distinctive, natural_order
from framepipe.catalog.files.patterns import expand, not_found, scan
from framepipe.catalog.findings import Findings
from framepipe.catalog.pairing.match import constant_offset, match
from framepipe.catalog.sequences import Sequence
from framepipe.config.camera import Camera, DepthCamera, Poses
from framepipe.config.layer import absolute
from framepipe.config.pair import Pair
from framepipe.errors import ConfigError, PairingError
from framepipe.storage.paths import join
from framepipe.wording import some

_INVERSE = re.compile(r"world[\W_]*(to|2)[\W_]*cam|(?<![a-z])w2c", re.IGNORECASE)


class Readers(NamedTuple):
    intrinsics: Callable[[str, Callable[[str], None], bool], Matrix] = read_intrinsics
    poses: Callable[[str], PoseFile] = read_poses


class Posed(NamedTuple):
    poses: Floats
    """For each sample; NaN where it is unknown."""
    pinholes: Floats | None
    """Each sample's fx, fy, cx and cy, if the file states them."""


def intrinsics_of(
    sequences: list[Sequence], camera: Camera | DepthCamera, findings: Findings, read: Readers
) -> NDArray[np.float32] | None:
    """`[sequences,3,3]`, or None if the file is optional and no sequence has it."""
    keys, of_depth = camera.intrinsics, isinstance(camera, DepthCamera)
    owner = "camera.depth" if of_depth else "camera"
    key = f"{owner}.intrinsics"
    assert keys is not None

    def warn(warning: str) -> None:
        if STATES_A_LENS not in warning:
            findings.warn(warning)
        elif camera.distortion is None:
            advice = f"For exact geometry, give its terms in {owner}.distortion."
            findings.warn(f"{warning}\n  The camera is taken for a pinhole. {advice}")

    if keys.path is None:
        return np.tile(pinhole(keys.fx, keys.fy, keys.cx, keys.cy), (len(sequences), 1, 1)).astype(np.float32)
    paths = [absolute(keys.path, sequence.root) for sequence in sequences]
    files = {path: _files(path) for path in dict.fromkeys(paths)}
    if keys.optional and not any(files.values()):
        return None
    matrices = {}
    for path, found in files.items():
        if not found:
            raise not_found(key, path, f"To go without, set {owner if of_depth else key}: null")
        refuse_model(key, found[0])
        matrices[path] = read.intrinsics(found[0], warn, of_depth)
        others = [
            file
            for file in found[1:]
            if (read.intrinsics(file, lambda warning: None, of_depth) != matrices[path]).any()
        ]
        if others:
            raise ConfigError(
                f"{key}: '{found[0]}' and '{others[0]}' differ",
                "A sequence has one camera matrix. Name one file.",
            )
    return np.array([matrices[path] for path in paths], np.float32)


def poses_of(
    sequence: Sequence, taken: slice, keys: Poses, pair: Pair, findings: Findings, read: Readers
) -> Posed | None:
    """The pose of each sample taken; or None if the file is optional and absent."""
    path = absolute(keys.path, sequence.root)
    files = _files(path)
    if not files:
        if keys.optional:
            return None
        raise not_found("camera.poses", path, "To go without, set camera.poses: null")
    refuse_model("camera.poses", files[0])
    if not sequence.alone:
        raise ConfigError(
            f"camera.poses: '{path}' can't serve the several clips in '{sequence.root}'",
            "Give each clip a folder with its poses, and list those in root.",
        )
    img, frames = sequence.listings["img"], sequence.rows["img"]
    first, pinholes = read.poses(files[0]), None
    _heed_header(first, keys, findings)
    if len(files) > 1 or (files != [path] and len(first.poses) == 1 and first.times is None):
        poses = _from_files(img, frames[taken], path, files, keys, pair, read)
    else:
        poses, lines = from_lines(img, frames, first, keys, pair, findings.warn)
        poses, lines = poses[taken], lines[taken]
        if first.pinholes is not None:
            pinholes = np.where((lines != ABSENT)[:, None], first.pinholes[lines], np.nan)
    known = rigid.are_rigid(poses)
    # A lost pose is written as infinities or zeros. Anything else that is never rigid is another layout.
    written = all(abs(value) < 1e30 for value in first.table.rows[0]) and first.poses[0, :3].any()
    if written and not known.any() and not rigid.are_rigid(first.poses).any():
        raise first.table.fault(
            0,
            "this is no rotation and translation",
            "Write a matrix row by row, and a quaternion of length 1.",
        )
    if not known.all():
        names = some([img.name(frame) for frame in frames[taken][~known][:5].tolist()], int((~known).sum()))
        findings.warn(f"'{path}' has no good pose for {names}. They are flagged in pose_valid.")
    poses[~known] = np.nan
    if keys.direction == "world_to_camera":
        poses[known] = np.linalg.inv(poses[known])
    return Posed(poses @ rigid.AXES[keys.axes], pinholes)


def _heed_header(file: PoseFile, keys: Poses, findings: Findings) -> None:
    if file.warning:
        findings.warn(file.warning)
    if "direction" not in keys.model_fields_set:
        for line, text in file.table.above:
            if said := _INVERSE.search(text):
                findings.warn(
                    f"{file.table.path}, line {line}: it says '{said[0]}', but the poses are read "
                    "as camera_to_world.\n"
                    "  Set camera.poses.direction: world_to_camera, or camera_to_world."
                )
                break


def _files(path: str) -> list[str]:
    files, folders = expand(path)
    if files or len(folders) != 1:
        return files
    if cameras := find_model(folders[0], lambda warning: None):
        return [cameras]
    return [join(folders[0], name) for name in natural_order(scan(folders[0])[0]) if not is_frame(name)]


def _from_files(
    img: Listing,
    frames: NDArray[np.int64],
    path: str,
    files: list[str],
    keys: Poses,
    pair: Pair,
    read: Readers,
) -> Floats:
    listing = Listing("poses", path, files, distinctive(files), np.zeros(len(files), np.uint8))
    by = "number" if keys.by == "auto" and img.clip_length is not None else keys.by
    rule = pair.model_copy(update={"by": by, "offset": keys.offset, "offset_s": keys.offset_s})
    found = match(img, listing, rule)
    wanted = found.partner[frames]
    if found.rule == "order" and len(files) != len(img):
        raise PairingError(
            f"'{path}' has {len(files):,} poses for {len(img):,} images",
            "To match the numbers in their names instead, remove camera.poses.by: order",
        )
    lacking = (found.partner == ABSENT).sum()
    if lacking and len(files) == len(img) and found.rule != "time":
        offset = constant_offset(img, listing)
        if offset is not None:
            raise PairingError(
                f"The poses in '{path}' are not named as the images are: {listing.names[0]}, {img.name(0)}",
                f"If those belong together, set camera.poses: {{by: number, offset: {offset}}}",
            )
    if lacking == len(img):
        raise PairingError(
            f"No image in '{img.where}' matches a pose by {found.rule}: {some(listing.names)}",
            "Name one file of all the poses, or a folder or glob whose files are named as the images are.",
        )
    poses = rigid.unknown(len(frames))
    for row in np.flatnonzero(wanted != ABSENT).tolist():
        one = read.poses(files[wanted[row]])
        if len(one.poses) > 1:
            raise one.table.fault(-1, f"found {len(one.poses):,} poses in one frame's file", "Name one file.")
        poses[row] = one.poses[0]
    return poses
