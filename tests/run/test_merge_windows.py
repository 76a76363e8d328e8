import shutil

import av
import numpy as np
import pytest
import torch

from framepipe import ConfigError, Error, Pipeline
from framepipe.run import run
from framepipe.run.job import Job
from tests.cli.test_stereo import clip

WINDOW = {"length": 8, "stride": 5, "pad": True}


class VideoModel:
    """Gives the true depth with a little noise, in a scale and shift of each window's own."""

    relative = True

    def __init__(self, noise=0.0):
        self.noise, self.seen, self.fails_at = noise, [], None

    def __call__(self, batch):
        windows = []
        for index, img in zip(batch.index.tolist(), batch.img, strict=True):
            if index == self.fails_at:
                raise RuntimeError("out of memory")
            self.seen.append(index)
            random, depth = np.random.default_rng(index), truth(img)
            noise = torch.from_numpy(random.normal(0, self.noise, depth.shape)).to(depth)
            windows.append((depth + noise) * random.uniform(0.3, 3) + random.uniform(-50, 50))
        return {"depth": torch.stack(windows)}


def truth(img):
    return img[:, 1].float()


@pytest.fixture
def merging(sample_media, tmp_path):
    def make(model, steps=("merge_windows",), name="d", **keys):
        keys = {"img": sample_media / "rgb", "window": WINDOW, "device": "cpu", **keys}
        keys.setdefault("output", {"depth": {"path": tmp_path / f"{name}.npy", "segment_frames": 4}})
        return Pipeline(process=[model, *steps], **keys)

    return make


def worst_error(merged, pipe):
    """Of any frame, as a share of the range, under the one scale and shift that suit the first."""
    wanted = truth(Pipeline(img=pipe.config.img, device="cpu").fetch(range(len(merged))).img).numpy()
    scale, shift = np.polyfit(wanted[0].ravel(), merged[0].ravel(), 1)
    return np.abs((merged - shift) / scale - wanted).mean((1, 2)).max() / np.ptp(wanted)


def test_seams_are_under_one_percent_and_each_frame_is_decoded_once(merging, tmp_path, device):
    pipe = merging(VideoModel(noise=1), img=clip(tmp_path / "a.mp4", frames=60), batch_size=2, device=device)
    report, merged = run(pipe), np.load(tmp_path / "d.npy")
    assert report.samples == len(merged) == 60 == sum(report.decoders["img"].values())
    assert worst_error(merged, pipe) < 0.01


def test_fields_and_their_validity_may_lack_the_channel_axis(merging, tmp_path):
    def model(batch):
        depth = batch.img[:, :, 1].float()
        return {"depth": depth, "valid": depth > 100, "other": depth, "other_valid": depth > 100}

    output = {name: tmp_path / f"{name}.npy" for name in ("depth", "other")}
    pipe = merging(model, stop=12, output=output)
    run(pipe)
    wanted = truth(Pipeline(img=pipe.config.img, device="cpu").fetch(range(12)).img)
    for path in output.values():
        np.testing.assert_allclose(np.load(path), wanted * (wanted > 100), atol=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_as_many_frames_come_out_as_went_in(merging, tmp_path, seed):
    random = np.random.default_rng(seed)
    length, count = int(random.integers(2, 10)), int(random.integers(1, 25))
    window = {"length": length, "stride": int(random.integers(1, length)), "pad": True}
    output = {"depth": tmp_path / "{name}.npy", "img": tmp_path / "img.npy"}
    pipe = merging(VideoModel(), window=window, stop=count, batch_size=seed + 1, output=output)
    run(pipe)
    files = sorted(tmp_path.glob("0*.npy"))
    assert [file.stem for file in files] == [f"{number:06d}" for number in range(count)]
    assert worst_error(np.stack(list(map(np.load, files))), pipe) < 1e-5
    frames = Pipeline(img=pipe.config.img, device="cpu").fetch(range(count)).img
    assert np.array_equal(np.load(tmp_path / "img.npy"), frames.movedim(1, -1))


def test_without_alignment_windows_fade_into_each_other(merging, tmp_path):
    def numbered(batch):
        return {"depth": batch.index.float().view(-1, 1, 1, 1, 1).expand(-1, 8, 1, 2, 2)}

    run(merging(numbered, [{"merge_windows": {"align": "none"}}], stop=13))
    assert np.load(tmp_path / "d.npy")[:, 0, 0].tolist() == [0] * 5 + [0.25, 0.5, 0.75] + [1] * 5


def test_holes_and_flat_windows_do_not_spoil_the_rest(merging, tmp_path):
    def patchy(batch):
        depth = torch.arange(4.0).view(2, 2).repeat(1, 8, 1, 1, 1) * (int(batch.index) != 1)
        valid = torch.ones_like(depth, dtype=torch.bool)
        valid[..., 0, 0], depth[..., 0, 0] = False, torch.nan
        return {"depth": depth, "valid": valid}

    run(merging(patchy))
    merged = np.load(tmp_path / "d.npy")
    assert merged[0].tolist() == merged[-1].tolist() == [[0, 1], [2, 3]] and np.isfinite(merged).all()


def test_each_clip_gets_its_frames_and_its_sound(merging, tmp_path):
    clips = [clip(tmp_path / "a.mp4", frames=17), clip(tmp_path / "b.mp4", frames=3)]
    output = {"stereo": tmp_path / "out/{sequence}.mp4", "colorize": tmp_path / "out/{sequence}_depth.mp4"}
    run(merging(VideoModel(), ["merge_windows", "stereo", "colorize"], img=clips, output=output))
    for name, frames in (("a", 17), ("b", 3)):
        with av.open(str(tmp_path / f"out/{name}.mp4")) as written:
            sound = written.streams.audio[0]
            assert float(sound.duration * sound.time_base) == pytest.approx(frames / 10, abs=0.15)
            times = [frame.time for frame in written.decode(video=0)]
            assert times == pytest.approx(np.arange(frames) / 10)


def test_a_resumed_run_goes_on_from_the_windows_that_it_lacks(merging, tmp_path):
    run(merging(VideoModel(noise=1), name="whole", batch_size=3))
    model = VideoModel(noise=1)
    model.fails_at = 4
    with pytest.raises(Error, match="out of memory"):
        run(merging(model))
    model.fails_at, model.seen = None, []
    assert run(merging(model), resume=True).already_done == 20
    assert model.seen == [3, 4]
    assert (tmp_path / "d.npy").read_bytes() == (tmp_path / "whole.npy").read_bytes()


def test_workers_in_any_order_give_the_same_bytes(merging, tmp_path):
    run(merging(VideoModel(noise=1), name="whole"))
    job = Job(merging(VideoModel(noise=1)))
    with job.started(resume=False, overwrite=False):
        for chunk in reversed(job.samples.chunks):
            report = job.work([chunk], lambda _: None)
        job.finish(report, 0)
    assert (tmp_path / "d.npy").read_bytes() == (tmp_path / "whole.npy").read_bytes()


@pytest.mark.parametrize(("changed", "kept"), [("000022.png", 0), ("000023.png", 20)])
def test_work_is_redone_if_a_finished_window_has_changed(merging, sample_media, tmp_path, changed, kept):
    frames, model = shutil.copytree(sample_media / "rgb", tmp_path / "rgb"), VideoModel(noise=1)
    model.fails_at = 4
    with pytest.raises(Error, match="out of memory"):
        run(merging(model, img=frames))
    model.fails_at = None
    shutil.copy(frames / "000000.png", frames / changed)
    assert run(merging(model, img=frames), resume=True).already_done == kept
    run(merging(model, img=frames, name="whole"))
    assert (tmp_path / "d.npy").read_bytes() == (tmp_path / "whole.npy").read_bytes()


def test_a_run_without_output_counts_frames(merging):
    assert run(merging(VideoModel(), output={}, shuffle=True)).samples == 24


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        ({"window": None}, "leave no frame out"),
        ({"window": {"length": 8, "stride": 5}}, "leave no frame out"),
        ({"window": WINDOW | {"dilation": 2}}, "leave no frame out"),
        ({"window": WINDOW | {"stride": 8}}, "share none"),
        ({"on_error": "skip"}, "cannot go with on_error"),
        ({"steps": ["merge_windows"] * 2}, "a second merge_windows"),
        ({"steps": [lambda batch: {"depth": batch.depth[:, :3]}, "merge_windows"]}, r"as \[B,T,...\]"),
    ],
)
def test_what_cannot_be_merged_is_refused(merging, keys, told):
    with pytest.raises(ConfigError, match=told):
        run(merging(VideoModel(), **keys))
