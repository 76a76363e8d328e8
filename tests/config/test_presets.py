"""Each preset that has no real files here, on a small set built in its layout."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from framepipe import ConfigError, PairingError, Pipeline
from framepipe.config import presets
from framepipe.config.load import load_config
from framepipe.run.description import describe
from framepipe.survey.check import check as survey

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


def load(preset, root, device, **keys):
    with Pipeline(preset=preset, root=root, batch_size=8, device=device, **keys) as pipe:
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
    promised += " hypersim realsense colmap nerfstudio"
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


def stray_capture(root, hidden, frames=6, own_intrinsics=False):
    """As the app writes it: the first picture's time may be below 0."""
    with av.open(str(root / "rgb.mp4"), "w") as container:
        stream = container.add_stream(
            "libx264", rate=60, width=16, height=16, options={"crf": "1", "bf": "0"}
        )
        for n in range(frames):
            picture = av.VideoFrame.from_ndarray(np.full((16, 16, 3), 10 * n, np.uint8))
            picture.pts, picture.time_base = n - hidden, Fraction(1, 60)
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    build(root, None, "depth/{:06}.png", numbers=range(frames))
    header, more = "timestamp, frame, x, y, z, qx, qy, qz, qw", [""] * frames
    if own_intrinsics:
        header += ", fx, fy, cx, cy, distortion_center_x, distortion_center_y"
        more = [f", {1400 + n}, 1300, 8, 7, " + ("8.5, 7.5" if n % 2 else ", ") for n in range(frames)]
    rows = [f"{9000 + n / 60}, {n:06}, {n}, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0{more[n]}" for n in range(frames)]
    (root / "odometry.csv").write_text("\n".join([header, *rows]))
    (root / "camera_matrix.csv").write_text("1400.0, 0.0, 960.0\n0.0, 1400.0, 720.0\n0.0, 0.0, 1.0")
    for n in range(frames):
        save(root / f"confidence/{n:06}.png", np.full((2, 2), n, np.uint8))


BY_HAND = {"pair": {"offset": 1, "unmatched": "drop"}, "camera": {"poses": {"offset": 1}}}


@pytest.mark.parametrize(("hidden", "keys"), [(0, {}), (1, {}), (1, BY_HAND), (1, {"pair": "number"})])
def test_stray_counts_the_picture_that_its_video_hides(tmp_path, device, hidden, keys):
    stray_capture(tmp_path, hidden)
    batch = load("stray", tmp_path, device, **keys)
    check(batch, 1000, 1400, posed=True, numbers=range(hidden, 6))
    assert batch.confidence[:, 0, 0, 0].tolist() == list(range(hidden, 6))


def test_a_run_on_an_older_capture_is_described_as_without_the_newer_keys(tmp_path):
    stray_capture(tmp_path, hidden=0)
    without = {"pair": None, "camera": {"intrinsics": {"per_frame": None}}}
    now, before = (describe(Pipeline(preset="stray", root=tmp_path, **keys)) for keys in ({}, without))
    assert now == before


def test_stray_with_its_first_or_last_files_removed(tmp_path):
    stray_capture(tmp_path, hidden=1)
    (tmp_path / "depth/000005.png").rename(tmp_path / "last.png")
    with pytest.raises(PairingError, match=r"rgb\.mp4#0 belongs with 000001\.png"):
        load("stray", tmp_path, "cpu")
    check(load("stray", tmp_path, "cpu", pair={"unmatched": "drop"}), 1000, 1400, True, numbers=range(1, 5))
    (tmp_path / "last.png").rename(tmp_path / "depth/000005.png")
    (tmp_path / "depth/000000.png").unlink()
    check(load("stray", tmp_path, "cpu"), 1000, 1400, posed=True, numbers=range(1, 6))


def test_a_hidden_picture_is_the_advice_without_the_preset(tmp_path):
    stray_capture(tmp_path, hidden=1)
    with pytest.raises(PairingError, match=r"set pair\.count_hidden: true$"):
        Pipeline(root=tmp_path, img="rgb.mp4", depth="depth")


def test_stray_gives_each_frame_its_own_intrinsics(tmp_path, device):
    stray_capture(tmp_path, hidden=1, own_intrinsics=True)
    expected = [[[1400 + n, 0, 8], [0, 1300, 7], [0, 0, 1]] for n in (1, 3, 5)]
    assert load("stray", tmp_path, device, step=2).intrinsics.tolist() == expected
    chosen = load("stray", tmp_path, device, camera={"intrinsics": [5, 5, 1, 1]})
    assert chosen.intrinsics[:, 0, 0].tolist() == [5] * 5


def test_tartanair_with_no_flow_and_with_the_newer_files(tmp_path, device):
    for n in range(2):
        save(tmp_path / f"image_lcam_front/{n:06}_lcam_front.png", np.zeros((8, 8, 3), np.uint8))
        save(tmp_path / f"depth_lcam_front/{n:06}_lcam_front_depth.png", np.full((8, 8, 4), 64, np.uint8))
    batch = load("tartanair", tmp_path, device)
    assert ("flow" in batch, batch.intrinsics[0, :2, 2].tolist()) == (False, [319.5, 319.5])
    assert not survey(load_config(None, {"preset": "tartanair", "root": tmp_path})).faults
    with pytest.raises(ConfigError, match="does not exist"):
        load("tartanair", tmp_path, device, extra={"flow": "mine"})
    flow = np.arange(128, dtype=np.float32).reshape(8, 8, 2)
    (tmp_path / "flow_lcam_front").mkdir()
    np.savez(tmp_path / "flow_lcam_front/000000_000001_lcam_front_flow.npz", flow_fwd=flow, flow_bwd=-flow)
    np.testing.assert_array_equal(load("tartanair", tmp_path, device).flow[0].permute(1, 2, 0), flow)


def test_iw3(tmp_path, device):
    build(tmp_path, "rgb/{:08}.png", "depth/{:08}.png", numbers=(0, 1))
    stated = PngInfo()
    stated.add_text("iw3_min_depth_value", "2.0")
    stated.add_text("iw3_max_depth_value", "6.0")
    save(tmp_path / "depth/00000001.png", codes(1), pnginfo=stated)
    batch = load("iw3", tmp_path, device)
    np.testing.assert_allclose(batch.depth[:, 0], [codes(0) / 65535, 2 + 4.0 * codes(1) / 65535], rtol=1e-6)
    assert batch.valid.all()
