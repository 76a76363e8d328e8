import json
import math

import numpy as np
import pytest
from PIL import Image

from framepipe import ConfigError, PairingError, Pipeline
from framepipe.survey.draft import draft_pipeline

TOP = {"fl_x": 50, "fl_y": 52, "cx": 41, "cy": 29, "w": 80, "h": 60}


def scene(root, top=TOP, first=None, more=True):
    """Two frames, listed out of the order of their names."""
    frames = []
    for name, value in (("b", 2), ("a", 1)):
        frame = {"file_path": f"./images/{name}.png", "transform_matrix": np.eye(4).tolist()}
        files = {"images": np.full((60, 80, 3), value, np.uint8), "images_4": np.zeros((15, 20, 3), np.uint8)}
        if more:
            frame |= {"depth_file_path": f"z/{value}.png", "mask_path": f"m\\{name}.png"}
            files |= {
                "z": np.full((60, 80), value * 1000, np.uint16),
                "m": np.full((60, 80), value, np.uint8),
            }
        for folder, pixels in files.items():
            (root / folder).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(root / folder / f"{value if folder == 'z' else name}.png")
        frames.append(frame)
    frames[0] |= first or {}
    (root / "transforms.json").write_text(json.dumps({**top, "frames": frames}), encoding="utf-8-sig")
    return root


def whole(root, **keys):
    with Pipeline(**{"preset": "nerfstudio", "root": root, "device": "cpu", **keys}) as pipe:
        return pipe.fetch(range(len(pipe)))


@pytest.mark.parametrize(
    ("name", "focal"), [("blender", 25 / math.tan(0.6911112070083618 / 2)), ("per_frame", 50)]
)
def test_real_files(data, device, caplog, name, focal):
    batch = whole(data / "nerfstudio" / name, device=device).to("cpu")
    np.testing.assert_allclose(
        batch.intrinsics[0], [[focal, 0, 24.5], [0, focal, 24.5], [0, 0, 1]], rtol=1e-6
    )
    # These cameras look at the origin, with the world's z upwards.
    origin = batch.pose[0].inverse()[:3, 3]
    assert origin[:2].abs().max() < 1e-4 and origin[2] > 4 and batch.pose[0, 2, 1] < 0
    assert batch.depth is None and not batch.extra and not caplog.text


def test_it_names_images_depth_and_masks_in_its_own_order(tmp_path):
    batch = whole(scene(tmp_path))
    assert [batch[name][:, 0, 0, 0].tolist() for name in ("img", "depth", "mask")] == [[2, 1]] * 3
    assert batch.intrinsics[1].tolist() == [[50, 0, 40.5], [0, 52, 28.5], [0, 0, 1]]


@pytest.mark.parametrize(
    "keys",
    [
        {"camera": "transforms.json"},
        {"img": "transforms.json"},
        {"pair": {"list": "transforms.json"}},
        {"img": "images", "camera": "transforms.json"},
    ],
    ids=str,
)
def test_one_mention_is_enough(tmp_path, keys):
    batch = whole(scene(tmp_path, first={"fl_x": 70}, more=False), preset=None, **keys)
    assert dict(zip(batch.img[:, 0, 0, 0].tolist(), batch.intrinsics[:, 0, 0].tolist(), strict=True)) == {
        2: 70,
        1: 50,
    }


@pytest.mark.parametrize("keys", [{}, {"preset": None, "camera": "transforms.json"}], ids=str)
def test_reduced_copies_get_scaled_intrinsics(tmp_path, keys):
    batch = whole(scene(tmp_path), img="images_4", **keys)
    assert batch.intrinsics[0].tolist() == [[12.5, 0, 9.75], [0, 13, 6.75], [0, 0, 1]]


@pytest.mark.parametrize(
    ("lens", "distortion", "fisheye"),
    [
        ({"k1": 1, "k2": 2, "k3": 3, "p1": 5, "p2": 6}, [1, 2, 5, 6, 3, 0, 0, 0], False),
        ({"distortion_params": [1, 2, 3, 0, 5, 6]}, [1, 2, 5, 6, 3, 0, 0, 0], False),
        ({"camera_model": "OPENCV_FISHEYE", "k1": 1, "k4": 4, "p1": 0}, [1, 0, 0, 4, 0, 0, 0, 0], True),
        ({"is_fisheye": True}, [0] * 8, True),
    ],
)
def test_lenses(tmp_path, lens, distortion, fisheye):
    batch = whole(scene(tmp_path, TOP | lens))
    assert batch.distortion[1].tolist() == distortion and (batch.is_fisheye is not None) == fisheye


@pytest.mark.parametrize(
    ("top", "numbers"),
    [
        ({"camera_angle_x": math.pi / 2}, [40, 40, 39.5, 29.5]),
        (
            {"camera_angle_x": math.pi / 2, "camera_angle_y": math.pi / 2, "w": 160, "h": 120},
            [40, 30, 39.5, 29.5],
        ),
        ({"fl_x": 50}, [50, 50, 39.5, 29.5]),
        ({"fl_y": "50", "cx": 10, "cy": 20}, [50, 50, 9.5, 19.5]),
    ],
)
def test_what_is_not_stated_follows_from_the_image(tmp_path, top, numbers):
    np.testing.assert_allclose(whole(scene(tmp_path, top)).intrinsics[0, [0, 1, 0, 1], [0, 1, 2, 2]], numbers)


def test_a_scale_is_taken_out_and_a_lost_pose_flagged(tmp_path, caplog):
    scaled = [[0, -2, 0, 1], [2, 0, 0, 2], [0, 0, 2, 3]]
    batch = whole(scene(tmp_path, first={"transform_matrix": scaled}))
    assert batch.pose[0].tolist() == [[0, 1, 0, 1], [1, 0, 0, 2], [0, 0, -1, 3], [0, 0, 0, 1]]
    for lost in (None, np.zeros((4, 4)).tolist()):
        batch = whole(scene(tmp_path, first={"transform_matrix": lost, "rolling_shutter": 1}))
        assert batch.pose_valid.tolist() == [False, True]
    assert "not read: rolling_shutter" in caplog.text


def test_a_missing_file_may_be_dropped(tmp_path):
    scene(tmp_path, first={"depth_file_path": "z/9.png"})
    with pytest.raises(PairingError, match=r"(?s)frame 0: there is no file 'z/9\.png' for depth.*drop"):
        whole(tmp_path)
    assert whole(tmp_path, pair={"unmatched": "drop"}).depth[:, 0, 0, 0].tolist() == [1]


@pytest.mark.parametrize(
    ("top", "keys", "message"),
    [
        (TOP | {"camera_model": "EQUIRECTANGULAR"}, {}, "camera model EQUIRECTANGULAR is not read"),
        (TOP | {"k4": 0.1}, {}, "k4 is 0.1"),
        (TOP | {"fl_x": [1]}, {}, r"fl_x is \[1\], not a number"),
        (TOP | {"h": 40}, {}, "no even scaling of its camera's 80x40"),
        ({"camera_angle_x": 40}, {}, "radians"),
        ({}, {}, "no focal length"),
        (TOP, {"camera": {"intrinsics": "transforms.json"}}, "camera.intrinsics: .* holds whole cameras"),
        (TOP, {"camera": {"poses": "transforms.json"}}, "camera.poses: .* holds whole cameras"),
        (TOP, {"camera": "K.json"}, "(?s)no list of frames.*camera.intrinsics"),
        (TOP, {"pair": {"list": "cut.json"}}, "not valid JSON"),
    ],
)
def test_mistakes_are_named(tmp_path, top, keys, message):
    (tmp_path / "K.json").write_text(json.dumps(TOP))
    (tmp_path / "cut.json").write_text('{"frames": [')
    with pytest.raises(ConfigError, match=message):
        whole(scene(tmp_path, top), **keys)


def test_init_knows_it(tmp_path):
    draft = draft_pipeline(str(scene(tmp_path)), str(tmp_path))
    assert (draft.preset, draft.samples, draft.faults) == ("nerfstudio", 2, [])


def test_a_glob_of_several_splits_is_refused(tmp_path):
    text = (scene(tmp_path) / "transforms.json").read_bytes()
    for split in ("test", "train"):
        (tmp_path / f"transforms_{split}.json").write_bytes(text)
    assert len(whole(tmp_path).file) == 2
    with pytest.raises(ConfigError, match=r"matches .*transforms_test\.json, .*transforms_train\.json"):
        whole(tmp_path, pair={"list": "transforms_*.json"})


def test_a_box_of_the_frames_shape_is_no_smaller_copy(tmp_path):
    img = {"region": [40, 30, 40, 30]}
    with pytest.raises(ConfigError, match=r"img\.region is \[40, 30, 40, 30\]"):
        whole(scene(tmp_path), img=img)
    own = whole(scene(tmp_path, TOP | {"w": 40, "h": 30, "cx": 21, "cy": 14}), img=img)
    assert own.intrinsics[0].tolist() == [[50, 0, 20.5], [0, 52, 13.5], [0, 0, 1]]


def test_null_says_nothing(tmp_path):
    nulls = dict.fromkeys(("k1", "fl_y", "camera_model", "depth_file_path", "mask_path"))
    batch = whole(scene(tmp_path, TOP | {"k1": 0.25}, nulls, more=False))
    assert batch.depth is None and not batch.extra
    assert (batch.distortion[:, 0].tolist(), batch.intrinsics[:, 1, 1].tolist()) == ([0.25] * 2, [52] * 2)
