"""Random scenes, on which the kernel must give the bytes of torch's operators.

As a program it runs the kernel on the host with sanitizers: see `tests.host_cuda.sanitizer_environment`.
"""

import math
from typing import get_args

import numpy as np
import torch

from framepipe.config.output import Layout
from framepipe.process.views.kernel import KERNELS, WIDTHS, with_kernel
from framepipe.process.views.operators import with_operators
from framepipe.process.views.scene import Scene
from tests.host_cuda import HostKernels

LAYOUTS = get_args(Layout)
SIZES = [(1, 1), (2, 31), (11, 33), (9, 64), (5, 301), (2, WIDTHS[0]), (1, WIDTHS[0] + 1), (1, WIDTHS[1])]


def random_scene(rng, height, width):
    frames = int(rng.integers(1, 3))
    dtype = [np.uint8, np.uint16][rng.integers(2)]
    img = rng.integers(0, np.iinfo(dtype).max, (frames, 3, height, width), dtype, endpoint=True)
    shape = [frames, 1, *(each if rng.random() < 0.6 else rng.integers(each) + 1 for each in (height, width))]
    steps = rng.normal(size=shape) * (rng.random(shape) < rng.choice([0.02, 0.3, 1]))
    depth = (2 + np.sin(steps.cumsum(-1) * rng.choice([0.05, 1]) + steps.cumsum(-2))).astype(np.float32)
    odd = rng.random(shape) < rng.choice([0, 0.05])
    depth[odd] = rng.choice([np.nan, np.inf, -np.inf, 0, -1, 1e-42, 3e38], odd.sum())
    valid = torch.from_numpy(rng.random(shape) < rng.choice([0, 0.01, 0.9, 0.99]))
    ends = [(-math.inf, math.inf), (0.4, 2.5)][rng.integers(2)]
    gains = rng.choice([0, 3, 40, -17, 1e4, math.nan], frames, p=[0.05, 0.25, 0.35, 0.2, 0.1, 0.05])
    return Scene(
        torch.from_numpy(img),
        torch.from_numpy(depth),
        valid if rng.random() < 0.5 else None,
        torch.tensor([[*ends, rng.random() * 2, gain] for gain in gains], dtype=torch.float32),
        bool(rng.integers(2)),
    )


def compare(make_views, rounds):
    rng = np.random.default_rng(7)
    for turn in range(rounds):
        for size in SIZES:
            scene, layout = random_scene(rng, *size), LAYOUTS[turn % len(LAYOUTS)]
            found, wanted = make_views(scene, layout).cpu().numpy(), with_operators(scene, layout).numpy()
            np.testing.assert_array_equal(found, wanted, f"{layout} at {size}, turn {turn}", strict=True)


if __name__ == "__main__":
    kernels = HostKernels(KERNELS, sanitize=True)
    compare(lambda scene, layout: with_kernel(kernels, scene, layout), 2 * len(LAYOUTS))
