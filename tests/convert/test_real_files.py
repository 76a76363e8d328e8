"""Files through the public Pipeline, against reads that share no code with it."""

import struct
import zlib

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, PngImagePlugin

from framepipe import DecodeError, Pipeline
from tests.convert.blocks import assert_same, noise


def load(device, **keys):
    with Pipeline(**keys, batch_size=64, device=str(device)) as pipe:
        (batch,) = pipe
    assert batch.img.device == device
    return batch.to("cpu")


def read_half_exr(path, channels, height, width, lines):
    """`[C,H,W]` in the alphabetical order of the channels: plain scan lines, or zipped blocks of 16."""
    data, at = path.read_bytes(), 8
    while data[at]:
        at = data.index(b"\0", data.index(b"\0", at) + 1) + 1
        at += 4 + struct.unpack_from("<i", data, at)[0]
    blocks = []
    for offset in struct.unpack_from(f"<{-(-height // lines)}Q", data, at + 1):
        block = data[offset + 8 :][: struct.unpack_from("<i", data, offset + 4)[0]]
        if lines > 1:
            steps = np.frombuffer(zlib.decompress(block), np.uint8)
            block = (
                (np.cumsum(steps + np.uint8(128), dtype=np.uint8) + np.uint8(128)).reshape(2, -1).T.tobytes()
            )
        blocks.append(block)
    return np.frombuffer(b"".join(blocks), "<f2").reshape(height, channels, width).transpose(1, 0, 2)


def assert_depth(batch, expected, valid):
    assert_same(batch.valid[:, 0].numpy(), valid)
    assert_same(batch.depth[:, 0].numpy(), np.where(valid, expected, 0).astype(np.float32))


def test_cleargrasp_exr(data, device):
    root = data / "cleargrasp_exr"
    batch = load(device, root=root, img="*opaque-rgb-img.jpg", depth="*opaque-depth-img.exr")
    files = sorted(root.glob("*opaque-depth-img.exr"))
    expected = np.stack([read_half_exr(path, 3, 720, 1280, 16)[0] for path in files])
    assert np.isnan(expected).any()
    assert_depth(batch, expected, np.isfinite(expected))


def test_blender_exr_gives_colour_depth_and_normals_from_one_file(data, device):
    path = data / "blender_exr" / "cube0001.exr"
    planes = read_half_exr(path, 8, 270, 480, 1)
    batch = load(
        device,
        img={"path": path, "channel": "Color"},
        depth={"path": path, "channel": "Depth.V", "invalid": [65504]},
        extra={"normal": {"path": path, "channel": "Normal", "dtype": "float16"}},
    )
    assert_depth(batch, planes[4:5], planes[4:5] != 65504)
    assert 0 < batch.valid.float().mean() < 1
    assert_same(
        batch.img[0].numpy(), np.round(planes[3:0:-1].clip(0, 1).astype(float) * 255).astype(np.uint8)
    )
    assert_same(batch.normal[0].numpy(), planes[5:])


def test_infinigen_npy(data, device):
    root = data / "infinigen_npy"
    batch = load(device, root=root, img="images", depth={"path": "depths", "invalid": [1e10]})
    expected = np.stack([np.load(path) for path in sorted((root / "depths").iterdir())])
    assert_depth(batch, expected, expected != 1e10)


def test_tartanair_packed_depth_and_flow(data, device):
    root = data / "tartanair_v2"
    flow = {
        "path": "flow_lcam_front",
        "kind": "flow",
        "encoding": {"name": "packed_flow", "order": "bgr", "valid": "zero"},
    }
    depth = {"path": "depth_lcam_front", "encoding": "packed_float32"}
    batch = load(device, root=root, img="image_lcam_front", depth=depth, extra={"flow": flow})
    depths, flows = (
        np.stack(
            [cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in sorted((root / each["path"]).iterdir())]
        )
        for each in (depth, flow)
    )
    assert_depth(batch, depths.view("<f4")[..., 0], np.ones(depths.shape[:3], bool))
    good = flows[..., 2:] == 0
    assert_same(batch.flow[:3].permute(0, 2, 3, 1).numpy(), (flows[..., :2] - np.float32(32768)) / 64 * good)
    assert_same(batch.flow_valid[:3, 0].numpy(), good[..., 0])
    assert not batch.flow_valid[3].any()


@pytest.mark.parametrize("name", ["hopper.pfm", "hopper_be.pfm"])
def test_pfm_in_both_byte_orders(data, device, name):
    folder = data / "format_variants" / "pillow"
    expected = np.asarray(Image.open(folder / name))[None]
    assert_depth(
        load(device, root=folder, img="hopper_gray.jpg", depth=name), expected, np.isfinite(expected)
    )


def test_a_colour_mapped_picture_is_refused_and_its_raw_depth_is_not(data, device):
    root = data / "rgbd_colormapped" / "0"
    with pytest.raises(DecodeError, match=r"raw_depth_color\.png.*looks colour-mapped"):
        load(device, root=root, img="rgb.png", depth="raw_depth_color.png")
    raw = np.asarray(Image.open(root / "raw_depth.png"))[None]
    batch = load(device, root=root, img="rgb.png", depth={"path": "raw_depth.png", "units_per_meter": 1000})
    assert_depth(batch, raw / 1000, raw != 0)


def test_iw3_ranges_follow_their_frames_through_a_shuffle(tmp_path, device):
    codes = noise((5, 8, 9), np.uint16)
    for number, frame in enumerate(codes):
        text = PngImagePlugin.PngInfo()
        if number:
            text.add_text("iw3_min_depth_value", str(number))
            text.add_text("iw3_max_depth_value", str(3 * number + 1))
        Image.fromarray(frame).save(tmp_path / f"{number}.png", pnginfo=text)
    np.save(tmp_path / "clip.npy", noise((5, 8, 9, 3)))
    batch = load(
        device,
        root=tmp_path,
        img="clip.npy",
        depth={"path": "*.png", "encoding": "frame_range"},
        shuffle=True,
    )
    numbers = batch.index.numpy()[:, None, None]
    assert_depth(batch, codes[batch.index] / 65535 * (2 * numbers + 1) + numbers, np.ones(codes.shape, bool))


@pytest.mark.parametrize("shuffle", [False, True])
def test_two_stacks_of_one_compressed_npz(tmp_path, device, shuffle):
    images, depths = noise((30, 8, 9, 3)), noise((30, 8, 9), np.uint16) / np.float32(7)
    np.savez_compressed(tmp_path / "clip.npz", images=images, depths=depths)
    batch = load(device, root=tmp_path, img="clip.npz", depth="clip.npz", shuffle=shuffle)
    assert torch.equal(batch.img, torch.from_numpy(images).permute(0, 3, 1, 2)[batch.index])
    assert_depth(batch, depths[batch.index], np.ones(depths.shape, bool))
    assert batch.file[0].endswith(f"clip.npz#{batch.index[0]}")
