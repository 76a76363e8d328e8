"""patches_*.mp4 are lossless 10-bit HEVC: 16 greys and 8 colours, 16 pixels wide. The PQ one peaks at 1000.

LIBPLACEBO is what libplacebo 4.208 makes of them, through FFmpeg's filter with tonemapping=bt.2390,
tonemapping_param=0.5 (the report's knee), tonemapping_mode=luma, peak_detect=0 and gamut_mode=clip.
"""

from pathlib import Path

import av
import pytest
import torch

from framepipe import ConfigError, Pipeline
from framepipe.convert.tone_map import tone_map
from framepipe.pixel_meaning import Hdr
from framepipe.process import EstimateDepth
from framepipe.run import run

LIBPLACEBO = {
    "pq": (
        [0, 5, 12, 22, 34, 48, 66, 87, 112, 143, 180, 214, 237, 249, 254, 255],
        [[119, 82, 66], [196, 151, 131], [98, 124, 160], [88, 110, 66], [216, 125, 29], [67, 151, 71],
         [179, 43, 52], [230, 198, 26]],
    ),
    "hlg": (
        [0, 16, 34, 53, 72, 91, 110, 130, 150, 175, 202, 225, 241, 251, 254, 255],
        [[99, 68, 56], [181, 139, 120], [87, 109, 141], [75, 94, 56], [196, 114, 30], [62, 134, 65],
         [151, 39, 44], [222, 192, 29]],
    ),
}  # fmt: skip


def patches(transfer):
    return Path(__file__).with_name(f"patches_{transfer}.mp4")


def first(path, device="cpu", **keys):
    return Pipeline(img={"path": path, **keys}, device=device).fetch([0])


@pytest.mark.parametrize("transfer", LIBPLACEBO)
@pytest.mark.parametrize(("dtype", "scale"), [("uint8", 1), ("float32", 255)])
def test_patches_are_close_to_libplacebos(transfer, dtype, scale):
    batch = first(patches(transfer), tone_map=True, dtype=dtype)
    ours, (greys, colours) = batch.img[0, :, 8, 8::16].T.float() * scale, LIBPLACEBO[transfer]
    assert batch.hdr is None
    assert (ours[:16] - torch.tensor(greys)[:, None]).abs().max() <= 2.5
    off = (ours[16:] - torch.tensor(colours)).abs()
    assert off.mean() < 3.5 and off.max() <= 15.5


@pytest.mark.parametrize("peak", [100, 203, 1000, 10000])
def test_grey_stays_grey_and_never_darkens(peak):
    ramp = torch.arange(1024, dtype=torch.int16).expand(1, 3, 1, -1)
    red, green, blue = tone_map(ramp, 10, Hdr("pq", "bt2020", peak), 8)[0, :, 0].int()
    assert (red - green).abs().max() <= 1 >= (blue - green).abs().max()
    assert green[0] == 0 and (green.diff() >= 0).all() and (green[-1] == 255) == (peak >= 203)


def test_colour_noise_in_black_stays_dark():
    codes = torch.tensor([0, 0, 40], dtype=torch.int16).view(1, 3, 1, 1)
    assert tone_map(codes, 10, Hdr("pq", "bt2020", 1000), 8).max() <= 6


@pytest.mark.gpu
@pytest.mark.parametrize("transfer", ["pq", "hlg"])
def test_the_gpu_gives_the_cpus_bits(transfer):
    codes = torch.randint(65536, (2, 3, 64, 64), generator=torch.Generator().manual_seed(0)).short()
    hdr = Hdr(transfer, "bt2020", 1000.0)
    assert torch.equal(tone_map(codes.cuda(), 16, hdr, 16).cpu(), tone_map(codes, 16, hdr, 16))


def test_other_frames_are_left_alone(sample_media):
    for name in ("rgb.mp4", "rgb"):
        assert torch.equal(first(sample_media / name, tone_map=True).img, first(sample_media / name).img)
    with pytest.raises(ConfigError, match="tone_map"):
        Pipeline(img=sample_media / "rgb", depth={"path": sample_media / "depth", "tone_map": True})


def test_a_video_of_the_result_is_tagged_bt709(tmp_path):
    run(Pipeline(img={"path": patches("pq"), "tone_map": True}, output={"img": tmp_path / "sdr.mp4"}))
    with av.open(str(tmp_path / "sdr.mp4")) as written:
        context = written.streams.video[0].codec_context
        assert (context.color_primaries, context.color_trc, context.colorspace) == (1, 1, 1)


def test_a_model_sees_hdr_tone_mapped_once(depth_model):
    estimate = EstimateDepth(model=str(depth_model), device="cpu")
    stored = first(patches("pq"), dtype="float32", region=[256, 0, 32, 16])
    assert stored.hdr == [Hdr("pq", "bt2020", 1000)]
    wanted = estimate(first(patches("pq"), tone_map=True, region=[256, 0, 32, 16]))["depth"]
    assert torch.equal(estimate(stored)["depth"], wanted)
    stored.hdr = None
    assert not torch.allclose(estimate(stored)["depth"], wanted)
