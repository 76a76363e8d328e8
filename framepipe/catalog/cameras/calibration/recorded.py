"""The cameras of a ROS bag's or an MCAP file's topics."""

from collections.abc import Callable

import numpy as np

from framepipe.catalog.cameras.calibration.model import Calibrated, Model, Track
from framepipe.catalog.cameras.rigid import Floats
from framepipe.catalog.recording.calibration import Calibration, calibration_of
from framepipe.errors import ConfigError


def read_model(path: str, tracks: list[Track], warn: Callable[[str], None]) -> Model | None:
    """For the image's track and any depth's. None if the image has no calibration."""
    img, *others = (calibration_of(path, track) for track in tracks)
    if img is None:
        return None
    depth = others[0] if others else None
    if depth is None or _is_aligned(depth, img):
        return Model(path, [_camera(img)])
    if depth.model == "fisheye":
        raise ConfigError(f"camera: the depth in '{path}' has a fisheye lens, which only the image may have")
    to_img = _to_img(depth, img)
    if to_img is None:
        warn(
            f"'{path}' does not say where depth's camera ({depth.reference}) is "
            f"from the image's ({img.reference}).\n"
            "  For register and points, record /tf_static, or give camera.depth by hand."
        )
    return Model(path, [_camera(img)], depth=_camera(depth), depth_to_img=to_img)


def _to_img(depth: Calibration, img: Calibration) -> Floats | None:
    if depth.reference == img.reference:
        to_img = np.array(np.linalg.inv(img.to_reference) @ depth.to_reference, np.float64)
    elif _same_matrix(depth, img):
        to_img = np.eye(4)
    else:
        return None
    if _stays(to_img):  # Both cameras of a stereo pair may be given the first one's frame.
        to_img[:3, 3] = img.along_baseline - depth.along_baseline
    return to_img


def _is_aligned(depth: Calibration, img: Calibration) -> bool:
    """As a driver publishes depth that it has registered."""
    same_lens = depth.model == img.model and np.allclose(depth.distortion, img.distortion, atol=1e-5)
    return same_lens and _same_matrix(depth, img) and _stays(_to_img(depth, img))


def _same_matrix(depth: Calibration, img: Calibration) -> bool:
    return depth.size == img.size and np.allclose(depth.intrinsics, img.intrinsics, atol=0.01)


def _stays(to_img: Floats | None) -> bool:
    return to_img is not None and np.allclose(to_img, np.eye(4), atol=1e-6)


def _camera(stated: Calibration) -> Calibrated:
    (fx, skew, cx), (_, fy, cy), _ = stated.intrinsics.tolist()
    distortion = (*stated.distortion, 0, 0, 0, 0)[:8]
    return Calibrated(fx, fy, cx, cy, distortion, stated.model == "fisheye", *stated.size, skew)
