"""Each sequence's intrinsics and each sample's pose."""

import os

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog import rigid
from framepipe.catalog.catalog import ABSENT
from framepipe.catalog.findings import Findings
from framepipe.catalog.intrinsics import pinhole, read_intrinsics
from framepipe.catalog.listing import Listing, is_frame
from framepipe.catalog.match import SECONDS, constant_offset, frame_numbers, match, needed_times, own_times
from framepipe.catalog.names import distinctive, natural_order
from framepipe.catalog.patterns import expand, not_found, scan, some
from framepipe.catalog.pose_file import PoseFile, read_poses
from framepipe.catalog.rigid import Floats
from framepipe.catalog.sequences import Sequence
from framepipe.config.camera import Intrinsics, Poses
from framepipe.config.layer import absolute
from framepipe.config.pair import Pair
from framepipe.errors import ConfigError, PairingError


def intrinsics_of(sequences: list[Sequence], keys: Intrinsics) -> NDArray[np.float32] | None:
    """`[sequences,3,3]`, or None if the file is optional and no sequence has it."""
    if keys.path is None:
        return np.tile(pinhole(keys.fx, keys.fy, keys.cx, keys.cy), (len(sequences), 1, 1)).astype(np.float32)
    paths = [absolute(keys.path, sequence.root) for sequence in sequences]
    files = {path: _files(path) for path in paths}
    if keys.optional and not any(files.values()):
        return None
    matrices = {}
    for path, found in files.items():
        if not found:
            raise not_found("camera.intrinsics", path, "To go without, set camera.intrinsics: null")
        matrices[path] = read_intrinsics(found[0])
        others = [file for file in found[1:] if (read_intrinsics(file) != matrices[path]).any()]
        if others:
            raise ConfigError(
                f"camera.intrinsics: '{found[0]}' and '{others[0]}' differ",
                "A sequence has one camera matrix. Name one file.",
            )
    return np.array([matrices[path] for path in paths], np.float32)


def poses_of(sequence: Sequence, taken: slice, keys: Poses, pair: Pair, findings: Findings) -> Floats | None:
    """The pose of each sample taken, NaN where it is unknown; or None if the file is optional and absent."""
    path = absolute(keys.path, sequence.root)
    files = _files(path)
    if not files:
        if keys.optional:
            return None
        raise not_found("camera.poses", path, "To go without, set camera.poses: null")
    if not sequence.alone:
        raise ConfigError(
            f"camera.poses: '{path}' can't serve the several clips in '{sequence.root}'",
            "Give each clip a folder with its poses, and list those in root.",
        )
    img, frames = sequence.listings["img"], sequence.rows["img"]
    first = read_poses(files[0])
    if len(files) > 1 or (files != [path] and len(first.poses) == 1 and first.times is None):
        poses = _from_files(img, frames[taken], path, files, keys, pair)
    else:
        poses = _from_lines(img, frames, first, keys, pair)[taken]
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
    return np.asarray(poses @ rigid.AXES[keys.axes])


def _files(path: str) -> list[str]:
    files, folders = expand(path)
    if files or len(folders) != 1:
        return files
    return [
        os.path.join(folders[0], name) for name in natural_order(scan(folders[0])[0]) if not is_frame(name)
    ]


def _from_files(
    img: Listing, frames: NDArray[np.int64], path: str, files: list[str], keys: Poses, pair: Pair
) -> Floats:
    listing = Listing("poses", path, files, distinctive(files), np.zeros(len(files), np.uint8))
    by = "number" if keys.by == "auto" and img.clip_length is not None else keys.by
    rule = pair.model_copy(update={"by": by, "offset": keys.offset, "offset_s": keys.offset_s})
    found = match(img, listing, rule)
    wanted = found.partner[frames]
    if found.rule == "order" and len(files) != len(img):
        raise PairingError(
            f"'{path}' has {len(files):,} poses for {len(img):,} images", "Set camera.poses.by: number"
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
        one = read_poses(files[wanted[row]])
        if len(one.poses) > 1:
            raise one.table.fault(-1, f"found {len(one.poses):,} poses in one frame's file", "Name one file.")
        poses[row] = one.poses[0]
    return poses


def _from_lines(img: Listing, frames: NDArray[np.int64], file: PoseFile, keys: Poses, pair: Pair) -> Floats:
    by, path = keys.by, file.table.path
    # SLAM systems write the frame's number where a trajectory has its time.
    counted = file.times if file.times is not None and (file.times % 1 == 0).all() else None
    if by == "auto" and (file.numbers is not None or keys.offset):
        by = "number"
    elif by == "auto" and counted is not None and len(counted) == img.clip_length:
        by = "order"
    elif by == "auto":
        by = "time" if file.times is not None and own_times(img, pair) is not None else "order"
    if by == "time":
        return _by_time(needed_times(img, pair)[frames], file, keys, pair)
    if by == "name":
        raise ConfigError(f"camera.poses.by is name, but '{path}' is one file", "Use number, time or order.")
    if by == "order":
        if len(file.poses) != len(frames):
            raise PairingError(
                f"'{path}' has {len(file.poses):,} poses, but '{img.where}' has {len(frames):,} samples",
                "To give image n the pose on line n, counting from 0, set camera.poses.by: number",
            )
        return file.poses
    stated = counted if file.numbers is None else file.numbers
    numbers = list(range(len(file.poses))) if stated is None else stated.tolist()
    line_of = {number - keys.offset: line for line, number in enumerate(numbers)}
    if len(line_of) < len(numbers):
        twin = next(line for line, number in enumerate(numbers) if line_of[number - keys.offset] != line)
        raise file.table.fault(twin, f"frame {numbers[twin]:g} has another pose below", "Remove one.")
    ours = frame_numbers(img)
    lines = np.array([line_of.get(ours[frame], ABSENT) for frame in frames.tolist()])
    if (lines == ABSENT).all():
        raise PairingError(
            f"'{path}' has poses {min(numbers):g} to {max(numbers):g}, and no image has such a number",
            "Set camera.poses.offset, or camera.poses.by: order",
        )
    return np.where((lines != ABSENT)[:, None, None], file.poses[lines], np.nan)


def _by_time(at: Floats, file: PoseFile, keys: Poses, pair: Pair) -> Floats:
    if file.times is None:
        raise file.table.fault(0, "camera.poses.by is time, but this has no time", "Use number or order.")
    times = file.times / SECONDS[pair.time_unit] - keys.offset_s
    if np.nanmax(at) < times.min() - pair.tolerance_s or np.nanmin(at) > times.max() + pair.tolerance_s:
        raise PairingError(
            f"The poses in '{file.table.path}' run from {times.min():.3f} to {times.max():.3f} s, but the "
            f"images from {np.nanmin(at):.3f} to {np.nanmax(at):.3f} s",
            "Set camera.poses.offset_s if their clocks differ, or else camera.poses.by: order",
        )
    return rigid.interpolate(times, file.poses, at, keys.max_gap_s)
