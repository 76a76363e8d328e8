"""The real Azure Kinect and RealSense frames, against OpenCV and each device's own numbers."""

import json

import cv2
import numpy as np
import pytest

from framepipe import ConfigError, Pipeline
from framepipe.config.load import load_config
from framepipe.process import Colorize, Points
from framepipe.survey.check import check
from framepipe.survey.preview import preview
from tests.transforms.rigs import project, rays, transformed


def keys_of(data, name):
    if name == "kinect":
        return {"preset": "azure_kinect", "root": data / "azure_kinect_mkv"}
    return {"preset": "realsense", "root": data / "realsense_bag", "pair": {"tolerance_s": 0.2}}


def first(**keys):
    with Pipeline(**{"device": "cpu", **keys}) as pipe:
        return pipe.fetch([0])


def of(batch, name):
    return None if batch[name] is None else batch[name][0].numpy(force=True)


def test_the_kinects_numbers_are_those_of_its_sdk(data):
    batch = first(**keys_of(data, "kinect"))
    text = (data / "azure_kinect_mkv/recording.mkv").read_bytes().decode("latin-1")
    stated = json.JSONDecoder().raw_decode(text, text.index('{"Calib'))[0]["CalibrationInformation"][
        "Cameras"
    ]
    for own, sensor, binned, corner in zip(
        ("depth_", ""), stated, ((1024, 1024), (1280, 960)), ((192, 180), (0, 120)), strict=True
    ):
        terms = np.array(sensor["Intrinsics"]["ModelParameters"])
        matrix = of(batch, f"{own}intrinsics")
        np.testing.assert_allclose(matrix.diagonal()[:2], terms[2:4] * binned, rtol=1e-6)
        np.testing.assert_allclose(matrix[:2, 2], terms[:2] * binned - corner - 0.5, rtol=1e-6)
        np.testing.assert_allclose(
            of(batch, f"{own}distortion"), terms[[4, 5, 13, 12, 6, 7, 8, 9]], rtol=1e-6
        )
    place = np.c_[np.reshape(stated[1]["Rt"]["Rotation"], (3, 3)), stated[1]["Rt"]["Translation"]]
    np.testing.assert_allclose(of(batch, "depth_to_img")[:3], place, atol=1e-7)


def test_the_realsenses_numbers(data):
    batch = first(**keys_of(data, "realsense"))
    found = batch.depth_intrinsics[0, 0, 0], batch.intrinsics[0, 0, 0], 1000 * batch.depth_to_img[0, 0, 3]
    np.testing.assert_allclose(found, (390.431, 613.204, 14.3), atol=0.05)


def assert_within_a_millimetre(keys, device):
    raw = first(**keys, device=device)
    depth, valid = of(raw, "depth")[0], of(raw, "valid")[0]
    seen = rays(depth.shape, of(raw, "depth_intrinsics"), of(raw, "depth_distortion")) * depth[..., None]
    expected, fields = transformed(seen, of(raw, "depth_to_img"))[valid], Points()(raw)
    assert (of(fields, "points_valid")[0] == valid).all()
    assert np.linalg.norm(of(fields, "points")[:, valid].T - expected, axis=1).max() < 1e-4

    batch = first(**keys, device=device, transforms=["undistort", "register"])
    column, row = np.rint(project(expected, of(batch, "intrinsics"))).astype(int).T
    height, width = batch.img.shape[-2:]
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    inside[inside] = of(batch, "img_valid")[0, row[inside], column[inside]]
    found = of(batch, "depth")[0, row[inside], column[inside]]
    nearer = expected[inside, 2] - found
    # The rest are hidden from the image, or share a pixel with a neighbour where depth is the finer.
    assert (found > 0).mean() > 0.995 and (abs(nearer) < 1e-3).mean() > 0.9 and np.median(abs(nearer)) < 1e-5


def test_kinect_points(data, device):
    assert_within_a_millimetre(keys_of(data, "kinect"), device)


def test_realsense_points(data):
    assert_within_a_millimetre(keys_of(data, "realsense"), "cpu")


def test_each_track_has_its_own_camera(data):
    keys = keys_of(data, "kinect")
    batch = first(**keys, img={"track": "IR"})
    assert round(float(batch.intrinsics[0, 0, 0])) == 505 and batch.depth_intrinsics is None
    batch = first(
        **keys,
        extra={"ir": {"path": "*.mkv", "track": "IR", "kind": "mask"}},
        camera={"depth": {"streams": ["ir"]}},
        transforms=["register"],
    )
    assert batch.ir.shape == batch.depth.shape == (1, 1, 720, 1280) and batch.ir.any()


def test_what_the_preset_did_without_a_calibration_it_still_does(data):
    keys = keys_of(data, "kinect")
    batch = first(**keys, camera={"intrinsics": [9, 9, 4, 4]})
    assert batch.intrinsics[0, 0, 0] == 9 and batch.distortion is None and batch.depth_intrinsics is None
    assert first(**keys, img={"region": "left"}).intrinsics is None
    halved = first(**keys, transforms=[lambda batch: {"img": batch.img[..., ::2, ::2]}])
    assert halved.img.shape[-1] == 640 and halved.intrinsics is None and halved.distortion is None
    stored = first(**keys, depth={"units_per_meter": None})
    with pytest.raises(ConfigError, match="units_per_meter"):
        Points()(stored)
    assert Pipeline(**keys).state_dict() == Pipeline(**keys, camera=None).state_dict()


def test_a_video_without_a_calibration_is_refused(sample_media):
    with pytest.raises(ConfigError, match="lacks an Azure Kinect's calibration"):
        Pipeline(root=sample_media, img="depth.mkv", camera="depth.mkv")


@pytest.mark.parametrize("name", ["kinect", "realsense"])
def test_check_warns_until_depth_is_registered(data, name):
    def warned(**keys):
        report = check(load_config(None, {**keys_of(data, name), "device": "cpu", **keys}))
        assert not report.faults
        return [each for each in report.warnings if "regist" in each or "shape" in each]

    assert len(warned()) == len(warned(camera=None)) == 1
    assert not warned(transforms=["register"])


def test_preview_lays_depth_over_colour(sample_media, tmp_path):
    keys = {
        "root": sample_media,
        "img": "rgb",
        "depth": {"path": "depth", "units_per_meter": 1000},
        "device": "cpu",
    }
    colours = Colorize(near=1, far=5)
    preview(load_config(None, keys), str(tmp_path / "over.png"), colours, samples=1, overlay=True)
    batch = first(**keys)
    tile = cv2.imread(str(tmp_path / "over.png"))[8:248, 8:328, ::-1].transpose(2, 0, 1)
    expected = of(batch, "img") / 2 + of(colours(batch), "colorize") / 2
    assert abs(tile - expected).max() <= 1
    with pytest.raises(ConfigError, match="no depth"):
        preview(load_config(None, keys | {"depth": None}), str(tmp_path / "none.png"), colours, overlay=True)
