import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from framepipe import ConfigError, PairingError, Pipeline
from framepipe.catalog.build import examine
from framepipe.catalog.cameras.calibration import colmap
from framepipe.catalog.cameras.calibration.colmap import KNOWN_MODELS
from framepipe.config.load import load_config
from framepipe.survey.draft import draft_pipeline
from tests.catalog.folders import catalog_of, touch
from tests.transforms.rigs import project, transformed

TERMS = {"f": 1800, "fx": 1850, "fy": 1830, "cx": 950.25, "cy": 545.5, "k": -0.08, "k1": -0.1, "k2": 0.03}
TERMS |= {"k3": 0.01, "k4": -0.004, "k5": 0.002, "k6": 0.001, "p1": 0.003, "p2": -0.002}
POSE = "1 0 0 0 1 2 3"


def small_model(
    root, cameras="7 PINHOLE 80 60 50 52 40 30", images=None, files=("a.png", "b.png"), size=(80, 60)
):
    (root / "sparse/0").mkdir(parents=True)
    (root / "sparse/0/cameras.txt").write_text(cameras, encoding="utf-8")
    images = f"0 {POSE} 7 b.png\n\n5 {POSE} 7 a.png\n1.5 2.5 -1\n" if images is None else images
    (root / "sparse/0/images.txt").write_bytes(images.encode())
    for name in files:
        (root / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size).save(root / "images" / name)
    return root


def whole(root, **keys):
    with Pipeline(**{"preset": "colmap", "root": root, "device": "cpu", **keys}) as pipe:
        return pipe.fetch(range(len(pipe)))


def mark_pixels(batch):
    """Each pixel's place in COLMAP's convention, which the transforms then move as they do the picture."""
    rows, columns = torch.meshgrid(*map(torch.arange, batch.img.shape[-2:]), indexing="ij")
    return {"place": (torch.stack([columns, rows]) + 0.5).expand(len(batch.img), -1, -1, -1)}


@pytest.mark.parametrize("model", KNOWN_MODELS)
def test_sparse_points_reproject_as_through_pycolmap(data, tmp_path, model):
    pycolmap = pytest.importorskip("pycolmap")
    if model not in pycolmap.CameraModelId.__members__:
        pytest.skip(f"this pycolmap has no {model}")
    scene = pycolmap.Reconstruction(data / "colmap/text/reconstruction")
    camera = scene.cameras[1]
    camera.model = pycolmap.CameraModelId.__members__[model]
    camera.params = [TERMS[name] for name in camera.params_info.split(", ")]
    images = sorted(scene.images.values(), key=lambda image: image.name)[1:3]
    crop, resize = {"random_crop": [600, 900]}, {"resize": [150, 300]}
    enlarging = {"fit": [1200, 1300]}, {"random_resized_crop": {"size": [1200, 1300], "scale": [0.1, 0.3]}}
    for write, steps in (
        (scene.write_text, [mark_pixels]),
        (
            scene.write_binary,
            [mark_pixels, crop, {"flip": "horizontal"}, {"pad": {"size": 920, "align": "center"}}],
        ),
        (scene.write_binary, [{"flip": "vertical"}, resize]),
        (scene.write_text, [resize, "undistort"]),
        *((scene.write_binary, [mark_pixels, step]) for step in enlarging),
    ):
        shutil.rmtree(tmp_path), tmp_path.mkdir(), write(tmp_path)
        batch = whole(data / "colmap/text", camera=tmp_path, transforms=steps, start=1, stop=3)
        mirror = [-1 if {"flip": axis} in steps else 1 for axis in ("horizontal", "vertical", "none")]
        for n, image in enumerate(images):
            world = np.array(
                [scene.points3D[each.point3D_id].xyz for each in image.points2D if each.has_point3D()]
            )
            seen = image.cam_from_world() * world
            expected = camera.img_from_cam(seen)
            if "undistort" in steps:
                expected = project(seen, camera.calibration_matrix())
            if resize in steps:
                expected = (expected * mirror[:2] + [0, 1079 * (mirror[1] < 0)]) * [
                    300 / 1919,
                    150 / 1079,
                ] - 0.5
            elif steps[-1] in enlarging:  # so the corners of the part that was taken are among the pixels
                first, last = batch.place[n, :, 0, 0].numpy() - 0.5, batch.place[n, :, -1, -1].numpy() + 0.5
                expected = (expected - first) * [1300, 1200] / (last - first) - 0.5
            else:
                expected = (expected - batch.place[n, :, 460, 460].numpy()) * mirror[:2] + 460
            found = project(
                transformed(world * mirror, np.linalg.inv(batch.pose[n].numpy())),
                batch.intrinsics[n],
                None if batch.distortion is None else batch.distortion[n],
                batch.is_fisheye is not None,
            )
            assert len(world) > 100 and np.abs(found - expected).max() < 0.005


def test_real_fisheye_cameras_serve_their_own_images(data, tmp_path, device):
    cameras = (data / "colmap/fisheye/cameras.txt").read_text() + "\n3 SIMPLE_RADIAL 424 400 300 212 200 0.1"
    images = f"1 {POSE} 2 right/1.png\n\n2 {POSE} 1 left/1.png\n\n3 {POSE} 3 top/1.png\n"
    small_model(tmp_path, cameras, images, ("left/1.png", "right/1.png", "top/1.png"), (212, 200))
    batch = whole(tmp_path, device=device).to("cpu")
    np.testing.assert_allclose(batch.intrinsics[:, 0, 0], [284.468 / 4, 283.999 / 4, 150])
    np.testing.assert_allclose(batch.intrinsics[0, :2, 2], [424.355 / 4 - 0.5, 393.742 / 4 - 0.5])
    np.testing.assert_allclose(batch.distortion[1], [-0.002, 0.039, -0.038, 0.007, 0, 0, 0, 0])
    assert batch.is_fisheye.tolist() == [True, True, False]


def test_an_image_that_the_model_leaves_out_is_flagged(tmp_path, caplog):
    small_model(tmp_path, files=("a.png", "b.png", "c.png"))
    Image.new("RGB", (30, 60)).save(tmp_path / "images/c.png")
    batch = whole(tmp_path, transforms=[{"resize": [60, 80]}])
    assert batch.pose_valid.tolist() == [True, True, False] and "no good pose for c.png" in caplog.text
    assert batch.pose[0, :3, 3].tolist() == [-1, -2, -3] and batch.distortion is None


@pytest.mark.parametrize(
    "images",
    [
        f"\ufeff# made by hand\r\n1 {POSE} 7 my b.png\r\n\r\n2 {POSE} 7 é.png\r\n\r\n",
        f"1 {POSE} 7 my b.png\n2 {POSE} 7 é.png",
        f"1 {POSE} 7 my b.jpg\n{'1 2 3 ' * 9}\n2 {POSE} 7 ./é.JPG\n1 2 3 4 5 6 7 8 -1",
    ],
)
def test_images_as_people_write_them(tmp_path, images):
    small_model(tmp_path, images=images, files=("my b.png", "é.png"))
    assert whole(tmp_path).pose_valid.tolist() == [True, True]


@pytest.mark.parametrize("path", [".", "sparse", "sparse/0", "sparse/0/images.txt", "sparse/0/cameras.txt"])
def test_any_path_to_the_model_will_do_and_replaces_a_presets_camera(tmp_path, path):
    batch = whole(small_model(tmp_path), preset="tum", img="images", depth=None, camera=path)
    assert (
        batch.intrinsics[0].tolist() == [[50, 0, 39.5], [0, 52, 29.5], [0, 0, 1]] and batch.pose_valid.all()
    )


def test_keys_replace_what_the_model_says(tmp_path):
    small_model(tmp_path, "7 SIMPLE_RADIAL 80 60 50 40 30 0.1")
    batch = whole(tmp_path, camera={"intrinsics": [9, 9, 4, 4]})
    assert batch.intrinsics[0, 0, 0] == 9 and batch.distortion is None and batch.pose_valid.all()
    assert whole(tmp_path, camera={"distortion": {"k2": 0.5}}).distortion[0, :2].tolist() == [0, 0.5]


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        (
            {"cameras": "7 FOV 80 60 50 50 40 30 0.9"},
            {},
            "(?s)line 1: the camera model FOV is not read.*PINHOLE",
        ),
        ({"cameras": "7 PINHOLE 80 60 50 40 30"}, {}, "found 3 numbers, and PINHOLE has fx fy cx cy"),
        ({"cameras": "7 PINHOLE 80 60 0 50 40 30"}, {}, "fx is 0"),
        ({"cameras": "7 PINHOLE 80 60 5o 50 40 30"}, {}, "is no camera"),
        ({"cameras": "8 PINHOLE 80 60 50 50 40 30"}, {}, "b.png has camera 7, which is not in"),
        ({"images": "1 1 0 0 0 1 2 7 a.png"}, {}, "line 1: .* is no image"),
        ({"images": f"1 {POSE} 7 other.png"}, {}, "(?s)no image in .* is named.*other.png"),
        ({"files": ("x/a.png", "y/a.png")}, {}, "both .* could be a.png"),
        ({"images": f"1 {POSE} 7 a.png\n\n2 1 0 0 0 4 5 6 7 a.png"}, {}, "two poses for .*a.png"),
        ({"images": f"1 {POSE} 7 a.jpg\n\n2 1 0 0 0 4 5 6 7 a.tif"}, {}, "as a.jpg, and as a.tif"),
        ({"cameras": "7 PINHOLE 80 60 5 5 4 3\n7 PINHOLE 80 60 6 6 4 3"}, {}, "two cameras numbered 7"),
        ({"size": (80, 45)}, {}, "a.png' is 80x45, which is no even scaling of its camera's 80x60"),
        ({"size": (30, 40)}, {}, "img.upright"),
        ({}, {"camera": "images"}, "has no cameras.bin or cameras.txt"),
        ({}, {"camera": "images/a.png"}, "camera.intrinsics"),
        ({}, {"camera": "spares"}, "Did you mean"),
        ({}, {"camera": {"intrinsics": "sparse/0/cameras.txt"}}, "camera.intrinsics: .* holds whole cameras"),
        ({}, {"camera": {"poses": "sparse/0/images.txt"}}, "camera.poses: .* holds whole cameras"),
        ({}, {"camera": {"poses": "sparse"}}, "camera.poses: .* holds whole cameras"),
    ],
)
def test_mistakes_are_named(tmp_path, model, keys, message):
    with pytest.raises((ConfigError, PairingError), match=message):
        whole(small_model(tmp_path, **model), **keys)


def test_a_damaged_binary_model_gives_a_clear_error(tmp_path):
    pycolmap = pytest.importorskip("pycolmap")
    model = small_model(tmp_path) / "sparse/0"
    (model / "points3D.txt").touch()
    pycolmap.Reconstruction(model).write_binary(model)
    config, random = load_config(None, {"preset": "colmap", "root": tmp_path}), np.random.default_rng(0)
    for file in (model / "cameras.bin", model / "images.bin"):
        sound = file.read_bytes()
        for at in range(0, len(sound), 3):
            file.write_bytes(sound[:at])
            assert "cut short" in str(examine(config)[1].faults[0])
            file.write_bytes(sound[:at] + random.bytes(3) + sound[at + 3 :])
            catalog, findings = examine(config)
            assert findings.faults or np.isfinite(catalog.poses).all()
        file.write_bytes(sound)


def test_init_knows_colmap(data, tmp_path):
    draft = draft_pipeline(str(small_model(tmp_path)), str(tmp_path))
    assert (draft.preset, draft.samples, draft.faults) == ("colmap", 2, [])
    assert "\ncamera: reconstruction\n" in draft_pipeline(str(data / "colmap/text"), str(tmp_path)).text
    assert "\ncamera: text/reconstruction\n" in draft_pipeline(str(data / "colmap"), str(tmp_path)).text


def rig(root, names):
    """Entry n stands at x = n, counting from 1."""
    images = "".join(f"{n} 1 0 0 0 {-n} 0 0 7 {name}\n\n" for n, name in enumerate(names, 1))
    return small_model(root, images=images, files=())


@pytest.mark.parametrize("folder", ["images", "images_4"])
@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize(("one", "two"), [("cam_1", "cam_2"), ("take_2", "take"), ("images_0", "images_1")])
def test_an_image_never_takes_the_pose_of_another_folders(tmp_path, folder, suffix, one, two):
    rig(tmp_path, [f"{one}/1.jpg", f"{two}/1.jpg", f"{two}/2.jpg"])
    touch(tmp_path / folder, f"{{}}.{suffix}", [f"{camera}/{n}" for camera in (one, two) for n in (1, 2)])
    expected = {one: [1, 0], two: [2, 3]}
    for img, places in {**expected, "**": [x for _, each in sorted(expected.items()) for x in each]}.items():
        catalog = catalog_of(tmp_path, img=f"{folder}/{img}", camera="sparse")
        assert catalog.poses[:, 0, 3].tolist() == places
        assert catalog.pose_valid.tolist() == [x > 0 for x in places]


def test_a_model_that_many_sequences_share_is_read_once(tmp_path, monkeypatch):
    names, reads, read = [f"{n}/a.jpg" for n in range(5)], [], colmap.read_model
    touch(rig(tmp_path, names), "images/{}", names)
    monkeypatch.setattr(colmap, "read_model", lambda path: reads.append(path) or read(path))
    catalog = catalog_of(tmp_path / "images/*", img=".", camera="../../sparse")
    assert (catalog.poses[:, 0, 3].tolist(), len(reads)) == ([1, 2, 3, 4, 5], 1)
