"""The keys of `camera`: intrinsics, lenses and poses."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, model_validator

from framepipe.config.model import Model
from framepipe.config.pair import Rule
from framepipe.config.scalars import Finite, Integer, Path, Positive
from framepipe.config.shorthand import Shorthand


class Intrinsics(Model):
    """A pinhole camera in pixels of the upright image, where (0, 0) is the centre of the first pixel."""

    path: Path | None = None
    """A file that holds the 3x3 matrix, in place of the four numbers."""
    fx: Positive | None = None
    """The horizontal focal length."""
    fy: Positive | None = None
    """The vertical focal length."""
    cx: Finite | None = None
    """The principal point's column."""
    cy: Finite | None = None
    """The principal point's row."""
    optional: bool = False
    """Go on without intrinsics if no sequence has the file."""
    per_frame: bool = False
    """Give each frame its own, where the file of poses has the columns fx, fy, cx and cy."""

    @model_validator(mode="before")
    @classmethod
    def _no_other_matrix(cls, value: Any) -> Any:
        if isinstance(value, list | tuple):
            raise ValueError("should be a file, a 3x3 matrix with no skew, or {fx, fy, cx, cy}")
        return value

    @model_validator(mode="after")
    def _file_or_numbers(self) -> "Intrinsics":
        missing = [key for key in ("fx", "fy", "cx", "cy") if getattr(self, key) is None]
        if self.path is None and missing:
            raise ValueError(f"lacks {', '.join(missing)}; give all of fx, fy, cx and cy, or a file's path")
        if self.path is not None and len(missing) < 4:
            raise ValueError("should be either a file's path or fx, fy, cx and cy, not both")
        return self


class Poses(Model):
    """Where the camera was for each image."""

    path: Path
    """One file of poses; or a folder or glob with a file for each frame."""
    by: Rule = "auto"
    """How an image finds its pose. `auto` takes time in a trajectory, else order; for files, their names."""
    offset: Integer = 0
    """With `by: number`, image `n` takes pose `n + offset`. Lines count from 0."""
    offset_s: Finite = 0.0
    """With `by: time`, the image at `t` takes the pose at `t + offset_s`."""
    max_gap_s: Positive | None = None
    """The widest gap to interpolate across. By default 2.5 of the trajectory's steps, and at least 0.2."""
    axes: Literal["opencv", "opengl", "ned"] = "opencv"
    """The file's camera axes x, y, z: right, down, forward; right, up, back; or forward, right, down."""
    direction: Literal["camera_to_world", "world_to_camera"] = "camera_to_world"
    """Which way the file's poses map."""
    optional: bool = False
    """Go on without poses where a sequence has no such file."""


class Distortion(Model):
    """A lens, in one of OpenCV's two models."""

    model: Literal["opencv", "fisheye"] = "opencv"
    """`opencv` has k1 to k6, p1 and p2. `fisheye` (equidistant, Kannala-Brandt) has k1 to k4."""
    k1: Finite = 0
    """The first radial term."""
    k2: Finite = 0
    """The second."""
    k3: Finite = 0
    """The third."""
    k4: Finite = 0
    """A fisheye's fourth; else the first of the divisor."""
    k5: Finite = 0
    """The second of the divisor."""
    k6: Finite = 0
    """The third of the divisor."""
    p1: Finite = 0
    """The first tangential term."""
    p2: Finite = 0
    """The second."""

    @model_validator(mode="after")
    def _terms_of_the_model(self) -> "Distortion":
        if self.model == "fisheye" and any((self.k5, self.k6, self.p1, self.p2)):
            raise ValueError("is a fisheye, which has only k1, k2, k3 and k4")
        return self


def _in_opencvs_order(value: Any) -> Any:
    if hasattr(value, "ravel"):
        value = value.ravel().tolist()
    if not isinstance(value, list | tuple):
        return value
    if len(value) not in (4, 5, 8):
        raise ValueError(
            f"has {len(value)} numbers; give 4, 5 or 8 of {', '.join(OPENCV_ORDER)}, or name them"
        )
    return dict(zip(OPENCV_ORDER, value, strict=False))


def _four_rows(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return [*value, [0, 0, 0, 1]] if isinstance(value, list | tuple) and len(value) == 3 else value


def _rigid(rows: Any) -> Any:
    rotation = np.array(rows)[:3, :3]
    turns = np.allclose(rotation @ rotation.T, np.eye(3), atol=0.02) and np.linalg.det(rotation) > 0
    if not turns or rows[3] != (0, 0, 0, 1):
        raise ValueError("should be a rotation and a translation, row by row, with 0, 0, 0, 1 last")
    if (apart := np.linalg.norm(np.array(rows)[:3, 3])) > _WIDEST_RIG_M:
        raise ValueError(f"puts the cameras {apart:.0f} metres apart; if that is millimetres, divide by 1000")
    return rows


OPENCV_ORDER = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
FISHEYE_ORDER = ("k1", "k2", "k3", "k4", "p1", "p2", "k5", "k6")
"""The last four are always 0."""
_WIDEST_RIG_M = 10
_Distortion = Annotated[Distortion, Shorthand(_in_opencvs_order, {"type": "array"})]
_Row = tuple[Finite, Finite, Finite, Finite]
_Rigid = Annotated[
    tuple[_Row, _Row, _Row, _Row], Shorthand(_four_rows, {"type": "array"}), AfterValidator(_rigid)
]


class DepthCamera(Model):
    """The camera of depth that is not registered to the image."""

    intrinsics: Intrinsics | None = None
    """As the image's, in depth's own pixels."""
    distortion: _Distortion | None = None
    """As the image's, in the `opencv` model."""
    to_img: _Rigid | None = None
    """The 4x4 matrix that takes this camera's points into the image's camera, in metres."""
    streams: tuple[str, ...] = ()
    """The extra streams that this camera sees too, such as infrared or confidence."""

    @model_validator(mode="after")
    def _whole(self) -> "DepthCamera":
        if (self.intrinsics or self.distortion or self.to_img) and not (self.intrinsics and self.to_img):
            raise ValueError("needs both intrinsics and to_img")
        if self.distortion and self.distortion.model == "fisheye":
            raise ValueError("has a fisheye lens, which only the image's camera may have")
        if self.intrinsics and (self.intrinsics.per_frame or self.intrinsics.optional):
            raise ValueError("takes neither per_frame nor optional among its intrinsics")
        return self


class Camera(Model):
    """The colour camera, and depth's if it has its own. Other keys replace what `path` says."""

    path: Path | None = None
    """A COLMAP model, a transforms.json, or a recording that holds its calibration."""
    optional: bool = False
    """Go on without these cameras if `path` names nothing, or a recording has no calibration."""
    intrinsics: Intrinsics | None = None
    """A file that holds a 3x3 matrix, the matrix itself, or `{fx, fy, cx, cy}`."""
    poses: Poses | None = None
    """A trajectory, a matrix a line, a Redwood log, or a file for each frame."""
    distortion: _Distortion | None = None
    """The lens: its terms by name, or a list in OpenCV's order."""
    depth: DepthCamera | None = None
    """For depth that has a camera of its own."""

    @model_validator(mode="after")
    def _has_intrinsics(self) -> "Camera":
        if self.intrinsics is None and self.path is None and (self.distortion or self.depth):
            raise ValueError(
                f"has {'distortion' if self.distortion else 'depth'}, which needs intrinsics too"
            )
        return self
