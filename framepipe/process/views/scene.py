"""What views are made from, and how they are laid out."""

from typing import NamedTuple

from torch import Tensor

from framepipe.config.output import Layout


class Scene(NamedTuple):
    img: Tensor
    """`[N,C,H,W]` uint8 or uint16."""
    depth: Tensor
    """`[N,1,h,w]` float32, no larger than `img`."""
    valid: Tensor | None
    mapping: Tensor
    """`[N,4]` float32: disparity is `(clamp(closeness, low, high) - screen) * gain`, in that order."""
    distances: bool
    """Whether closeness is the reciprocal of depth, and not depth itself."""

    @property
    def is_enlarged(self) -> bool:
        return self.depth.shape[-2:] != self.img.shape[-2:]

    @property
    def rim(self) -> int:
        """Pixels of an outline, which hold some of the near thing's colour and so must move with it."""
        return max(1, self.img.shape[-1] // 640)

    @property
    def reach(self) -> int:
        """How far a soft edge is followed to its top, in depth's pixels."""
        return max(4, self.depth.shape[-1] // 128)

    @property
    def steepest_surface(self) -> int:
        """Sixteenths of shift from one of depth's pixels to the next. What is steeper is a soft edge."""
        return 6 * self.img.shape[-1] // self.depth.shape[-1]


def eye_size(layout: Layout, height: int, width: int) -> tuple[int, int]:
    return (
        (height + 1) // 2 if layout == "half_top_bottom" else height,
        (width + 1) // 2 if layout == "half_side_by_side" else width,
    )


def eyes_axis(layout: Layout) -> int | None:
    """The axis along which the two views lie; None if they share their pixels."""
    return None if layout == "anaglyph" else -2 if layout.endswith("top_bottom") else -1
