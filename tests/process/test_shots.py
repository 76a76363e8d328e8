"""`range: shot`, measured in the pictures: each pixel's red says which column it came from."""

import shutil

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from framepipe import Batch, ConfigError, Error
from framepipe.process import EstimateDepth, Stereo
from framepipe.process.chain import history_of
from framepipe.process.shots import HISTORY, ShotRange
from framepipe.run import run
from framepipe.run.job import Job
from tests.run.scene import contents, read_video, scene

HEIGHT, WIDTH = 96, 240
DISPARITY = 58
"""That of the default strength at 1080p."""
MIDDLE = WIDTH // 2


def film(frames, green=0.2):
    """A still floor, which comes nearer row by row."""
    img = torch.full((frames, 3, HEIGHT, WIDTH), green)
    img[:, 0] = torch.arange(WIDTH) / WIDTH
    return img, torch.linspace(1, 2, HEIGHT)[:, None].repeat(frames, 1, 1, WIDTH)


def jittered(depth, noise=0.0):
    random = torch.Generator().manual_seed(0)
    scale, shift = torch.rand(2, len(depth), 1, 1, 1, generator=random) * 0.2 - 0.1
    return (depth + torch.randn(depth.shape, generator=random) * noise) * (1 + scale) + shift


def disparities(img, depth, device="cpu", batch_size=16, **options):
    """`[frames, rows]`: the mean over the middle of each row."""
    options = {"relative": True, "range": "shot", "strength": DISPARITY / WIDTH, "bits": 16} | options
    processor = Stereo(**options)
    batches = map(Batch, img.to(device).split(batch_size), depth.to(device).split(batch_size))
    views = torch.cat([processor(batch)["stereo"].cpu().int() for batch in batches])
    left, right = (view[:, 0, :, MIDDLE - 20 : MIDDLE + 20] for view in views.chunk(2, dim=-1))
    return (right - left).float().mean(-1) * WIDTH / 65535


def movement(disparity):
    """Of one eye's picture from each frame to the next."""
    return disparity.diff(dim=0).abs().mean(1) / 2


@pytest.mark.parametrize("noise", [0, 0.003])
def test_a_still_picture_stays_still_while_its_depth_jitters(device, noise):
    img, depth = film(24)
    assert movement(disparities(img, jittered(depth, noise), device)).max() < 0.1
    assert movement(disparities(img, jittered(depth, noise), device, range="run")).mean() > 0.8


def test_distances_that_jitter_stay_still_too():
    img, depth = film(8)
    distances = torch.linspace(0.9, 1.1, 8).view(8, 1, 1, 1) / depth
    found = disparities(img, distances, relative=False)
    assert movement(found).max() < 0.1
    assert found[0, -1] > 0 > found[0, 0]


@pytest.mark.parametrize("green", [0.2, 0.8], ids=["like pictures", "unlike pictures"])
@pytest.mark.parametrize("scale", [5, 1 / 5])
def test_each_of_two_shots_uses_the_strength(green, scale):
    (img, depth), (other, _) = film(6), film(6, green)
    found = disparities(torch.cat([img, other]), jittered(torch.cat([depth, depth.flip(-2) * scale])))
    assert (found.amax(1) - found.amin(1) > 0.9 * DISPARITY).all()


def test_a_cut_forgets_a_near_thing_before_the_same_floor():
    (img, depth), (other, floor) = film(6), film(6, 0.8)
    depth[..., :20] = 6
    found = disparities(torch.cat([img, other]), torch.cat([depth, floor]))
    assert torch.equal(found[6:], disparities(other, floor))


@pytest.mark.parametrize("pace", [6, 60], ids=["walks in", "appears"])
def test_the_background_does_not_pump_when_a_near_thing_enters(pace):
    img, depth = film(HISTORY + 20)
    for frame in range(8, len(img)):
        thing = frame, slice(None), slice(None), slice(min((frame - 7) * pace, 60))
        img[thing], depth[thing] = 1, 4
    # As a model does, which fits each frame into 0..1.
    found = disparities(img, (depth - 1) / (depth.amax((1, 2, 3), keepdim=True) - 1))
    steps = found.diff(dim=0) / 2
    assert -0.4 < steps.min() <= steps.max() < 0.07  # slowly, and one way, to within the rounding
    assert found[-1].max() - found[-1].min() == pytest.approx(DISPARITY / 3, rel=0.05)


def test_a_fast_pan_over_texture_is_no_cut():
    img, depth = film(8)
    img[:, 1:] = torch.rand(8, 2, HEIGHT, WIDTH, generator=torch.Generator().manual_seed(0))
    depth[4:, ..., :20] = 6
    assert movement(disparities(img, depth)).max() < 0.4


def test_a_real_models_depth_is_steadier(data):
    clips = (data / f"video_rgb_plus_depth/example1_{name}.mp4" for name in ("input_video", "depth"))
    img, depth = (torch.from_numpy(read_video(clip)[0][:, ::8, ::8].copy()).movedim(-1, 1) for clip in clips)
    depth = depth[:, :1].float()
    low, extent = (each.view(-1, 1, 1, 1) for each in ShotRange()(Batch(img), depth, None, distances=False))
    still = (img.int().diff(dim=0).abs().amax(1) < 8).float().mean(0) > 0.97
    by_shot, by_run = (
        place.diff(dim=0)[..., still].abs().mean((1, 2))
        for place in ((depth - low) / extent, depth / extent.mean())
    )
    assert by_shot.mean() < 0.85 * by_run.mean()
    assert by_shot.max() < 0.75 * by_run.max()


def test_frames_with_flat_depth_or_none_are_flat_and_spoil_no_others():
    img, depth = film(6)
    depth[0], depth[2] = 3, torch.nan
    found = disparities(img, depth)
    assert (found[[0, 2]] == 0).all()
    assert (found[[1, 3, 4, 5]] == disparities(img[:1], depth[1:2])).all()


@settings(max_examples=3)
@given(st.integers(0, 99), st.integers(1, 40), st.integers(1, 6))
def test_neither_the_batch_size_nor_older_frames_matter(seed, batch_size, start):
    random = torch.Generator().manual_seed(seed)
    frames = HISTORY + 8
    img = torch.randint(256, (1, 3, 6, 40), generator=random).byte().expand(frames, -1, -1, -1)
    depth = torch.rand(1, 1, 6, 40, generator=random) + torch.randn(frames, 1, 6, 40, generator=random) / 50

    def views(first, size):
        processor = Stereo(relative=True, range="shot", strength=0.5)
        batches = map(Batch, img[first:].split(size), depth[first:].split(size))
        return torch.cat([processor(batch)["stereo"] for batch in batches])[start + HISTORY - first :]

    assert torch.equal(views(0, frames), views(start, batch_size))


def test_every_device_gives_the_same_bytes(device):
    batch = scene().fetch(range(6))
    here, on_cpu = (Stereo(range="shot")(each)["stereo"].cpu() for each in (batch.to(device), batch))
    assert torch.equal(here, on_cpu)


def test_a_window_is_a_shot_of_its_own():
    img, depth = (each.view(2, 3, -1, HEIGHT, WIDTH) for each in film(6))
    depth[0, ..., :20] = 6
    both, last = (Stereo(relative=True, range="shot")(Batch(img[at:], depth[at:]))["stereo"] for at in (0, 1))
    assert torch.equal(both[1:], last)


@pytest.mark.parametrize("key", ["near", "far", "baseline"])
def test_a_range_cannot_be_both_given_and_found(key):
    with pytest.raises(ConfigError, match=f"Leave out {key}, or set range: run"):
        Stereo(range="shot", **{key: 1})


FRAMES = HISTORY + 25


@pytest.fixture
def job(tmp_path):
    """A floor whose nearest part keeps changing, so that no two frames have the same range."""
    img, depth = (each[0].permute(1, 2, 0).numpy()[::8] for each in film(1))
    for name in ("rgb", "depth"):
        (tmp_path / name).mkdir()
    for frame in range(FRAMES):
        closeness = depth.copy()
        closeness[:, :20] = 2 + frame * 7 % 11
        cv2.imwrite(str(tmp_path / f"rgb/{frame:03}.png"), np.uint8(img * 255))
        cv2.imwrite(str(tmp_path / f"depth/{frame:03}.png"), np.uint16(9000 / closeness))

    def make(folder, *before, **keys):
        output = {"stereo": str(tmp_path / folder / "{name}.png")}
        process = [*before, {"stereo": {"range": "shot", "strength": 0.2}}]
        return scene(root=str(tmp_path), camera={}, process=process, output=output, **keys)

    return make


def test_a_resumed_run_writes_what_a_whole_one_does(job, tmp_path):
    class Fails:
        at = FRAMES - 10

        def __call__(self, batch):
            assert self.at not in batch.index.tolist()

    run(job("whole", batch_size=32))
    with pytest.raises(Error, match="Fails"):
        run(job("parts", fails := Fails()))
    fails.at, done = None, len(contents(tmp_path / "parts"))
    report = run(job("parts", fails, batch_size=7), resume=True)
    assert (report.already_done, report.samples) == (done, FRAMES - done)
    assert contents(tmp_path / "parts") == contents(tmp_path / "whole")


def test_workers_write_what_one_process_does(job, tmp_path):
    run(job("whole", batch_size=32))
    first, second = (Job(job("shared", batch_size=size)) for size in (16, 9))
    chunks = first.samples.chunks
    with first.started(resume=False, overwrite=False):
        reports = [second.work(chunks[-1:], lambda _: None), first.work(chunks[:-1], lambda _: None)]
    assert sum(report.samples for report in reports) == FRAMES
    assert contents(tmp_path / "shared") == contents(tmp_path / "whole")


@pytest.mark.filterwarnings("ignore")
def test_after_a_repair_the_frames_that_it_bears_on_are_written_again(job, tmp_path):
    run(job("whole", batch_size=32))
    shutil.copy(broken := tmp_path / "rgb/010.png", tmp_path / "good")
    broken.write_bytes(broken.read_bytes()[:60])
    assert len(run(job("mended", on_error="skip", batch_size=32)).skipped) == 1
    shutil.copy(tmp_path / "good", broken)
    assert run(job("mended", on_error="skip", batch_size=32), resume=True).samples == HISTORY + 1
    assert contents(tmp_path / "mended") == contents(tmp_path / "whole")


@pytest.mark.parametrize(
    ("process", "history"),
    [
        (["stereo"], 0),
        (["estimate_depth", "stereo"], HISTORY),
        (["estimate_depth", {"stereo": {"range": "run"}}], 0),
        (["estimate_depth", {"stereo": {"baseline": 0.06}}], 0),
        ([Stereo(range="shot")], HISTORY),
        ([{type("Own", (Stereo,), {}): {"range": "shot"}}], HISTORY),
        ([EstimateDepth, "stereo"], HISTORY),
    ],
)
def test_shot_is_the_default_after_a_model_unless_the_range_is_given(process, history):
    assert history_of(scene(process=process).config) == history
