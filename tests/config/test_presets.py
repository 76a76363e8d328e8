"""Each preset that has no real files here, on a small set built in its layout."""

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from framepipe import Pipeline
from framepipe.config import presets
from framepipe.config.load import load_config
from tests.catalog.folders import write_video

NUMBERS = (0, 2, 10)


def codes(n):
    """Depth with a hole, the highest code, and the frame's number."""
    return np.array([[0, 65535], [1000, 5000 + n]], np.uint16)


def pose(n):
    matrix = np.eye(4)
    matrix[0, 3] = n
    return matrix


def save(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".txt":
        np.savetxt(path, array)
    else:
        Image.fromarray(array).save(path, **options)


def build(root, img, depth, poses=None, numbers=NUMBERS):
    for n in numbers:
        if img:
            save(root / img.format(n), np.full((16, 16, 3), 10 * n, np.uint8))
        save(root / depth.format(n), codes(n))
        if poses:
            save(root / poses.format(n), pose(n))


def load(preset, root, device):
    with Pipeline(preset=preset, root=root, batch_size=8, device=device) as pipe:
        (batch,) = pipe
    return batch.to("cpu")


def check(batch, units_per_meter, focal=None, posed=False, invalid=(0,), numbers=NUMBERS):
    stored = np.stack([codes(n) for n in numbers])
    valid = ~np.isin(stored, invalid)
    np.testing.assert_allclose(batch.img[:, 0, 0, 0], [10 * n for n in numbers], atol=2)
    np.testing.assert_allclose(batch.depth[:, 0], stored * valid / units_per_meter, rtol=2e-7)
    np.testing.assert_array_equal(batch.valid[:, 0], valid)
    assert (None if batch.intrinsics is None else batch.intrinsics[0, 0, 0]) == focal
    if posed:
        np.testing.assert_array_equal(batch.pose, [pose(n) for n in numbers])
        assert batch.pose_valid.all()


def test_the_presets():
    promised = "tum redwood 7scenes scannet replica kitti nyu tartanair stray azure_kinect iw3"
    assert presets.names() == sorted(promised.split())


@pytest.mark.parametrize("name", presets.names())
def test_a_copy_of_a_preset_means_the_same(tmp_path, name):
    (tmp_path / "copy.yaml").write_text(presets.text(name), encoding="utf-8")
    copy = load_config(tmp_path / "copy.yaml", {})
    assert copy.model_copy(update={"preset": name}) == load_config(None, {"preset": name, "root": tmp_path})
    assert presets.text(name).startswith("# ")


@pytest.mark.parametrize(("folder", "log"), [("image", "apartment.log"), ("color", "trajectory.log")])
def test_redwood(tmp_path, device, folder, log):
    build(tmp_path, folder + "/{:05}.jpg", "depth/{:05}.png")
    blocks = [
        f"{i} {i} {i + 1}\n" + "\n".join(" ".join(map(str, row)) for row in pose(n))
        for i, n in enumerate(NUMBERS)
    ]
    (tmp_path / log).write_text("\n".join(blocks))
    (tmp_path / "odometry.log").write_text(blocks[0])
    check(load("redwood", tmp_path, device), 1000, 525, posed=True)


@pytest.mark.parametrize("extension", ["png", "jpg"])
def test_7scenes(tmp_path, device, extension):
    build(tmp_path, "frame-{:06}.color." + extension, "frame-{:06}.depth.png", "frame-{:06}.pose.txt")
    check(load("7scenes", tmp_path, device), 1000, 585, posed=True, invalid=(0, 65535))


def test_scannet(tmp_path, device):
    build(tmp_path, "color/{}.jpg", "depth/{}.png", "pose/{}.txt")
    save(tmp_path / "intrinsic/intrinsic_color.txt", np.diag([1170, 1170, 1, 1]))
    save(tmp_path / "intrinsic/intrinsic_depth.txt", np.diag([577, 577, 1, 1]))
    check(load("scannet", tmp_path, device), 1000, 1170, posed=True)
    save(tmp_path / "pose/2.txt", np.full((4, 4), -np.inf))
    batch = load("scannet", tmp_path, device)
    assert batch.pose_valid.tolist() == [True, False, True]
    assert batch.pose.isfinite().all()


def test_replica(tmp_path, device):
    build(tmp_path, "results/frame{:06}.jpg", "results/depth{:06}.png")
    save(tmp_path / "traj.txt", [pose(n).ravel() for n in NUMBERS])
    check(load("replica", tmp_path, device), 6553.5, 600, posed=True)


def test_kitti(tmp_path, device):
    root = tmp_path / "2011_09_26_drive_0001_sync"
    build(root, "image_02/data/{:010}.png", "proj_depth/groundtruth/image_02/{:010}.png")
    save(root / "image_02/data/0000000001.png", np.zeros((16, 16, 3), np.uint8))
    check(load("kitti", root, device), 256)


def test_nyu(tmp_path, device):
    build(tmp_path, "rgb_{:05}.jpg", "sync_depth_{:05}.png")
    check(load("nyu", tmp_path, device), 1000)


def test_stray(tmp_path, device):
    write_video(tmp_path / "rgb.mkv", 3)
    (tmp_path / "rgb.mkv").rename(tmp_path / "rgb.mp4")
    build(tmp_path, None, "depth/{:06}.png", numbers=range(3))
    for n in range(3):
        save(tmp_path / f"confidence/{n:06}.png", np.full((2, 2), n, np.uint8))
    (tmp_path / "camera_matrix.csv").write_text("1400.0, 0.0, 960.0\n0.0, 1400.0, 720.0\n0.0, 0.0, 1.0")
    rows = "".join(f"{9000 + n / 60}, {n:06}, {n}, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0\n" for n in range(3))
    (tmp_path / "odometry.csv").write_text("timestamp, frame, x, y, z, qx, qy, qz, qw\n" + rows)
    batch = load("stray", tmp_path, device)
    check(batch, 1000, 1400, posed=True, numbers=range(3))
    assert batch.confidence[:, 0, 0, 0].tolist() == [0, 1, 2]


def test_iw3(tmp_path, device):
    build(tmp_path, "rgb/{:08}.png", "depth/{:08}.png", numbers=(0, 1))
    stated = PngInfo()
    stated.add_text("iw3_min_depth_value", "2.0")
    stated.add_text("iw3_max_depth_value", "6.0")
    save(tmp_path / "depth/00000001.png", codes(1), pnginfo=stated)
    batch = load("iw3", tmp_path, device)
    np.testing.assert_allclose(batch.depth[:, 0], [codes(0) / 65535, 2 + 4.0 * codes(1) / 65535], rtol=1e-6)
    assert batch.valid.all()
