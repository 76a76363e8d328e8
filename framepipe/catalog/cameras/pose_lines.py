"""Which line of one file of poses belongs to which image."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.cameras import rigid
from framepipe.catalog.cameras.pose_file import PoseFile, path_parts
from framepipe.catalog.cameras.rigid import Floats
from framepipe.catalog.catalog import ABSENT
from framepipe.catalog.files.listing import Listing
from framepipe.catalog.pairing.match import SECONDS, frame_numbers, needed_times, own_times
from framepipe.config.camera import Poses
from framepipe.config.pair import Pair, Rule
from framepipe.errors import ConfigError, PairingError

Numbers = NDArray[np.int64]


def from_lines(
    img: Listing, frames: Numbers, file: PoseFile, keys: Poses, pair: Pair, warn: Callable[[str], None]
) -> tuple[Floats, Numbers]:
    """Each frame's pose, and the nearest row of the file; NaN and `ABSENT` where it has none."""
    hidden = img.hidden if pair.count_hidden and not keys.offset else 0
    by = _first_that_applies(img, frames, file, keys, pair, hidden) if keys.by == "auto" else keys.by
    for key, offset, rule in (("offset", keys.offset, "number"), ("offset_s", keys.offset_s, "time")):
        if offset and by != rule:
            warn(
                f"camera.poses.{key} is not applied, since the poses in '{file.table.path}' go by {by}.\n"
                f"  Remove it, or set camera.poses.by: {rule}"
            )
    if by == "time":
        return _by_time(img, frames, file, keys, pair)
    if by == "name":
        lines = _by_name(img, frames, file)
    elif by == "order":
        lines = _by_order(img, frames, file, hidden)
    else:
        lines = _by_number(img, frames, file, keys.offset or hidden)
    return np.where((lines != ABSENT)[:, None, None], file.poses[lines], np.nan), lines


def _first_that_applies(
    img: Listing, frames: Numbers, file: PoseFile, keys: Poses, pair: Pair, hidden: int
) -> Rule:
    if file.files is not None and img.clip_length is None and not keys.offset:
        return "name"
    if file.numbers is not None or keys.offset:
        return "number"
    counted, times = _counted(file), own_times(img, pair)
    if (
        file.times is None
        or times is None
        or (counted is not None and len(counted) - hidden == img.clip_length)
    ):
        return "order"
    # A time that is one column among others may be on any clock, so a pose for each sample goes by order.
    one_each = len(file.poses) == len(frames) and (np.diff(times[frames]) > 0).all()
    return "order" if one_each and not (file.trajectory and img.is_timed) else "time"


def _counted(file: PoseFile) -> Floats | None:
    """SLAM systems write the frame's number where a trajectory has its time."""
    return file.times if file.times is not None and (file.times % 1 == 0).all() else None


def _by_order(img: Listing, frames: Numbers, file: PoseFile, hidden: int) -> Numbers:
    if len(file.poses) == len(frames):
        return np.arange(len(frames))
    if hidden and len(file.poses) == len(img) + hidden:
        return frames + hidden
    fault = (
        f"'{file.table.path}' has {len(file.poses):,} poses, but '{img.where}' has {len(frames):,} samples"
    )
    if img.hidden and len(file.poses) == len(img) + img.hidden:
        raise PairingError(
            fault,
            f"It holds {img.hidden:,} more at its start, which it hides. "
            "If those have poses too, set pair.count_hidden: true",
        )
    raise PairingError(fault, *_number_advice(img, frames, file))


def _numbers(file: PoseFile) -> list[float]:
    stated = _counted(file) if file.numbers is None else file.numbers
    return list(range(len(file.poses))) if stated is None else stated.tolist()


def _number_advice(img: Listing, frames: Numbers, file: PoseFile) -> list[str]:
    """The ways in which the numbers may correspond, each with the first pair that it makes."""
    number, stated = frame_numbers(img)[frames[0]], _numbers(file)
    if number is None:
        return ["Give each image one line, or start each line with its image's file name."]
    advice, lines = [], file.table.lines[:: len(file.table.lines) // len(stated)]
    for offset in dict.fromkeys((0, -1, int(stated[0] - number))):
        if number + offset in stated:
            shift = f" and camera.poses.offset: {offset}" if offset else ""
            advice.append(
                f"If {img.name(frames[0])} has the pose on line {lines[stated.index(number + offset)]}, "
                f"and both count on alike, set camera.poses.by: number{shift}"
            )
    return advice


def _by_number(img: Listing, frames: Numbers, file: PoseFile, offset: int) -> Numbers:
    numbers = _numbers(file)
    line_of = {number - offset: line for line, number in enumerate(numbers)}
    if len(line_of) < len(numbers):
        twin = next(line for line, number in enumerate(numbers) if line_of[number - offset] != line)
        raise file.table.fault(twin, f"frame {numbers[twin]:g} has another pose below", "Remove one.")
    ours = frame_numbers(img)
    lines = np.array([line_of.get(ours[frame], ABSENT) for frame in frames.tolist()])
    if (lines == ABSENT).all():
        raise PairingError(
            f"'{file.table.path}' has poses {min(numbers):g} to {max(numbers):g}, "
            "and no image has such a number",
            *_number_advice(img, frames, file),
        )
    return lines


def _by_name(img: Listing, frames: Numbers, file: PoseFile) -> Numbers:
    """By as much of each path as the file gives, or failing that by its stem."""
    if file.files is None or img.clip_length is not None:
        raise ConfigError(
            f"camera.poses.by is name, but '{file.table.path}' names no image's file",
            "Use number, time or order.",
        )
    ours = [path_parts(img.paths[frame]) for frame in frames.tolist()]
    for length, line_of in file.lines_by_end.items():
        lines = np.array([line_of.get(name[-length:], ABSENT) for name in ours])
        if (lines == ABSENT).all():
            continue
        if len(line_of) < len(file.files):
            twin = min(set(range(len(file.files))).difference(line_of.values()))
            raise file.table.fault(twin, f"{file.files[twin]} has another pose below", "Remove one.")
        if len({name[-length:] for name in ours}) < len(set(ours)):
            break
        return lines
    raise PairingError(
        f"The names in '{file.table.path}' do not tell the images' poses: "
        f"{file.files[0]}, {img.name(frames[0])}",
        "Give each pose its image's path, with any folder that tells it from the others.",
    )


def _by_time(
    img: Listing, frames: Numbers, file: PoseFile, keys: Poses, pair: Pair
) -> tuple[Floats, Numbers]:
    at = needed_times(img, pair)[frames]
    if file.times is None:
        raise file.table.fault(0, "camera.poses.by is time, but this has no time", "Use number or order.")
    # The images' names may be in the header's unit too, with no time_unit to say so.
    clocks = [file.times / SECONDS[unit] - keys.offset_s for unit in (file.time_unit, pair.time_unit) if unit]
    start, end = np.nanmin(at), np.nanmax(at)
    for times in clocks:
        if end >= times.min() - pair.tolerance_s and start <= times.max() + pair.tolerance_s:
            poses = rigid.interpolate(times, file.poses, at, keys.max_gap_s)
            order = np.argsort(times, kind="stable")
            nearest = np.searchsorted((times[order][1:] + times[order][:-1]) / 2, at)
            return poses, np.where(np.isnan(poses[:, 0, 0]), ABSENT, order[nearest])
    times, first = clocks[0], f"{img.name(frames[np.nanargmin(at)])} has the first pose"
    gap = round(float(times.min() + keys.offset_s - start), 6)
    raise PairingError(
        f"The poses in '{file.table.path}' run from {times.min():.3f} to {times.max():.3f} s, but the "
        f"images from {start:.3f} to {end:.3f} s",
        "If those are not seconds, set pair.time_unit.",
        f"If they are, and {first}, set camera.poses.offset_s: {gap}",
        *(["If each image has the next pose, set camera.poses.by: order"] if len(times) == len(at) else []),
    )
