import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import torch

from framepipe import ConfigError, Pipeline
from framepipe.run import run

HDR = Path(__file__).parent.parent / "convert" / "patches_pq.mp4"


def clip(path, width=64, height=48, frames=10):
    """At 10 frames a second, with sound."""
    Path(path).parent.mkdir(exist_ok=True)
    with av.open(str(path), "w") as container:
        video, audio = container.add_stream("libx264", rate=10), container.add_stream("aac", rate=8000)
        video.codec_context.width, video.codec_context.height = width, height
        for pixels in np.random.default_rng(0).integers(0, 256, (frames, height, width, 3), np.uint8):
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 800 * frames), np.float32), "fltp", "mono")
        sound.sample_rate, sound.pts = 8000, 0
        container.mux([*audio.encode(sound), *audio.encode(None), *video.encode(None)])
    return path


def summary(path):
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
        return len(frames), frames[0].width, frames[0].height, len(container.streams.audio)


def test_a_clip_becomes_3d_with_its_sound(framepipe, depth_model, device):
    command = ["stereo", clip("a.mp4"), "-o", "{3d}.mp4", "--model", depth_model, "--set", f"device={device}"]
    command += ["--start", "0:00.2", "--stop", "0.7", "--set", "output.stereo.encoder=cpu"]
    assert framepipe(*command).status == 0
    assert summary("{3d}.mp4") == (5, 128, 48, 1)
    assert "exists already" in framepipe(*command).err
    assert framepipe(*command, "--resume", "--json").json["already_done"] == 5


def test_frames_with_depth_need_no_model(framepipe, sample_media):
    depth = ["--depth", sample_media / "depth", "--set", "depth.units_per_meter=1000", "--set", "stop=2"]
    assert (
        framepipe("stereo", sample_media / "rgb", *depth, "-o", "out", "--layout", "top_bottom").status == 0
    )
    assert summary("out/rgb_TBF_fulltb.mp4") == (2, 320, 480, 0)
    assert b"st3d" in Path("out/rgb_TBF_fulltb.mp4").read_bytes()
    assert framepipe("stereo", sample_media / "rgb", *depth, "-o", "out/{name}.png").status == 0
    assert len(list(Path("out").glob("*.png"))) == 2


def test_depth_that_a_run_wrote_gives_the_picture_of_one_pass(framepipe, depth_model):
    steps = [{"estimate_depth": {"model": depth_model}}]
    run(Pipeline(img=clip("a.mp4"), process=steps, output={"depth": "d/{name}.png"}))
    assert framepipe("stereo", "a.mp4", "--model", depth_model, "-o", "one/{name}.png").status == 0
    result = framepipe("stereo", "a.mp4", "--depth", "d", "-o", "two/{name}.png")
    assert (result.status, result.err) == (0, "")
    one, two = (Pipeline(img=folder).fetch(range(10)).img for folder in ("one", "two"))
    assert (one != two).float().mean() < 0.002


def test_each_clip_of_a_folder_is_a_job(framepipe, depth_model):
    clip("in/a.mp4", frames=3), clip("in/a.mov", 32, 64, frames=2), clip("in/c.mp4", frames=2)
    Path("in/b.mp4").write_bytes(b"no video")
    command = ["stereo", "in", "-o", "in", "--model", depth_model, "--json"]
    result = framepipe(*command)
    assert result.status == 1 and list(result.json["errors"]) == ["b.mp4"]
    assert summary("in/a_mov_LRF_Full_SBS.mp4") == (2, 64, 64, 1)
    assert summary("in/a_mp4_LRF_Full_SBS.mp4") == (3, 128, 48, 1)
    before = Path("in/c_LRF_Full_SBS.mp4").stat().st_mtime_ns
    shutil.copy("in/c.mp4", "in/b.mp4")
    result = framepipe(*command)
    done = {name: report["samples"] for name, report in result.json["clips"].items()}
    assert (result.status, done) == (0, {"a.mov": 0, "a.mp4": 0, "b.mp4": 2, "c.mp4": 0})
    assert Path("in/c_LRF_Full_SBS.mp4").stat().st_mtime_ns == before


def test_a_later_clip_of_the_same_stem_leaves_the_finished_one_alone(framepipe, sample_media):
    Path("in/older").mkdir(parents=True), Path("d").mkdir(), Path("d/a.json").touch()
    shutil.copy(sample_media / "depth.mkv", "d/a.mkv")
    for name in ("a.mp4", "a.mov"):
        shutil.copy(sample_media / "rgb.mp4", f"in/{name}")
        result = framepipe("stereo", "in", "--depth", "d", "-o", "out", "--set", "stop=2", "--json")
    assert {name: each["samples"] for name, each in result.json["clips"].items()} == {"a.mov": 2, "a.mp4": 0}
    assert {path.name for path in Path("out").glob("*.mp4")} == {
        "a_LRF_Full_SBS.mp4",
        "a_mov_LRF_Full_SBS.mp4",
    }
    assert "folders in 'in' are left out: older" in result.err


@pytest.mark.parametrize("frames", ["take.1", "take.1/", "take.1/*.png", "take.1/00000?.png"])
def test_a_video_of_frames_is_named_after_their_folder(framepipe, sample_media, frames):
    shutil.copytree(sample_media / "rgb", "take.1")
    more = ["--set", "stop=1", "--set", "pair.unmatched=drop"]
    assert framepipe("stereo", frames, "--depth", sample_media / "depth", "-o", "out", *more).status == 0
    assert Path("out/take.1_LRF_Full_SBS.mp4").exists()


def test_each_clip_finds_its_depth_by_name(framepipe, sample_media):
    for name in ("in/a.mp4", "in/b.mp4", "d/a.mkv"):
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(sample_media / ("depth.mkv" if name[0] == "d" else "rgb.mp4"), name)
    result = framepipe("stereo", "in", "--depth", "d", "-o", "out", "--set", "stop=2", "--json")
    assert list(result.json["clips"]) == ["a.mp4"] and "0 entries named b" in result.json["errors"]["b.mp4"]


def test_hdr_stays_hdr_in_a_video_unless_it_is_tone_mapped(framepipe, depth_model):
    for name, more, wanted in (
        ("hdr", [], ("hevc", 16)),
        ("sdr", ["--set", "img.tone_map=true"], ("h264", 1)),
    ):
        more += ["--set", "img.region=[256,0,32,16]"]
        assert framepipe("stereo", HDR, "-o", f"{name}.mp4", "--model", depth_model, *more).status == 0
        with av.open(f"{name}.mp4") as written:
            context = written.streams.video[0].codec_context
            assert (context.name, context.color_trc) == wanted
            assert ("10" in context.format.name) == (name == "hdr")


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["--start", "1m30"], "--start is '1m30'"),
        (["--start", "1:00"], "start_s: 60.0, stop: null leave none"),
        (["--layout", "sbs"], "Choose from side_by_side"),
        (["--model", "m", "--depth", "d"], "Both --model and --depth"),
    ],
)
def test_wrong_flags_are_refused(framepipe, sample_media, words, told):
    result = framepipe("stereo", sample_media / "rgb.mp4", "-o", "3d.mp4", *words)
    assert result.status == 2 and told in result.err and not list(Path().iterdir())


def test_seconds_count_from_each_sequences_first_frame(tmp_path, sample_media):
    clips = [clip(tmp_path / "a.mkv"), clip(tmp_path / "b.mp4", frames=5), clip(tmp_path / "c.mp4", frames=2)]
    pipe = Pipeline(img=clips, start_s=0.3, stop_s=0.7)
    times = pipe.fetch(range(len(pipe))).timestamp
    assert torch.diff(times).round(decimals=2).tolist()[:3] == [0.1] * 3
    assert [file[-7:] for batch in pipe for file in batch.file] == [
        *(f"a.mkv#{n}" for n in (3, 4, 5, 6)),
        *(f"b.mp4#{n}" for n in (3, 4)),
    ]
    with pytest.raises(ConfigError, match="have no timestamps"):
        Pipeline(img=sample_media / "rgb", start_s=1)
    with pytest.raises(ConfigError, match="beside stop"):
        Pipeline(img=clips, stop=3, stop_s=1)
