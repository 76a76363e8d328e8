"""The views from one launch of `views.cu`."""

from pathlib import Path

from torch import Tensor

from framepipe.config.output import Layout
from framepipe.device.kernels import Kernels
from framepipe.process.views.scene import Scene, eye_size, eyes_axis

KERNELS = Path(__file__).with_name("views.cu")
WIDTHS = (2048, 5888)
"""A row lies in shared memory. The less it takes, the more rows run at once."""
_THREADS = 256


def suits_kernel(scene: Scene) -> bool:
    _, channels, height, width = scene.img.shape
    return channels == 3 and max(height, width) <= WIDTHS[-1]


def with_kernel(kernels: Kernels, scene: Scene, layout: Layout) -> Tensor:
    frames, _, height, width = scene.img.shape
    size, axis = list(eye_size(layout, height, width)), eyes_axis(layout)
    rows, second = size[0], {None: 0, -1: size[1], -2: size[0] * size[1]}[axis]
    if axis is not None:
        size[axis] *= 2
    result = scene.img.new_empty((frames, 3, *size))
    kernels.launch(
        f"views_{scene.img.dtype.itemsize}_{next(most for most in WIDTHS if width <= most)}",
        frames * rows,
        _THREADS,
        *(scene.img.contiguous(), scene.depth.contiguous()),
        *(0 if scene.valid is None else scene.valid.contiguous(), scene.mapping.contiguous(), result),
        *(height, width, *scene.depth.shape[-2:], int(scene.distances)),
        *(scene.rim, scene.reach, scene.steepest_surface, *size),
        *((second, 0) if layout == "cross_eyed" else (0, second)),
        *(int(layout == each) for each in ("half_top_bottom", "half_side_by_side", "anaglyph")),
    )
    return result
