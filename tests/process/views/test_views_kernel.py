import subprocess
import sys

import pytest
import torch

from framepipe.device.kernels import load_kernels
from framepipe.device.nvrtc import compile_kernels
from framepipe.process import stereo
from framepipe.process.views.kernel import KERNELS, WIDTHS, with_kernel
from framepipe.process.views.operators import with_operators
from framepipe.process.views.scene import Scene
from tests.conftest import ROOT
from tests.host_cuda import sanitizer_environment
from tests.process.views.fuzz import LAYOUTS, compare

GPU = torch.device("cuda:0")


def on_gpu(scene):
    return Scene(*(each.to(GPU) if isinstance(each, torch.Tensor) else each for each in scene))


@pytest.mark.sanitized
def test_the_kernel_gives_the_cpus_bytes_and_stays_in_bounds_on_the_host():
    command = [sys.executable, "-m", "tests.process.views.fuzz"]
    done = subprocess.run(command, env=sanitizer_environment(), cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]


@pytest.mark.nvrtc
def test_the_kernel_compiles():
    assert b"views_1_2048" in compile_kernels(KERNELS, 75)


@pytest.mark.gpu
def test_the_kernel_gives_the_cpus_bytes():
    kernels = load_kernels(KERNELS, GPU)
    compare(lambda scene, layout: with_kernel(kernels, on_gpu(scene), layout), 2 * len(LAYOUTS))


@pytest.mark.gpu
def test_the_operators_give_the_cpus_bytes():
    compare(lambda scene, layout: with_operators(on_gpu(scene), layout), 2)


@pytest.mark.parametrize("shape", [(1, 1, 2, 40), (1, 3, 2, WIDTHS[-1] + 1)], ids=["grey", "wide"])
def test_pictures_that_the_kernel_does_not_take(device, shape):
    img = torch.arange(shape[-1]).byte().expand(shape).to(device)
    left, _ = stereo(img, torch.full((1, 1, 1, 1), 6.0, device=device)).chunk(2, dim=-1)
    assert torch.equal(left[..., 3:], img[..., :-3])
