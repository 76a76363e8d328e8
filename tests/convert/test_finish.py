from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from framepipe.config.stream import Stream
from framepipe.convert import lookup
from framepipe.convert.finish import Finisher, finish
from framepipe.convert.rule import apply_rule
from framepipe.convert.walk import as_bits
from framepipe.decode.block import Block
from framepipe.device.kernels import load_kernels
from tests.convert.blocks import EVERY_CODE, assert_same, block_of, convert, noise, row, tensor_of
from tests.host_cuda import HostKernels

NAN, INF = float("nan"), float("inf")


def test_depth_without_a_unit_is_as_stored_and_all_valid(device):
    depth, valid = convert(EVERY_CODE, device)
    assert_same(depth, EVERY_CODE.astype(np.float32))
    assert valid.all()


@pytest.mark.parametrize("unit", [1000, 5000, 256, 6553.5])
@pytest.mark.parametrize("stored", [np.uint16, np.int32, np.float32, np.float64])
def test_metres_are_the_correctly_rounded_quotient(device, unit, stored):
    depth, valid = convert(EVERY_CODE.astype(stored), device, units_per_meter=unit)
    assert_same(depth, (EVERY_CODE / unit).astype(np.float32))
    assert_same(valid, EVERY_CODE != 0)


@pytest.mark.parametrize("invalid", [[], [65535], [0, 65535], [0, 2047], [0.5, -1, 1e10]])
def test_invalid_replaces_its_default(device, invalid):
    depth, valid = convert(EVERY_CODE, device, units_per_meter=1000, invalid=invalid)
    assert_same(valid, ~np.isin(EVERY_CODE, invalid))
    assert_same(depth, (EVERY_CODE / 1000 * valid).astype(np.float32))


@pytest.mark.parametrize("stored", [np.uint16, np.float32])
@pytest.mark.parametrize(("low", "high"), [(100, 8300), (70000, 80000)])
def test_min_and_max_are_inclusive_and_in_delivered_units(device, stored, low, high):
    keys = {"units_per_meter": 1000, "min": low / 1000, "max": high / 1000}
    depth, valid = convert(EVERY_CODE.astype(stored), device, **keys)
    assert_same(valid, (EVERY_CODE.astype(int) >= low) & (EVERY_CODE.astype(int) <= high))
    assert_same(depth, (EVERY_CODE / 1000 * valid).astype(np.float32))


@pytest.mark.parametrize("stored", [np.float16, np.float32, np.float64])
def test_floats_are_invalid_where_not_finite_or_listed_at_their_own_precision(device, stored):
    depth, valid = convert(row([NAN, INF, -INF, 0.1, 65504, 0, -2.5], stored), device, invalid=[0.1, 65504])
    assert depth.ravel().tolist() == [0, 0, 0, 0, 0, 0, -2.5]
    assert valid.ravel().tolist() == [False] * 5 + [True] * 2


def test_a_value_that_overflows_its_dtype_is_flagged(device):
    assert convert(row([1e300, 2], np.float64), device)[1].ravel().tolist() == [False, True]
    assert convert(row([65535, 2], np.uint16), device, dtype="float16")[1].ravel().tolist() == [False, True]


@pytest.mark.parametrize("dtype", ["uint16", "int32", "int64", "float64"])
@pytest.mark.parametrize("stored", [np.uint16, np.float32])
def test_other_dtypes_hold_every_code(device, dtype, stored):
    assert_same(convert(EVERY_CODE.astype(stored), device, dtype=dtype)[0], EVERY_CODE.astype(dtype))


def test_16_bit_colour_is_rounded_to_bytes_and_grey_is_repeated(device):
    img, valid = convert(EVERY_CODE, device, "image")
    assert_same(img, np.round(EVERY_CODE / 257).astype(np.uint8).repeat(3, axis=1))
    assert valid is None


@pytest.mark.parametrize("bits", [1, 4, 8, 10, 12, 16])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "bfloat16", "float32", "float64"])
def test_colour_is_scaled_by_its_own_bit_depth(device, bits, dtype):
    codes = row(range(1 << bits), np.uint8 if bits <= 8 else np.uint16).repeat(3, axis=1)
    img, _ = convert(block_of(codes, device, bits=bits), device, "image", dtype=dtype)
    unit = torch.from_numpy(codes / ((1 << bits) - 1))
    if dtype != "float64":
        unit = (unit * 255).round() if dtype == "uint8" else unit.float().to(getattr(torch, dtype))
    np.testing.assert_array_equal(img, unit.double().numpy())


def test_float_colour_is_clamped_for_bytes_alone(device):
    stored = row([-1, 0, 0.5, 1, 7, NAN], np.float16)
    assert convert(stored, device, "image")[0][0, 2, 0].tolist() == [0, 0, 128, 255, 255, 0]
    assert_same(convert(stored, device, "image", dtype="float16")[0], stored.repeat(3, axis=1))


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("region", [None, (1, 2, 5, 3), (3, 0, 1, 6), (0, 1, 7, 1)])
def test_bytes_come_through_any_layout_without_alpha(device, channels, interleaved, region):
    stored = noise((2, channels, 6, 7))
    pixels = tensor_of(stored.transpose(0, 2, 3, 1), device).permute(0, 3, 1, 2)
    block = Block(pixels if interleaved else pixels.contiguous())
    x, y, w, h = region or (0, 0, 7, 6)
    expected = stored[:, [0, 0, 0] if channels < 3 else [0, 1, 2], y : y + h, x : x + w]
    assert_same(convert(block, device, "image", region=region)[0], expected)
    assert_same(
        convert(block, device, "image", region=region, dtype="float32")[0], expected / np.float32(255)
    )


def test_flow_is_valid_where_both_components_are(device):
    stored = np.array([[1, NAN, 2, 0, 0, 3], [-1, 1, 1.6e9, 0, 5, INF]], np.float32).reshape(1, 2, 1, 6)
    flow, valid = convert(stored, device, "flow", invalid=[0])
    assert valid.ravel().tolist() == [True, False, False, False, True, False]
    assert flow[0, :, 0].tolist() == [[1, 0, 0, 0, 0, 0], [-1, 0, 0, 0, 5, 0]]


@pytest.mark.parametrize(
    ("stored", "dtype", "delivered"),
    [
        (np.uint8, None, np.uint8),
        (np.uint16, None, np.int32),
        (np.int32, None, np.int32),
        (np.float16, None, np.float32),
        (np.uint8, "bool", np.bool_),
        (np.uint16, "int64", np.int64),
    ],
)
def test_masks_keep_their_values(device, stored, dtype, delivered):
    mask, valid = convert(row([0, 1, 200, 255], stored), device, "mask", dtype=dtype, invalid=255)
    assert_same(mask, row([0, 1, 200, 0], delivered))
    assert valid.ravel().tolist() == [True, True, True, False]


def filled(way, runs, shape):
    """Between two other frames, which must stay as they are."""
    batch = way.empty((shape[0] + 2, *shape[1:]), runs[0][0].pixels.device)
    planes = [as_bits(each).fill_(1) for each in batch if each is not None]
    way.fill(batch, 1, runs)
    assert all((each[[0, -1]] == 1).all() for each in planes)
    return tuple(None if each is None else each[1:-1] for each in batch)


@pytest.mark.parametrize("stored", [(np.uint16, np.uint8, np.float32), (np.uint16, np.float64, np.uint16)])
def test_parts_with_rules_of_their_own_make_one_batch(device, stored):
    streams = [Stream(path="unused", kind="depth", units_per_meter=unit) for unit in (3, 50, 1000)]
    blocks = [block_of(noise((3, 1, 5, 7), np.uint8).astype(each), device) for each in stored]
    parts = [
        (Finisher(each, device), [(b, 2, 3), (b, 0, 1)]) for each, b in zip(streams, blocks, strict=True)
    ]
    alone = map(apply_rule, blocks, streams)
    expected = tuple(torch.cat([each[[2, 0]] for each in field]) for field in zip(*alone, strict=True))
    torch.testing.assert_close(finish(parts), expected, rtol=0, atol=0)


@pytest.fixture(scope="module")
def host_kernels():
    return HostKernels(lookup.KERNELS)


@pytest.mark.parametrize("stored", [np.uint8, np.uint16])
@pytest.mark.parametrize(
    "keys",
    [
        {"kind": "image"},
        {"kind": "image", "dtype": "bfloat16"},
        {"kind": "depth", "units_per_meter": 50, "min": 2},
        {"kind": "mask", "dtype": "int64", "invalid": 7},
    ],
)
def test_the_kernel_and_its_stand_in_follow_the_rule(device, request, stored, keys):
    stream, block = Stream(path="unused", **keys), block_of(noise((3, 3, 9, 24), stored))
    tables = lookup.tabulate(stream, block.pixels.dtype, block.bits)
    if device.type == "cuda":
        kernels = load_kernels(lookup.KERNELS, device)
    else:
        kernels = request.getfixturevalue("host_kernels")
    for view in (lambda x: x, lambda x: x[1:, :, 2:7, 1:14].mT, lambda x: x[:1, :1, :1, 5:8]):
        expected = apply_rule(Block(view(block.pixels), block.bits), stream)
        moved = Block(view(block.pixels.to(device)), block.bits)
        count, shape = len(moved.pixels), expected[0].shape
        ways = [
            lookup.KernelLookup(tables, block.pixels.dtype, kernels),
            lookup.TorchLookup(tables, block.pixels.dtype),
        ]
        ways += [lookup.HostLookup(tables, block.pixels.dtype, 2)] * (device.type == "cpu")
        for way, runs in product(ways, ([(moved, 0, count)], [(moved, n, n + 1) for n in range(count)])):
            torch.testing.assert_close(filled(way, runs, shape), expected, rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize(
    "keys", [{}, {"units_per_meter": 0.7, "min": 0.1, "max": 1e6, "invalid": [0.1, 77, 1e39]}]
)
def test_float_depth_in_one_pass_follows_the_rule(device, request, keys):
    stream, values = (
        Stream(path="unused", kind="depth", **keys),
        noise((3, 1, 31, 36), np.uint32).view(np.float32),
    )
    values[0, 0, 0, :9] = 0, -0.0, 0.1, 77, np.inf, np.nan, 0.07, 1e-45, 3e38
    on_gpu = device.type == "cuda"
    kernels = load_kernels(lookup.KERNELS, device) if on_gpu else request.getfixturevalue("host_kernels")
    for view in (lambda x: x, lambda x: x[:, :, 1:, 1::2]):
        expected = apply_rule(Block(view(torch.from_numpy(values)), 0), stream)
        block = Block(view(torch.from_numpy(values).to(device)), 0)
        way = lookup.KernelLookup(lookup.float_scale(stream), torch.float32, kernels)
        for depth, valid in (
            Finisher(stream, device)(block),
            filled(way, [(block, 0, 1), (block, 1, 3)], block.pixels.shape),
        ):
            assert torch.equal(depth.cpu().view(torch.int32), expected[0].view(torch.int32))
            assert torch.equal(valid.cpu(), expected[1])


@pytest.mark.parametrize("stored", [np.uint8, np.uint16])
@pytest.mark.parametrize("keys", [{}, {"units_per_meter": 0.7, "min": 1.1, "max": 9.3, "invalid": [0, 77]}])
def test_frames_with_ranges_of_their_own_follow_the_rule(device, request, stored, keys):
    stream = Stream(
        path="unused", kind="depth", encoding={"name": "frame_range", "min": 0.3, "max": 7}, **keys
    )
    ranges = [[0.1, 9.7], [np.nan, np.nan], [-3.3, 1e39], [2.5, np.inf], [4, 1 / 3]]
    block = replace(
        block_of(noise((5, 1, 31, 33), stored)), value_range=torch.tensor(ranges, dtype=torch.float64)
    )
    moved = replace(block, pixels=block.pixels.to(device), value_range=block.value_range.to(device))
    on_gpu = device.type == "cuda"
    kernels = load_kernels(lookup.KERNELS, device) if on_gpu else request.getfixturevalue("host_kernels")
    way = lookup.RangedLookup(stream, block.pixels.dtype, block.bits, kernels)
    found = filled(way, [(moved, 0, 1), (moved, 1, 5)], block.pixels.shape)
    torch.testing.assert_close(found, apply_rule(block, stream), rtol=0, atol=0, check_device=False)
    assert found[1].any()


@pytest.mark.gpu
@pytest.mark.parametrize(
    "keys",
    [
        {"units_per_meter": 5000, "dtype": "bfloat16"},
        {"units_per_meter": 3, "min": 10.1, "dtype": "float16"},
        {"encoding": {"name": "disparity", "focal_px": 721.5, "baseline_m": 0.54, "units_per_px": 255}},
        {"kind": "image"},
        {"kind": "image", "dtype": "float32"},
    ],
)
@pytest.mark.parametrize("stored", [np.uint16, np.float32, np.float64])
def test_the_gpu_gives_the_cpus_bits_and_never_waits(keys, stored):
    device, stream = torch.device("cuda:0"), Stream(path="unused", **{"kind": "depth", **keys})
    frames = EVERY_CODE if stored == np.uint16 else (EVERY_CODE / 977).astype(stored)
    block = block_of(frames, device)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = Finisher(stream, device)(block)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    expected = Finisher(stream, torch.device("cpu"))(block_of(frames))
    torch.testing.assert_close(found, expected, rtol=0, atol=0, check_device=False)
