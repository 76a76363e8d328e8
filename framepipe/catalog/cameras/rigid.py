"""The arithmetic of poses. An unknown pose is NaN throughout."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# Files round their numbers, some to three places.
_TOLERANCE = 0.02
_SAME_INSTANT_S = 1e-3

AXES = {
    "opencv": np.eye(4),
    "opengl": np.diag([1.0, -1.0, -1.0, 1.0]),
    "ned": np.eye(4)[[2, 0, 1, 3]],
}
"""What takes a point in OpenCV's camera axes to each convention's."""


def unknown(count: int) -> Floats:
    return np.full((count, 4, 4), np.nan)


def from_quaternions(values: Floats) -> Floats:
    """Rows of `x y z qx qy qz qw` as 4x4 matrices. A quaternion that isn't of unit length gives no pose."""
    with np.errstate(all="ignore"):
        length = np.linalg.norm(values[:, 3:], axis=1)
        x, y, z, w = values[:, 3:].T / np.where(abs(length - 1) < _TOLERANCE, length, np.nan)
    zero = np.zeros_like(x)
    rows = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w), values[:, 0]],
        [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w), values[:, 1]],
        [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y), values[:, 2]],
        [zero, zero, zero, zero + 1],
    ]
    return np.moveaxis(np.array(rows), 2, 0)


def are_rigid(poses: Floats) -> NDArray[np.bool_]:
    """Which matrices are a rotation and a translation that a float32 holds."""
    poses = np.where((np.abs(poses) < 1e30).all(axis=(1, 2), keepdims=True), poses, 0)
    rotations = poses[:, :3, :3]
    skew = np.abs(rotations @ rotations.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2))
    bottom = np.abs(poses[:, 3] - (0, 0, 0, 1)).max(axis=1)
    return np.asarray((skew < _TOLERANCE) & (bottom < 1e-4) & (np.linalg.det(rotations) > 0))


def interpolate(times: Floats, poses: Floats, at: Floats, max_gap_s: float | None) -> Floats:
    """The poses at other instants: straight lines and shortest arcs, never past the ends or across a gap."""
    order = np.argsort(times, kind="stable")
    times, poses = times[order], poses[order]
    if max_gap_s is None:
        max_gap_s = max(0.2, 2.5 * float(np.median(np.diff(times)))) if len(times) > 1 else 0.0
    after = np.searchsorted(times, at).clip(max=len(times) - 1)
    before = (after - 1).clip(min=0)
    gap = times[after] - times[before]
    known = are_rigid(poses)
    between = (times[before] < at) & (at < times[after]) & (gap <= max_gap_s) & known[before] & known[after]
    nearest = np.where(np.abs(at - times[before]) < np.abs(times[after] - at), before, after)
    result = np.where((np.abs(times[nearest] - at) <= _SAME_INSTANT_S)[:, None, None], poses[nearest], np.nan)

    start, end = poses[before[between]], poses[after[between]]
    share = ((at - times[before])[between] / gap[between])[:, None]
    one, two = _quaternions(start), _quaternions(end)
    cosine = (one * two).sum(axis=1, keepdims=True)
    turn = np.arccos(np.abs(cosine).clip(max=1)) / np.pi
    # The weights sin(share * angle) / sin(angle), by way of sinc, which is right at an angle of 0 too.
    arc = (1 - share) * np.sinc((1 - share) * turn) * one + share * np.sinc(share * turn) * np.copysign(
        1, cosine
    ) * two
    place = (1 - share) * start[:, :3, 3] + share * end[:, :3, 3]
    result[between] = from_quaternions(np.hstack([place, arc / np.sinc(turn)]))
    return result


def _quaternions(poses: Floats) -> Floats:
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = np.moveaxis(poses[:, :3, :3], 0, 2)
    # Each row is the quaternion times four times one of its parts. The longest is the most exact.
    rows = [
        [1 + xx - yy - zz, xy + yx, xz + zx, zy - yz],
        [xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx],
        [xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy],
        [zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz],
    ]
    scaled = np.moveaxis(np.array(rows), 2, 0)
    longest = scaled[np.arange(len(poses)), scaled.diagonal(axis1=1, axis2=2).argmax(axis=1)]
    return np.asarray(longest / np.linalg.norm(longest, axis=1, keepdims=True))
