"""Other people's captures through the public Pipeline, against a plain read of the same files."""

import av
import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from framepipe import DecodeError, Pipeline


def whole(device, **keys):
    """Every sample in one batch, on the host."""
    with Pipeline(device=device, batch_size=200, **keys) as pipe:
        (batch,) = pipe
    assert batch.img.device == device
    return batch.to("cpu")


def stored(paths):
    return np.stack([np.asarray(Image.open(path)) for path in paths])


def assert_colour(batch, paths):
    assert batch.file == [str(path) for path in paths]
    expected = np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])
    error = np.abs(batch.img.permute(0, 2, 3, 1).numpy().astype(np.int16) - expected)
    assert (error <= 3).mean() >= 0.99 if paths[0].suffix == ".jpg" else not error.any()


def assert_metres(batch, codes, units_per_meter):
    np.testing.assert_allclose(batch.depth[:, 0], codes / units_per_meter, rtol=2e-7)
    np.testing.assert_array_equal(batch.valid[:, 0], codes != 0)


def reproject(batch, one, two):
    """Where each pixel of frame `one` lands in frame `two`: its column, row and depth."""
    depth, intrinsics = batch.depth[one, 0].double(), batch.intrinsics[one].double()
    v, u = torch.meshgrid(*(torch.arange(side, dtype=torch.float64) for side in depth.shape), indexing="ij")
    points = torch.stack([u, v, torch.ones_like(u)], -1) @ intrinsics.inverse().T * depth[..., None]
    move = batch.pose[two].double().inverse() @ batch.pose[one].double()
    x, y, z = ((points @ move[:3, :3].T + move[:3, 3]) @ intrinsics.T).unbind(-1)
    return x / z, y / z, z


def depth_gap(batch, one, two):
    """The median distance between what two frames measure of the same surfaces."""
    u, v, z = reproject(batch, one, two)
    height, width = z.shape
    seen = batch.valid[one, 0] & (u >= 0) & (u <= width - 1) & (v >= 0) & (v <= height - 1)
    there = batch.depth[two, 0][v[seen].round().long(), u[seen].round().long()]
    return float((there - z[seen])[there > 0].abs().median())


@pytest.mark.parametrize(
    "keys", [{}, {"pair": {"list": "rgbd_assoc.txt"}}, {"img": "rgb.txt", "depth": "depth.txt"}], ids=str
)
def test_tum(data, device, keys):
    root = data / "tum_fr1_rpy"
    batch = whole(device, preset="tum", root=root, **keys)
    lines = [line.split() for line in (root / "rgbd_assoc.txt").read_text().splitlines()]
    assert_colour(batch, [root / line[1] for line in lines])
    assert_metres(batch, stored(root / line[3] for line in lines), 5000)
    assert batch.timestamp.tolist() == [float(line[0]) for line in lines]
    track = np.loadtxt(root / "groundtruth.txt")
    places = [np.interp(batch.timestamp, track[:, 0], track[:, axis]) for axis in (1, 2, 3)]
    np.testing.assert_allclose(batch.pose[:, :3, 3].T, places, atol=1e-6)
    assert batch.pose_valid.all()


def test_tum_frames_overlap_under_their_poses(data):
    batch = whole(torch.device("cpu"), preset="tum", root=data / "tum_fr1_rpy")
    assert max(depth_gap(batch, n, n + 1) for n in range(13)) < 0.015
    far = depth_gap(batch, 0, 13)
    batch.pose = batch.pose.inverse()
    assert far < 0.03 < depth_gap(batch, 0, 13)


def test_redwood(data, device):
    root = data / "redwood_livingroom1"
    batch = whole(device, preset="redwood", root=root)
    assert_colour(batch, sorted(root.glob("image/*")))
    assert_metres(batch, stored(sorted(root.glob("depth/*"))), 1000)
    assert batch.pose is None


def test_tartanair(data, device):
    root = data / "tartanair_v2"
    batch = whole(device, preset="tartanair", root=root)
    assert_colour(batch, sorted(root.glob("image_*/*")))
    depths = [
        cv2.imread(str(path), cv2.IMREAD_UNCHANGED).view("<f4") for path in sorted(root.glob("depth_*/*"))
    ]
    np.testing.assert_array_equal(batch.depth[:, 0], np.stack(depths)[..., 0])
    assert not batch.flow_valid[3].any()
    for n, path in enumerate(sorted(root.glob("flow_*/*"))):
        codes = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
        good = codes[..., 2] == 0
        np.testing.assert_array_equal(batch.flow_valid[n, 0], good)
        flow = batch.flow[n].permute(1, 2, 0).numpy()
        np.testing.assert_array_equal(flow[good], (codes[good][:, :2] - 32768.0) / 64)
        # The camera's motion explains the flow only if the axes and the intrinsics are right.
        u, v, _ = reproject(batch, n, n + 1)
        motion = torch.stack([u - torch.arange(640), v - torch.arange(640)[:, None]], -1).numpy()
        assert np.median(np.abs(motion - flow)[good]) < 0.05


def test_hololens(data, device):
    root = data / "hololens_dvmvs"
    depth, camera = {"path": "depth", "units_per_meter": 1000}, {"intrinsics": "K.txt", "poses": "poses.txt"}
    batch = whole(device, root=root, img="images", depth=depth, camera=camera)
    assert_colour(batch, sorted(root.glob("images/*")))
    assert_metres(batch, stored(sorted(root.glob("depth/*"))), 1000)
    np.testing.assert_allclose(batch.intrinsics[6], np.loadtxt(root / "K.txt"), rtol=1e-7)
    np.testing.assert_allclose(batch.pose.flatten(1), np.loadtxt(root / "poses.txt"), atol=1e-6)


def test_iphone_depth_keeps_its_own_size(data, device):
    root = data / "iphone_arkit_frame"
    batch = whole(device, root=root, img="*.jpg", depth={"path": "*.png", "units_per_meter": 1000})
    assert_colour(batch, [root / "image.jpg"])
    assert_metres(batch, stored([root / "arkit_depth.png"]), 1000)


def test_infinigen(data, device):
    root = data / "infinigen_npy"
    depth = {"path": "depths", "max": 1e9}
    batch = whole(device, root=root, img="images", depth=depth, camera={"intrinsics": "cameras"})
    assert_colour(batch, sorted(root.glob("images/*")))
    values = np.stack([np.load(path) for path in sorted(root.glob("depths/*"))])
    np.testing.assert_array_equal(batch.depth[:, 0], np.where(values > 1e9, 0, values))
    assert batch.intrinsics[0].tolist() == [[240, 0, 256], [0, 240, 144], [0, 0, 1]]


def test_cleargrasp(data, device):
    import OpenEXR

    root = data / "cleargrasp_exr"
    extra = {"opaque": {"path": "*-opaque-depth-img.exr", "kind": "depth"}}
    camera = {"intrinsics": "camera_intrinsics.yaml"}
    batch = whole(
        device, root=root, img="*-transparent-rgb*", depth="*-transparent-depth*", extra=extra, camera=camera
    )
    assert_colour(batch, sorted(root.glob("*-transparent-rgb*")))
    for name, got, valid in (
        ("transparent", batch.depth, batch.valid),
        ("opaque", batch.opaque, batch.opaque_valid),
    ):
        for n, path in enumerate(sorted(root.glob(f"*-{name}-depth*"))):
            with OpenEXR.File(str(path), separate_channels=True) as file:
                values = file.channels()["R"].pixels.astype(np.float32)
            np.testing.assert_array_equal(got[n, 0], np.nan_to_num(values, posinf=0))
            np.testing.assert_array_equal(valid[n, 0], np.isfinite(values))
    assert batch.intrinsics[0].tolist() == [[921, 0, 642], [0, 921, 359], [0, 0, 1]]


def test_raw_depth_loads_and_its_picture_is_refused(data, device):
    root = data / "rgbd_colormapped/0"
    batch = whole(device, root=root, img="rgb.png", depth="raw_depth.png")
    np.testing.assert_array_equal(batch.depth[:, 0], stored([root / "raw_depth.png"]))
    with pytest.raises(DecodeError, match=r"(?s)raw_depth_color\.png.*looks colour-mapped"):
        whole(device, root=root, img="rgb.png", depth="raw_depth_color.png")


@pytest.mark.parametrize("root", ["azure_kinect_mkv", "azure_kinect_mkv/recording.mkv"])
def test_azure_kinect(data, device, root):
    batch = whole(device, preset="azure_kinect", root=data / root)
    with av.open(str(data / "azure_kinect_mkv/recording.mkv")) as container:
        colour, depth = (stream.codec_context for stream in container.streams.video[:2])
        packets = [bytes(packet) for packet in container.demux(video=1) if packet.size]
        assert batch.img.shape == (len(packets), 3, colour.height, colour.width)
        codes = np.frombuffer(b"".join(packets), ">u2").reshape(-1, depth.height, depth.width)
    assert_metres(batch, codes, 1000)
    assert batch.sequence == ["recording"]


def test_a_video_with_a_depth_video(data, device):
    root = data / "video_rgb_plus_depth"
    depth = {"path": "*_depth.mp4", "range": "full"}
    batch = whole(device, root=root, img="*_video.mp4", depth=depth, start=-3)
    assert batch.file == [f"{root / 'example1_input_video.mp4'}#{n}" for n in (118, 119, 120)]
    with av.open(str(root / "example1_depth.mp4")) as container:
        lumas = [frame.to_ndarray()[: frame.height] for n, frame in enumerate(container.decode()) if n >= 118]
    np.testing.assert_array_equal(batch.depth[:, 0], lumas)
