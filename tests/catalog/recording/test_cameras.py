import numpy as np
import pytest

from framepipe import ConfigError, Pipeline
from tests.catalog.cameras.calibration.test_recorded import first
from tests.catalog.recording import bags


def bag(folder, name, depth_focal, apart=None):
    made = bags.Bag().pairs(1)
    for topic, focal in (("color", 8), ("depth", depth_focal)):
        made.camera_info(f"/camera/{topic}/camera_info", [[focal, 0, 4.5], [0, focal, 2.5], [0, 0, 1]])
    return (made if apart is None else made.static("cam", "depth", (apart, 0, 0))).save(folder, name)


def test_each_bag_has_its_own_cameras_and_aligned_depth_none(tmp_path):
    paths = [bag(tmp_path, "a", 6, 0.05), bag(tmp_path, "b", 8)]
    keys = {"root": tmp_path, "camera": "*.bag", "device": "cpu"}
    with Pipeline(**bags.streams(paths, units_per_meter=1000), **keys) as pipe:
        batch = pipe.fetch([0, 1])
    assert batch.depth_intrinsics[:, 0, 0].tolist() == [6, 8]
    assert batch.depth_to_img[:, 0, 3].tolist() == pytest.approx([0.05, 0])
    aligned = first(**bags.streams(paths[1:], units_per_meter=1000), **keys)
    assert aligned.depth_intrinsics is None and aligned.intrinsics is not None


def test_a_bag_that_does_not_place_its_depth_camera(tmp_path, caplog):
    path = bag(tmp_path, "a", 6)
    keys = {**bags.streams([path], units_per_meter=1000), "transforms": ["register"]}
    with pytest.raises(ConfigError, match="where depth's own camera is"):
        first(**keys, camera=path)
    assert "tf_static" in caplog.text
    by_hand = {"intrinsics": [8, 8, 4.5, 2.5], "to_img": np.eye(4)}
    np.testing.assert_allclose(
        first(**keys, camera={"path": path, "depth": by_hand}).depth[0, 0], bags.depth(0) / 1000, rtol=1e-6
    )


@pytest.mark.parametrize(
    ("img", "depth", "baseline", "expected"),
    [
        ("image_raw", "image_raw", 0, (-0.25, None, None)),
        ("image_corrected", "image_raw", 0, (-0.25, None, None)),
        ("image_rect", "image_rect", 0, (None, None, None)),
        ("image_raw", "image_rect", 0, (-0.25, None, 0)),
        ("image_rect_color", "image_raw", 0, (None, -0.25, 0)),
        ("image_rect", "image_rect", 0.125, (None, None, -0.125)),
    ],
)
def test_one_matrix_and_frame_may_still_be_two_cameras(tmp_path, img, depth, baseline, expected):
    made, matrix = bags.Bag(), [[8, 0, 4.5], [0, 8, 2.5], [0, 0, 1]]
    made.image(f"/a/{img}", bags.colour(0), "rgb8").image(f"/b/{depth}", bags.depth(0), "16UC1")
    for folder, apart in (("a", baseline), ("b", 0)):
        made.camera_info(f"/{folder}/camera_info", matrix, [-0.25], p=np.c_[matrix, [-8 * apart, 0, 0]])
    path = made.save(tmp_path)
    batch = first(
        img={"path": path, "track": "/a/*"},
        depth={"path": path, "track": "/b/*", "units_per_meter": 1000},
        camera=path,
    )
    found = (batch.distortion, 0), (batch.depth_distortion, 0), (batch.depth_to_img, 3)
    assert tuple(None if each is None else each.flatten()[at].item() for each, at in found) == expected
