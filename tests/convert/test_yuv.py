import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from framepipe.config.stream import Stream
from framepipe.convert import yuv
from framepipe.convert.finish import Finisher
from framepipe.convert.rule import full_range
from framepipe.decode.block import Block, Yuv
from framepipe.device.kernels import load_kernels

IMAGE, DEPTH = Stream(path="v"), Stream(path="v", kind="depth")
WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


def tensor(codes, bits):
    return torch.from_numpy(
        np.asarray(codes).astype("u1" if bits == 8 else "u2").view("u1" if bits == 8 else "i2")
    )


def codes_of(pixels):
    array = pixels.cpu().numpy()
    return array.view("u2") if array.dtype == np.int16 else array


def noise(bits=8, size=(37, 43), steps=(2, 2), matrix="bt601", full=False, seed=0, device="cpu"):
    rng = np.random.default_rng(seed)
    small = [-(-length // step) for length, step in zip(size, steps, strict=True)]
    luma, chroma = (rng.integers(0, 1 << bits, shape) for shape in ((2, 1, *size), (2, 2, *small)))
    return Block(tensor(luma, bits).to(device), bits, tensor(chroma, bits).to(device), Yuv(matrix, full))


def by_the_standard(block, steps, top):
    y, chroma = codes_of(block.pixels)[:, 0].astype(float), codes_of(block.chroma).astype(float)
    chroma = chroma.repeat(steps[0], 2).repeat(steps[1], 3)[:, :, : y.shape[1], : y.shape[2]]
    level, largest = 1 << block.bits - 8, (1 << block.bits) - 1
    y = y / largest if block.yuv.full_range else (y / level - 16) / 219
    u, v = ((chroma - 128 * level) / (largest if block.yuv.full_range else 224 * level)).swapaxes(0, 1)
    kr, kb = WEIGHTS[block.yuv.matrix]
    red, blue = y + 2 * (1 - kr) * v, y + 2 * (1 - kb) * u
    return np.stack([red, (y - kr * red - kb * blue) / (1 - kr - kb), blue], 1).clip(0, 1) * top


@pytest.mark.parametrize("matrix", WEIGHTS)
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(
    ("bits", "steps"), [(8, (2, 2)), (8, (1, 4)), (10, (1, 2)), (12, (1, 1)), (16, (2, 2))]
)
def test_rgb_is_the_standards_value_rounded(device, matrix, full, bits, steps):
    block = noise(bits, steps=steps, matrix=matrix, full=full, device=device)
    for deep in (False, True):
        rgb = yuv.to_rgb(block, IMAGE, deep)
        assert rgb.bits == (16 if deep and bits > 8 else 8) and rgb.chroma is None
        assert np.abs(codes_of(rgb.pixels) - by_the_standard(block, steps, (1 << rgb.bits) - 1)).max() < 0.54


def test_the_streams_keys_override_the_tags(device):
    mistagged, right = noise(device=device), noise(matrix="bt709", full=True, device=device)
    told = yuv.to_rgb(mistagged, Stream(path="v", matrix="bt709", range="full"), False).pixels
    assert torch.equal(told, yuv.to_rgb(right, IMAGE, False).pixels)
    assert not torch.equal(told, yuv.to_rgb(mistagged, IMAGE, False).pixels)


@pytest.fixture
def kernels(device):
    if device.type == "cuda":
        return load_kernels(yuv.KERNELS, device)
    from tests.host_cuda import HostKernels

    return HostKernels(yuv.KERNELS)


@given(
    bits=st.sampled_from([8, 9, 10, 12, 16]),
    deep=st.booleans(),
    size=st.tuples(st.integers(1, 20), st.sampled_from([1, 2, 7, 8, 9, 16, 33, 64, 250])),
    steps=st.sampled_from([(1, 1), (1, 2), (2, 2), (2, 1), (1, 4), (4, 4)]),
    matrix=st.sampled_from(list(WEIGHTS)),
    full=st.booleans(),
    strided=st.booleans(),
)
def test_every_path_gives_the_same_bits(device, kernels, bits, deep, size, steps, matrix, full, strided):
    block = noise(bits, size, steps, matrix, full)
    luma, chroma = block.pixels.to(device), block.chroma.to(device)
    if strided:  # a region of a frame from NVDEC
        luma = torch.cat([luma[..., :1], luma, luma], 3)[..., 1 : 1 + size[1]]
        chroma = chroma.contiguous(memory_format=torch.channels_last)
    on_host = yuv.to_rgb(block, IMAGE, deep)
    rule = yuv.rule_for(matrix, full, bits, on_host.bits)
    by_kernel, by_torch = (torch.zeros_like(on_host.pixels, device=device) for _ in range(2))
    yuv.convert_with_kernel(luma, chroma, by_kernel, rule, kernels)
    yuv.convert_with_torch(luma, chroma, by_torch, rule)
    assert torch.equal(by_kernel.cpu(), on_host.pixels)
    assert torch.equal(by_torch.cpu(), on_host.pixels)
    assert torch.equal(
        yuv.to_rgb(Block(luma, bits, chroma, block.yuv), IMAGE, deep).pixels.cpu(), on_host.pixels
    )


def grey(bits, device, full=False):
    luma = tensor(np.arange(1 << bits).reshape(1, 1, 16, -1), bits).to(device)
    chroma = tensor(np.full((1, 2, 8, luma.shape[3] // 2), 1 << bits - 1), bits).to(device)
    return Block(luma, bits, chroma, Yuv("bt709", full))


@pytest.mark.parametrize("bits", [8, 10, 16])
def test_limited_luma_is_widened_unrounded_and_clamped(device, bits):
    depth, faults = yuv.to_luma(grey(bits, device), DEPTH)
    level, top = 1 << bits - 8, (1 << bits) - 1
    wanted = ((np.arange(top + 1) - 16 * level) * top / (219 * level)).clip(0, top)
    found = Finisher(DEPTH, device)(depth)[0].flatten().cpu().numpy()
    assert not faults and found.dtype == np.float32
    assert (found[16 * level], found[235 * level]) == (0, top)
    np.testing.assert_allclose(found, wanted, rtol=2e-7)
    assert np.array_equal(found, full_range(depth).pixels.flatten().cpu())


def test_full_range_luma_keeps_its_codes(device):
    told = Stream(path="v", kind="depth", range="full")
    for block, stream in ((grey(10, device, full=True), DEPTH), (grey(10, device), told)):
        depth, _ = yuv.to_luma(block, stream)
        assert not depth.limited and depth.pixels.flatten().tolist() == list(range(1024))


@pytest.mark.parametrize("bits", [8, 10])
def test_colour_mapped_means_over_four_levels_on_over_one_percent(device, bits):
    level = 1 << bits - 8
    chroma = np.full((4, 2, 10, 10), 128 * level)
    chroma[0, 0], chroma[0, 1] = 132 * level, 124 * level
    chroma[1, :, 0, 0] = 0
    chroma[2, 0, 0, :2] = 132 * level + 1
    chroma[3, 1, 0, :2] = 124 * level - 1
    luma = tensor(np.zeros((4, 1, 20, 20)), bits).to(device)
    block = Block(luma, bits, tensor(chroma, bits).to(device), Yuv("bt601", False))
    faults = yuv.to_luma(block, DEPTH)[1]
    assert list(faults) == [2, 3] and "looks colour-mapped" in faults[2]
    assert not yuv.to_luma(block, Stream(path="v", kind="depth", channel="Y"))[1]
