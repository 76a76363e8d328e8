"""The keys of `camera`: intrinsics and poses."""

from typing import Any, Literal

from pydantic import model_validator

from framepipe.config.encoding import Finite, Positive
from framepipe.config.model import Model
from framepipe.config.pair import Rule
from framepipe.config.scalars import Integer, Path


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


class Camera(Model):
    """The colour camera."""

    intrinsics: Intrinsics | None = None
    """A file that holds a 3x3 matrix, the matrix itself, or `{fx, fy, cx, cy}`."""
    poses: Poses | None = None
    """A trajectory, a matrix a line, a Redwood log, or a file for each frame."""
