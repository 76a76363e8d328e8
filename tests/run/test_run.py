import json
import shutil

import numpy as np
import pytest

from framepipe import ConfigError, OutputError, Pipeline
from framepipe.cli import main
from framepipe.run import run
from sample_media import render
from tests.run.scene import FRAMES, SMALL, contents, read_ply, read_video, scene


def test_with_nothing_to_write_it_reports_what_it_read(sample_media, device, capsys):
    command = ["run", "--root", str(sample_media), "--img", "rgb", "--depth", "depth.mkv"]
    command += ["--set", f"device={device}", "--set", "batch_size=5", "--set", "drop_last=true"]
    assert main([*command, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["samples"], report["device"]) == (FRAMES, str(device))
    assert report["shapes"] == {"img": "uint8[5, 3, 240, 320]", "depth": "float32[5, 1, 240, 320]"}
    assert report["decoders"]["depth"] == {"pyav": FRAMES}
    assert report["samples_per_second"] > 0
    assert main(command) == 0
    assert "depth: float32[5, 1, 240, 320], decoded by pyav (24)" in capsys.readouterr().out


def test_the_demo_writes_a_stereo_video_beside_its_folder(sample_media, device, tmp_path, capsys):
    (tmp_path / "pipelines").mkdir()
    demo = shutil.copy(sample_media.parent / "pipelines" / "demo.yaml", tmp_path / "pipelines")
    command = ["run", str(demo), "--root", str(sample_media), "--set", f"device={device}"]
    assert main(command) == 0
    frames, times = read_video(tmp_path / "out" / "stereo.mp4")
    assert frames.shape == (FRAMES, 240, 640, 3)
    assert times == pytest.approx(np.arange(FRAMES) / render.RATE)
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err


def test_one_cloud_of_the_whole_scene_is_true(device, tmp_path):
    output = {"points": {"path": tmp_path / "scene.ply", "segment_frames": 7}}
    run(scene(device=str(device), process=[{"points": {"step": 8}}], output=output))
    xyz, _ = read_ply(tmp_path / "scene.ply")
    assert len(xyz) > 0.9 * FRAMES * 30 * 40
    assert render.distance_to_scene(xyz).max() < 0.001


def test_real_frames_give_clouds_that_overlap(data, device, tmp_path):
    keys = {"process": [{"points": {"step": 4}}], "output": {"points": tmp_path / "{index}.ply"}}
    run(Pipeline(preset="tum", root=data / "tum_fr1_rpy", step=6, device=str(device), **keys))
    first, second = (read_ply(tmp_path / name)[0] for name in ("0.ply", "1.ply"))
    assert np.median(np.linalg.norm(first[::50, None] - second, axis=-1).min(1)) < 0.02


def test_real_videos_give_a_stereo_video(data, device, tmp_path):
    img, depth = (data / "video_rgb_plus_depth" / f"example1_{name}.mp4" for name in ("input_video", "depth"))
    keys = {"process": [{"stereo": {"near": 255, "far": 0}}], "output": {"stereo": tmp_path / "a.mp4"}}
    pipe = Pipeline(img=img, depth=depth, stop=3, device=str(device), **keys)
    run(pipe)
    frames, times = read_video(tmp_path / "a.mp4", "gray")
    assert times == pytest.approx(pipe.catalog.timestamps)
    left, right = np.split(frames[0].astype(int), 2, axis=1)

    def disparity(rows):
        return min(
            range(-12, 13), key=lambda shift: np.abs(np.roll(right, shift, 1) - left)[rows, 200:440].mean()
        )

    assert disparity(slice(0, 60)) + 3 < disparity(slice(380, 440))  # the far room, and the near arm


def test_writing_ignores_shuffle_and_drop_last(tmp_path):
    run(scene(shuffle=True, drop_last=True, batch_size=5, output={"index": tmp_path / "i.npy"}, **SMALL))
    assert np.load(tmp_path / "i.npy").tolist() == list(range(FRAMES))


def test_a_window_goes_by_its_first_frame(tmp_path):
    run(scene(window={"length": 3, "stride": 10}, output={"depth": tmp_path / "{name}.npy"}, **SMALL))
    assert sorted(contents(tmp_path)) == ["000000.npy", "000010.npy", "000020.npy"]
    assert np.load(tmp_path / "000010.npy").shape == (3, 1, 48, 64)


@pytest.mark.parametrize("keys", [{"sampler": [1, 2]}, {"shard": {"rank": 0, "world_size": 2}}])
def test_a_run_that_writes_takes_every_sample(keys, tmp_path):
    with pytest.raises(ConfigError, match="takes every sample"):
        run(scene(output={"img": tmp_path / "a.mp4"}, **keys))


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ({"img": "a/rgb.mp4"}, "which is an input"),
        ({"img": "out/../b/depth/{name}.png"}, "which is an input"),
        ({"depth": "a/depth/{sequence}_{name}.npy"}, "would be read as frames"),
        ({"img": "out/{name}.png"}, r"written twice.*\n.*\{sequence\} or \{index\}"),
        ({"img": "out/a.png"}, "written twice"),
        ({"img": "out/{index}.npy", "depth": "out/{index}.npy"}, "a path of its own"),
    ],
)
def test_what_would_lose_data_is_refused_before_anything_is_written(
    output, message, sample_media, tmp_path, monkeypatch
):
    for name in "ab":
        shutil.copytree(sample_media / "depth", tmp_path / name / "depth")
        shutil.copy(sample_media / "rgb.mp4", tmp_path / name)
    monkeypatch.chdir(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(OutputError, match=message):
        run(Pipeline(root=["a", "b"], img="rgb.mp4", depth="depth", output=output), overwrite=True)
    assert contents(tmp_path) == before
    assert not (tmp_path / "out").exists()


def test_output_paths_resolve_against_their_yaml_and_merge(sample_media, tmp_path, monkeypatch):
    folder = tmp_path / "{odd}"
    folder.mkdir()
    (folder / "p.yaml").write_text('img: rgb\nstop: 1\noutput: {img: "o/{name}.jpg"}\n')
    monkeypatch.chdir(tmp_path)
    flags = ["--root", str(sample_media), "--set", "output.img.quality=50", "--set", "output.index=i.npy"]
    assert main(["run", str(folder / "p.yaml"), *flags]) == 0
    assert sorted(contents(tmp_path)) == ["i.npy", "{odd}/o/000000.jpg", "{odd}/p.yaml"]


def test_a_run_that_skips_every_sample_fails(sample_media, tmp_path, capsys):
    command = ["run", "--root", str(sample_media), "--img", "rgb", "--depth", "jpeg", "--set", "stop=2"]
    assert main([*command, "--set", "on_error=skip", "--set", f"output.img={tmp_path / 'a.mp4'}"]) == 1
    assert "Every sample was skipped" in capsys.readouterr().err


def test_one_picture_for_many_samples_suggests_their_names(tmp_path):
    with pytest.raises(OutputError, match=r"Put \{name\}"):
        run(scene(output={"img": tmp_path / "%06d.png"}))


@pytest.mark.gpu
def test_a_run_that_writes_leaves_the_cores_to_its_encoders(sample_media, tmp_path):
    output = {"img": tmp_path / "{name}.png"}
    report = run(Pipeline(root=sample_media, img="rgb", depth="depth", device="cuda", output=output))
    after_the_first_batch = {"opencv": 1, "cuda_png": FRAMES - 1}
    assert report.decoders == {"img": after_the_first_batch, "depth": after_the_first_batch}
