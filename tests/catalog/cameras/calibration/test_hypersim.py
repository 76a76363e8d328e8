import csv
import shutil

import cv2
import h5py
import numpy as np
import pytest

from framepipe import ConfigError, DecodeError, Pipeline
from framepipe.catalog.cameras.calibration import hypersim
from framepipe.process.geometry import points
from framepipe.survey.draft import draft_pipeline

RAYS = np.array([[0.58, 0.01, -0.07], [0, 0.43, 0.09], [0.02, 0.1, -1.004]])
TURN = cv2.Rodrigues(np.array([1.2, 0.1, -0.3]))[0]
FRAMES = {"00": (0, 1, 3), "01": (1, 2)}


def save(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["dataset"] = values


def save_image(scene, camera, frame, size):
    path = scene / f"images/scene_cam_{camera}_final_preview/frame.{frame:04}.tonemap.jpg"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".jpg", np.zeros((*size, 3), np.uint8))[1].tobytes())


@pytest.fixture
def scenes(tmp_path):
    """Camera c's frame n is at (100 c, 100 n, 0) asset units, and sees all at 2 + n + 10 c metres."""
    header = ["scene_name", "settings_output_img_height", "settings_output_img_width"]
    header += ["settings_units_info_meters_scale", *(f"M_cam_from_uv_{a}{b}" for a in "012" for b in "012")]
    rows = [header]
    for name in ("ai_001_001", "ai_001_002"):
        rows.append([name, 12.0, 16.0, 0.01, *RAYS.ravel().tolist()])
        for camera, frames in FRAMES.items():
            stem = tmp_path / name / f"_detail/cam_{camera}/camera_keyframe"
            save(stem.with_name(f"{stem.name}_orientations.hdf5"), [TURN] * 4)
            save(
                stem.with_name(f"{stem.name}_positions.hdf5"),
                [[100.0 * int(camera), 100 * n, 0] for n in range(4)],
            )
            for n in frames:
                save_image(tmp_path / name, camera, n, (12, 16))
                path = f"{name}/images/scene_cam_{camera}_geometry_hdf5/frame.{n:04}.depth_meters.hdf5"
                save(tmp_path / path, np.full((12, 16), 2 + n + 10 * int(camera), np.float16))
    (tmp_path / hypersim.TABLE).write_text("\n".join(",".join(map(str, row)) for row in rows))
    (tmp_path / "ai_001_002/_detail/metadata_scene.csv").write_text(
        "parameter_name,parameter_value\nmeters_per_asset_unit,0.02\n"
    )
    return tmp_path


def test_points_lie_on_the_rays_that_the_set_defines(scenes, device):
    pipe = Pipeline(preset="hypersim", root=scenes / "ai_*", device=device)
    batch = pipe.fetch(range(len(pipe)))
    u, v = np.meshgrid(np.linspace(-15 / 16, 15 / 16, 16), np.linspace(11 / 12, -11 / 12, 12))
    rays = np.dstack([u, v, np.ones_like(u)]) @ (TURN @ RAYS).T
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    wanted = [
        np.array([int(camera), n, 0]) * scale + rays * (2 + n + 10 * int(camera))
        for scale in (1, 2)
        for camera, frames in FRAMES.items()
        for n in frames
    ]
    found = points(batch.depth, batch.intrinsics, batch.pose).permute(0, 2, 3, 1).cpu()
    assert found.numpy() == pytest.approx(np.array(wanted), abs=1e-4)


def test_scenes_as_they_are_downloaded(scenes):
    loose = Pipeline(preset="hypersim", root=scenes / "ai_*").catalog
    for name in ("ai_001_001", "ai_001_002"):
        shutil.make_archive(str(scenes / name), "zip", scenes, name)
        shutil.rmtree(scenes / name)
    zipped = Pipeline(preset="hypersim", root=scenes / "*.zip/ai_*").catalog
    assert np.array_equal(zipped.poses, loose.poses) and len(zipped) == 10


def test_init_knows_it(scenes):
    draft = draft_pipeline(str(scenes), str(scenes))
    assert (draft.preset, draft.samples, draft.sequences, draft.faults) == ("hypersim", 10, 2, [])


def test_what_is_missing_is_named(scenes):
    scene = (scenes / "ai_001_001").rename(scenes / "kitchen")
    with pytest.raises(ConfigError, match="has no scene_name kitchen"):
        Pipeline(preset="hypersim", root=scene)
    (scenes / "ai_001_002/_detail/cam_01/camera_keyframe_positions.hdf5").unlink()
    with pytest.raises(DecodeError, match=r"cam_01.camera_keyframe_positions"):
        Pipeline(preset="hypersim", root=scenes / "ai_001_002")
    (scenes / hypersim.TABLE).unlink()
    with pytest.raises(ConfigError, match=hypersim.TABLE):
        Pipeline(preset="hypersim", root=scene)


def test_every_real_camera_projects_as_its_own_projection_matrix(data):
    with (data / "hypersim" / hypersim.TABLE).open() as file:
        rows = list(csv.DictReader(file))
    seen = np.array([[0, 0, -2, 1], [1, 0.5, -3, 1], [-0.4, -0.7, -2, 1]])
    for row in rows:
        rays, projection = (
            np.array([[float(row[f"{name}_{a}{b}"]) for b in range(n)] for a in range(n)])
            for name, n in (("M_cam_from_uv", 3), ("M_proj", 4))
        )
        camera, turn = hypersim._as_pinhole(rays, 1024, 768)
        x, y, z = (seen[:, :3] @ turn).T
        u, v, _, w = projection @ seen.T
        assert (camera.fx * x + camera.skew * y) / z + camera.cx == pytest.approx(
            (1 + u / w) * 512 - 0.5, abs=1e-3
        )
        assert camera.fy * y / z + camera.cy == pytest.approx((1 - v / w) * 384 - 0.5, abs=1e-3)
    assert len(rows) > 400


def test_a_real_floor_is_level_at_height_0(data, tmp_path):
    root = shutil.copytree(data / "hypersim", tmp_path / "set", copy_function=shutil.copyfile) / "ai_037_002"
    (root / "images").chmod(0o755)
    save_image(root, "00", 0, (768, 1024))
    batch = Pipeline(preset="hypersim", root=root, device="cpu").fetch([0])
    heights = points(batch.depth, batch.intrinsics, batch.pose)[0, 2, -40:]
    assert heights.abs().max() < 0.001
