import os
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from framepipe import Pipeline
from framepipe.config import presets
from framepipe.survey.layout import MARKS, TRACK_MARKS

COLOUR = np.full((12, 16, 3), (200, 40, 90), np.uint8)
DEPTH = np.arange(1000, 1192, dtype=np.uint16).reshape(12, 16)
LAYOUTS = {
    "tum": ["rgb/130503122{}.528748.png", "depth/130503122{}.528784.png", "rgb.txt"],
    "scannet": ["color/{}.jpg", "depth/{}.png", "intrinsic/extrinsic_color.txt"],
    "redwood": ["color/0000{}.jpg", "depth/0000{}.png"],
    "7scenes": ["frame-00000{}.color.png", "frame-00000{}.depth.png"],
    "replica": ["results/frame00000{}.jpg", "results/depth00000{}.png"],
    "kitti": ["image_02/data/000000000{}.png", "proj_depth/groundtruth/image_02/000000000{}.png"],
    "nyu": ["rgb_0000{}.jpg", "sync_depth_0000{}.png"],
    "iw3": ["rgb/{}.png", "depth/{}.png", "iw3_export.yml"],
}


def lay_out(root, img, depth, *empty, keys=range(3)):
    for name, pixels in [
        (each.format(key), pixels) for each, pixels in ((img, COLOUR), (depth, DEPTH)) for key in keys
    ]:
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".npy":
            np.save(path, pixels.astype(np.float32))
        else:
            path.write_bytes(cv2.imencode(path.suffix.lower(), pixels)[1].tobytes())
    for name in empty:
        Path(root, name).parent.mkdir(exist_ok=True)
        Path(root, name).touch()


@pytest.fixture
def init(framepipe):
    def call(folder, file="a.yaml"):
        result = framepipe("init", folder, "-o", file, "--json")
        assert (result.status, result.json["faults"]) == (0, []), result.err
        return result.json, Pipeline.from_yaml(file, device="cpu")

    return call


def test_every_preset_can_be_recognised():
    assert sorted([*MARKS, *TRACK_MARKS]) == presets.names()


@pytest.mark.parametrize("preset", LAYOUTS)
def test_a_presets_layout_is_recognised_with_its_sequences(init, preset):
    for sequence in ("a", "b"):
        lay_out(f"data/{sequence}", *LAYOUTS[preset])
    draft, pipe = init("data")
    assert (draft["preset"], draft["sequences"], draft["unknown"], len(pipe)) == (preset, 2, {}, 6)


def test_stray_without_its_confidence(init, shot):
    np.savetxt(shot / "camera_matrix.csv", np.loadtxt(shot / "K.txt"), delimiter=",")
    draft, pipe = init(shot)
    assert (draft["preset"], len(pipe), pipe.config.extra) == ("stray", 24, {})


def test_a_plain_folder_gets_no_guessed_unit_or_poses(init, shot):
    draft, pipe = init(shot)
    assert (draft["preset"], list(draft["unknown"])) == (None, ["depth.units_per_meter", "camera.poses"])
    batch = pipe.fetch([0])
    assert (pipe.config.img.path, batch.depth.max(), batch.pose) == ("rgb", 7031, None)
    assert batch.intrinsics[0, 0, 0] == 280
    # What is offered in comments works as it stands.
    text = Path("a.yaml").read_text("utf-8")
    for key in ("units_per_meter:", "poses:", "process:", "output:"):
        text = text.replace(f"# {key}", key)
    Path("a.yaml").write_text(text, "utf-8")
    pipe = Pipeline.from_yaml("a.yaml")
    batch = pipe.fetch([0])
    assert (batch.depth.max().item(), batch.pose_valid.item()) == (pytest.approx(7.031), True)
    assert list(pipe.config.output) == ["stereo", "points"]


@pytest.mark.parametrize(
    ("img", "depth", "keys"),
    [
        ("rgb/{}.png", "depth/{}.png", range(3)),
        ("a/{}.png", "b/{}.png", range(3)),
        ("Images/frame_{}.JPG", "DepthMaps/frame_{}.npy", range(8, 12)),
        ("{}_rgb.png", "{}_depth.png", range(3)),
        ("{}.png", "{}_depth.png", range(3)),
        ("frames/{}.jpg", "frames/{}.png", range(3)),
        ("{}.jpg", "depth/{}.tiff", range(3)),
        ("depth_test/{}_rgb.png", "depth_test/{}_d.png", range(3)),
        ("rgb/{}.png", "depth/{}.png", ["hall", "kitchen"]),
        ("take [2] #1/100% {}.png", "it's é/100% {}.png", range(3)),
        ("cam0/{}.png", "cam1/{}.png", range(3)),
        ("0010/{}.png", "null/{}.png", range(3)),
    ],
)
def test_plain_folders_as_people_have_them(init, img, depth, keys):
    lay_out("my data", img, depth, "Thumbs.db", "._0.png", "notes/read.txt", keys=keys)
    draft, pipe = init("my data")
    assert (draft["preset"], len(pipe)) == (None, len(keys))
    batch = pipe.fetch([0])
    assert Path(batch.file[0]) == Path("my data", img.format(keys[0])).resolve()
    assert np.array_equal(batch.depth[0, 0], DEPTH)


def test_only_the_folders_that_fit_become_sequences(init):
    for sequence in ("scene1", "scene2", "scene10"):
        lay_out(f"data/{sequence}", "rgb/{}.png", "depth/{}.png")
    assert "root: 'data/*'" in init("data")[0]["text"]
    Path("data/logs").mkdir()
    assert init("data", "b.yaml")[1].catalog.sequence_names == ("scene1", "scene2", "scene10")


def test_streams_that_hold_the_scenes_are_not_mixed_up(init):
    lay_out("data", "images/a/{}.png", "depths/b/{}.png")
    lay_out("data", "images/b/{}.png", "depths/a/{}.png")
    draft, pipe = init("data")
    assert (pipe.config.img.path, pipe.config.depth.path) == ("images/a", "depths/a")
    assert "#   images/b: 3 frames" in draft["text"]


def test_the_file_moves_with_its_data(init, tmp_path):
    lay_out("project/data", "rgb/{}.png", "depth/{}.png")
    init("project/data", "project/settings/a.yaml")
    shutil.move("project", "moved")
    assert len(Pipeline.from_yaml("moved/settings/a.yaml")) == 3


def test_a_fault_is_written_down(framepipe):
    lay_out("data", "rgb/{}.png", "depth/{}.png")
    Path("data/depth/1.png").unlink()
    result = framepipe("init", "data")
    assert result.status == 0
    assert "# PairingError: 1 of 3 images" in result.out
    assert "does not run yet" in result.err


def test_free_names_in_one_folder_are_told_apart_by_their_words(framepipe):
    lay_out("data", "{}_rgb.png", "{}_depth.png", keys=["hall", "kitchen"])
    text = framepipe("init", "data").out
    assert text.index("path: '*_rgb.png'") < text.index("path: '*_depth.png'")


def test_one_clip(init, shot):
    draft, pipe = init(shot / "rgb.mp4")
    assert (pipe.config.img.path, pipe.config.depth, len(pipe)) == ("rgb.mp4", None, 24)
    assert "depth" in draft["unknown"]


def test_one_recording_with_both_tracks(init, data):
    draft, pipe = init(next((data / "azure_kinect_mkv").glob("*.mkv")))
    assert (draft["preset"], list(pipe.config.streams)) == ("azure_kinect", ["img", "depth"])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems hold no such names")
def test_names_that_are_not_utf8(init):
    name = os.fsdecode(b'caf\xe9 "1"')
    lay_out(name, name + "_rgb/{}.png", "depth/{}.png")
    lay_out(name, name + "_mask/{}.png", "depth/{}.png")
    assert init(name)[1].fetch([2]).file == [os.path.abspath(f"{name}/{name}_rgb/2.png")]


def test_pictures_that_are_not_read(framepipe):
    lay_out("data", "rgb/{}.png", "depth/{}.png", "rgb/7.HEIC", "phone/1.HEIC")
    assert "Left out: 7.HEIC" in framepipe("init", "data").err
    assert "convert them to PNG or JPEG" in framepipe("init", "data/phone").err


def test_refusals(framepipe, shot):
    Path("empty").mkdir()
    Path("a.yaml").write_text("mine")
    for words, status, told in [
        (["absent"], 2, "does not exist"),
        (["empty"], 2, "No colour frames"),
        ([shot / "K.txt"], 2, "is no folder, clip or frame"),
        ([shot, "-o", shot / "K.txt", "--overwrite"], 2, "does not end in .yaml"),
        ([shot, "-o", "a.yaml"], 1, "--overwrite"),
    ]:
        result = framepipe("init", *words)
        assert (result.status, told in result.err) == (status, True), result.err
    assert Path("a.yaml").read_text() == "mine"
    assert "Next: framepipe check a.yaml" in framepipe("init", shot, "-o", "a.yaml", "--overwrite").out


@pytest.mark.parametrize(
    ("folder", "preset", "samples", "depth"),
    [
        ("tum_fr1_rpy", "tum", 14, "depth"),
        ("redwood_livingroom1", "redwood", 30, "depth"),
        ("tartanair_v2", "tartanair", 4, "depth_lcam_front"),
        ("azure_kinect_mkv", "azure_kinect", 1, "*.mkv"),
        ("hololens_dvmvs", None, 7, "depth"),
        ("infinigen_npy", None, 3, "depths"),
        ("iphone_arkit_frame", None, 1, "arkit_depth.png"),
        ("cleargrasp_exr", None, 2, "*-transparent-depth-img.exr"),
        ("rgbd_colormapped", None, 1, "raw_depth.png"),
        ("video_rgb_plus_depth", None, 121, "example1_depth.mp4"),
    ],
)
def test_real_captures(init, data, folder, preset, samples, depth):
    draft, pipe = init(data / folder)
    assert (draft["preset"], len(pipe), pipe.config.depth.path) == (preset, samples, depth)
    assert ("depth.units_per_meter" in draft["unknown"]) == (preset is None)
    assert pipe.fetch([0]).valid.any()


@pytest.mark.parametrize(
    ("name", "shape"),
    [("poses.npy", (3, 4, 4)), ("K.npy", (3, 3)), ("poses_bounds.npy", (30, 17)), ("t.npy", (30, 3))],
)
def test_arrays_of_cameras_are_no_frames(framepipe, init, name, shape):
    lay_out("data", "images/{}.png", "other/{}.png")
    shutil.rmtree("data/other")
    np.save(f"data/{name}", np.random.default_rng(0).random(shape))
    draft, pipe = init("data")
    assert (pipe.config.img.path, pipe.config.depth) == ("images", None)
    assert "NPY, a table" in draft["text"]
    shutil.rmtree("data/images")
    assert "No colour frames" in framepipe("init", "data").err


def test_hypersim_without_its_colour_frames(framepipe, data):
    result = framepipe("init", data / "hypersim")
    assert result.status == 2 and "No colour frames" in result.err and "depth_meters.hdf5" in result.err
