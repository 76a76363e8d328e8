import numpy as np
import pytest
import torch

from tests.convert.blocks import EVERY_CODE, assert_same, block_of, convert, faults_of, noise, row


def test_rotated_bits(device):
    depth, valid = convert(EVERY_CODE, device, encoding="rotated_bits", units_per_meter=1000)
    millimetres = (EVERY_CODE >> 3) | (EVERY_CODE << 13)
    assert_same(depth, (millimetres / 1000).astype(np.float32))
    assert_same(valid, millimetres != 0)


def test_packed_float16(device):
    depth, valid = convert(EVERY_CODE, device, encoding="packed_float16")
    halves = EVERY_CODE.view(np.float16)
    assert_same(valid, np.isfinite(halves))
    assert_same(depth, np.where(valid, halves, 0).astype(np.float32))


@pytest.mark.parametrize("order", ["bgra", "rgba", "argb", "abgr"])
def test_packed_float32_keeps_every_bit(device, order):
    bits = noise((2, 9, 11, 1), np.uint32)
    bits[0, 0, :2, 0] = 1, 0x7FC00000  # a subnormal and a NaN
    stored = bits.view(np.uint8)[..., [order.index(letter) for letter in "rgba"]].transpose(0, 3, 1, 2)
    depth, valid = convert(stored, device, encoding={"name": "packed_float32", "order": order})
    bits = bits.transpose(0, 3, 1, 2)
    assert_same(valid, np.isfinite(bits.view(np.float32)))
    assert_same(depth.view(np.uint32), bits * valid)


def test_log(device):
    codes = row(range(4096), np.uint16)
    depth, valid = convert(block_of(codes, device, bits=12), device, encoding="log")
    assert_same(valid, codes != 0)
    np.testing.assert_allclose(depth, (3.51 * (13.5 / 3.51) ** (codes / 4095) - 3.5) * valid, rtol=1e-7)
    assert depth.max() == 10


def test_frame_range_takes_each_frames_own_or_the_default(device):
    codes = EVERY_CODE.repeat(2, axis=0)
    ranges = torch.tensor([[-1.5, 20.25], [torch.nan, torch.nan]], dtype=torch.float64)
    encoding = {"name": "frame_range", "min": 1, "max": 3}
    depth, valid = convert(block_of(codes, device, value_range=ranges), device, encoding=encoding)
    assert_same(depth[0], (codes[0] / 65535 * 21.75 - 1.5).astype(np.float32))
    assert_same(depth[1], (codes[1] / 65535 * 2 + 1).astype(np.float32))
    assert_same(depth[1:], convert(EVERY_CODE, device, encoding=encoding)[0])
    assert valid.all()


def test_disparity(device):
    rig = {"name": "disparity", "focal_px": 700, "baseline_m": 0.5}
    depth, valid = convert(row([70, 0, -1, np.inf, np.nan, 0.35], np.float32), device, encoding=rig, max=100)
    assert depth.ravel().tolist() == [5, 0, 0, 0, 0, 0]
    assert valid.ravel().tolist() == [True] + [False] * 5
    depth, valid = convert(
        row([0, 256 * 25], np.uint16), device, encoding={**rig, "units_per_px": 256, "offset_px": 10}
    )
    assert depth.ravel().tolist() == [0, 10]
    assert valid.ravel().tolist() == [False, True]


@pytest.mark.parametrize(
    ("keys", "pixels"),
    [
        ({}, [[32768 + 96, 0, 1], [5, 5, 0]]),
        ({"order": "bgr", "valid": "zero"}, [[0, 0, 32768 + 96], [100, 5, 5]]),
    ],
)
def test_packed_flow(device, keys, pixels):
    stored = np.array(pixels, np.uint16).T.reshape(1, 3, 1, 2)
    flow, valid = convert(stored, device, "flow", encoding={"name": "packed_flow", **keys})
    assert flow[0, :, 0].tolist() == [[1.5, 0], [-512, 0]]
    assert valid.ravel().tolist() == [True, False]


@pytest.mark.parametrize(
    ("encoding", "stored"),
    [
        ("rotated_bits", row([1], np.uint8)),
        ("packed_float16", row([1], np.float16)),
        ("packed_float32", noise((1, 3, 2, 2))),
        ("packed_flow", noise((1, 3, 2, 2))),
        ("log", row([1], np.float32)),
        ("frame_range", row([1], np.int32)),
    ],
)
def test_a_file_that_cannot_hold_the_encoding_is_refused(device, encoding, stored):
    faults = faults_of(stored, device, "flow" if encoding == "packed_flow" else "depth", encoding=encoding)
    assert f"the {encoding} encoding reads" in faults[0]
