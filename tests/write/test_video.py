import ctypes
import os
import platform
from fractions import Fraction

import av
import numpy as np
import pytest
import torch

from framepipe import Batch, OutputError, Pipeline
from framepipe.run import run
from framepipe.write import Writer, write_image
from framepipe.write.packing import pack_yuv420
from tests.run.scene import read_video

BARS = [
    (255, 255, 255),
    (255, 255, 0),
    (0, 255, 255),
    (0, 255, 0),
    (255, 0, 255),
    (255, 0, 0),
    (0, 0, 255),
    (0, 0, 0),
]
BEEP_AT = 1.0


def make_clip(path, ticks, time_base, audio=None, late=0):
    """Frame n is grey at 8n. The sound is silent until BEEP_AT seconds after the first frame."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", options={"crf": "1", "bf": "0"})
        context, video.time_base = video.codec_context, time_base
        context.width, context.height, context.time_base = 64, 48, time_base
        sound = audio and container.add_stream(audio, rate=48000, layout="mono")
        for number, tick in enumerate(ticks):
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), 8 * number, np.uint8), "rgb24")
            frame.pts, frame.time_base = tick + int(late / time_base), time_base
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
        if sound:
            seconds = np.arange(3 * 48000) / 48000
            wave = (np.sin(seconds * 6000) * (seconds >= BEEP_AT) * 0.5).astype(np.float32)
            for first in range(0, len(wave), 960):
                frame = av.AudioFrame.from_ndarray(wave[None, first : first + 960], "flt", "mono")
                frame.sample_rate, frame.pts, frame.time_base = (
                    48000,
                    first + late * 48000,
                    Fraction(1, 48000),
                )
                container.mux(sound.encode(frame))
            container.mux(sound.encode(None))
    return path


def sound_of(path):
    """When the beep starts and when the sound ends, from the first frame."""
    zero = read_video(path)[1][0]
    with av.open(str(path)) as container:
        frames = list(container.decode(audio=0))
    times = np.concatenate([frame.time + np.arange(frame.samples) / frame.rate for frame in frames]) - zero
    wave = np.abs(np.concatenate([frame.to_ndarray()[0] for frame in frames]))
    return times[np.argmax(wave > wave.max() / 2)], times[-1]


def numbers(frames):
    return np.round(frames.mean((1, 2, 3)) / 8).astype(int).tolist()


@pytest.fixture
def dirty_heap():
    """With glibc, new memory holds 0xFE bytes, so that code which reads it unset goes wrong every time."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt, m_perturb = ctypes.CDLL(None).mallopt, -6
    mallopt(m_perturb, 1)
    yield
    mallopt(m_perturb, int(os.environ.get("MALLOC_PERTURB_", "0")))


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_the_bytes_do_not_depend_on_what_the_heap_held(sample_media, tmp_path, request, codec):
    def written(name):
        output = {"img": {"path": tmp_path / name, "codec": codec}}
        run(Pipeline(img=sample_media / "rgb.mp4", device="cpu", output=output))
        return (tmp_path / name).read_bytes()

    first = written("first.mp4")
    request.getfixturevalue("dirty_heap")
    assert written("second.mp4") == first


def test_yuv_is_bt709_in_limited_range(device):
    rgb = torch.tensor(BARS, dtype=torch.uint8, device=device)[:, :, None, None].expand(-1, -1, 2, 2)
    luma, blue, red = pack_yuv420(rgb).flatten(1)[:, 3:].T.tolist()
    assert luma == [235, 219, 188, 173, 78, 63, 32, 16]
    assert blue == [128, 16, 154, 42, 214, 102, 240, 128]
    assert red == [128, 138, 16, 26, 230, 240, 118, 128]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", None), ("a.mov", "hevc"), ("a.mkv", "h264"), ("a.mkv", "hevc")]
)
def test_colours_are_tagged_and_come_back(name, codec, device, tmp_path):
    bars = torch.tensor(BARS, dtype=torch.uint8).T.repeat_interleave(32, 1)[None, :, None].repeat(3, 1, 63, 1)
    with Writer({"img": {"path": tmp_path / name, "codec": codec}}) as writer:
        writer.write(Batch(bars[..., :-1].to(device)))
    with av.open(str(tmp_path / name)) as container:
        context = container.streams.video[0].codec_context
        assert (context.name, context.width, context.height) == (codec or "h264", 256, 64)
        assert (context.colorspace, context.color_primaries, context.color_trc, context.color_range) == (
            1,
            1,
            1,
            1,
        )
        assert context.codec_tag == "hvc1" or name != "a.mov"
    back = Pipeline(img=tmp_path / name, device="cpu").fetch(range(3))
    assert (back.img[..., 32, 16::32].int() - bars[..., 32, 16::32]).abs().max() <= 3
    assert back.timestamp.tolist() == pytest.approx([0, 1 / 30, 2 / 30], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "codec"), [("o.mp4", "h264"), ("o.mp4", "hevc"), ("o.mkv", "h264"), ("o.mkv", "ffv1")]
)
def test_segments_join_in_order_with_a_variable_rate(name, codec, tmp_path):
    ticks = np.cumsum([0, *[33, 34, 100, 17, 500] * 4]).tolist()
    clip = make_clip(tmp_path / "in.mkv", ticks, Fraction(1, 1000), late=2)
    run(
        Pipeline(
            img=clip,
            batch_size=3,
            output={"img": {"path": tmp_path / name, "codec": codec, "segment_frames": 10}},
        )
    )
    frames, times = read_video(tmp_path / name)
    assert numbers(frames) == list(range(21))
    assert times == pytest.approx(np.array(ticks) / 1000, abs=2e-5)
    shuffled = [20, 3, 10, 9, 19]
    assert numbers(Pipeline(img=tmp_path / name, device="cpu").fetch(shuffled).img.numpy()) == shuffled


@pytest.mark.parametrize(("name", "codec"), [("o.mp4", "h264"), ("o.mp4", "hevc"), ("o.mkv", "hevc")])
@pytest.mark.parametrize("count", [1, 2, 3, 6, 7, 8])
def test_a_segment_may_hold_only_a_frame_or_two(name, codec, count, tmp_path, dirty_heap):
    clip = make_clip(tmp_path / "in.mkv", range(count), Fraction(1, 25))
    run(Pipeline(img=clip, output={"img": {"path": tmp_path / name, "codec": codec, "segment_frames": 5}}))
    frames, times = read_video(tmp_path / name)
    assert numbers(frames) == list(range(count))
    assert times == pytest.approx(np.arange(count) / 25)


@pytest.mark.parametrize(
    ("keys", "fps", "rate"),
    [
        ({}, None, Fraction(24000, 1001)),
        ({"step": 2}, None, Fraction(12000, 1001)),
        ({}, 29.97, Fraction(30000, 1001)),
    ],
)
def test_a_constant_rate_stays_exact(keys, fps, rate, tmp_path):
    clip = make_clip(tmp_path / "in.mp4", range(0, 12012, 1001), Fraction(1, 24000))
    report = run(
        Pipeline(
            img=clip, output={"img": {"path": tmp_path / "o.mp4", "fps": fps, "segment_frames": 5}}, **keys
        )
    )
    with av.open(str(tmp_path / "o.mp4")) as container:
        stream = container.streams.video[0]
        assert (stream.average_rate, stream.duration * stream.time_base) == (rate, report.samples / rate)


@pytest.mark.parametrize(
    ("source", "audio", "name", "written"),
    [
        ("in.mp4", "aac", "o.mp4", "aac"),
        ("in.mp4", "aac", "o.mkv", "aac"),
        ("in.mkv", "pcm_s16le", "o.mp4", "aac"),
        ("in.mkv", "libopus", "o.mkv", "opus"),
        ("in.mkv", "libopus", "o.mov", "aac"),
        ("in.ts", "aac", "o.mp4", "aac"),
        ("in.ts", "aac", "o.mkv", "aac"),
    ],
)
@pytest.mark.parametrize("start", [0, 4])
def test_the_sound_stays_in_step_and_ends_with_the_picture(source, audio, name, written, start, tmp_path):
    clip = make_clip(
        tmp_path / source, range(30), Fraction(1, 10), audio, late=0 if source == "in.mp4" else 3
    )
    output = {"img": {"path": tmp_path / name, "segment_frames": 7}}
    run(Pipeline(img=clip, start=start, stop=20, batch_size=8, output=output))
    beep, end = sound_of(tmp_path / name)
    assert beep == pytest.approx(sound_of(clip)[0] - start / 10, abs=0.004)
    assert end == pytest.approx(2 - start / 10, abs=0.05)
    with av.open(str(tmp_path / name)) as container:
        assert container.streams.audio[0].codec_context.name == written


def test_a_writer_keeps_timing_and_sound_too(tmp_path):
    clip = make_clip(tmp_path / "in.mp4", range(20), Fraction(1, 10), "aac")
    silent = {"path": tmp_path / "silent.mp4", "field": "img", "audio": False}
    with Writer({"img": tmp_path / "o.mp4", "silent": silent}) as writer:
        for batch in Pipeline(img=clip, batch_size=8):
            writer.write(batch)
    assert read_video(tmp_path / "o.mp4")[1] == pytest.approx(np.arange(20) / 10)
    assert sound_of(tmp_path / "o.mp4")[0] == pytest.approx(BEEP_AT, abs=0.004)
    with av.open(str(silent["path"])) as container:
        assert not container.streams.audio


def test_sequences_follow_each_other_or_get_a_video_each(tmp_path):
    for name, count in (("a", 6), ("b", 3)):
        (tmp_path / name).mkdir()
        make_clip(tmp_path / name / "v.mp4", range(count), Fraction(1, 10), "aac")
    output = {"img": tmp_path / "{sequence}.mp4", "all": {"path": tmp_path / "all.mp4", "field": "img"}}
    with pytest.warns(UserWarning, match="joins 2 sequences has no sound"):
        run(Pipeline(root=[tmp_path / "a", tmp_path / "b"], img="v.mp4", batch_size=4, output=output))
    frames, times = read_video(tmp_path / "all.mp4")
    assert numbers(frames) == [0, 1, 2, 3, 4, 5, 0, 1, 2]
    assert times == pytest.approx(np.arange(9) / 10)
    assert numbers(read_video(tmp_path / "b.mp4")[0]) == [0, 1, 2]


@pytest.mark.parametrize("size", [(1, 1), (3, 5), (16, 16), (17, 33)])
def test_depth_video_of_any_size(size, tmp_path):
    depth = torch.randint(65536, (2, 1, *size), generator=torch.Generator().manual_seed(0)).float()
    with Writer({"depth": tmp_path / "d.mkv"}) as writer:
        writer.write(Batch(depth, depth))
    assert np.array_equal(read_video(tmp_path / "d.mkv", "gray16le")[0], depth[:, 0])


def test_a_change_of_size_is_an_error(tmp_path):
    with (
        pytest.raises(OutputError, match=r"from 32x32 .* to 48x32"),
        Writer({"img": tmp_path / "a.mp4"}) as writer,
    ):
        writer.write(Batch(torch.zeros(1, 3, 32, 32)))
        writer.write(Batch(torch.zeros(1, 3, 32, 48)))
    assert not list(tmp_path.iterdir())


def test_a_picture_of_an_hdr_source_keeps_its_tags(tmp_path):
    with av.open(str(tmp_path / "in.mp4"), "w") as container:
        stream = container.add_stream(
            "libx264", options={"color_primaries": "bt2020", "color_trc": "arib-std-b67"}
        )
        container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((480, 640, 3), np.uint8), "rgb24")))
        container.mux(stream.encode(None))
    process = [lambda batch: {"mask": batch.img > 0}]
    run(
        Pipeline(
            img=tmp_path / "in.mp4",
            process=process,
            output={name: tmp_path / f"{name}.mp4" for name in ("img", "mask")},
        )
    )
    for name, tags in (("img", (9, 18)), ("mask", (1, 1))):
        with av.open(str(tmp_path / f"{name}.mp4")) as container:
            context = container.streams.video[0].codec_context
            assert (context.color_primaries, context.color_trc) == tags


@pytest.mark.parametrize("keys", [{"crf": 30}, {"preset": "slow"}])
@pytest.mark.parametrize(("dtype", "codec"), [(torch.uint8, "ffv1"), (torch.int32, None)])
def test_keys_that_a_lossless_video_does_not_take_are_warned_of(tmp_path, keys, dtype, codec):
    output = {"path": tmp_path / "out.mkv", "codec": codec, **keys}
    with pytest.warns(UserWarning, match="crf and preset have no effect"), Writer({"img": output}) as writer:
        writer.write(Batch(torch.ones(1, 1, 32, 32, dtype=dtype), file=["a.png"]))


@pytest.mark.parametrize(("name", "keys"), [("out.mp4", {}), ("out.mkv", {"codec": "ffv1"})])
def test_segments_of_different_sizes_are_not_joined(tmp_path, name, keys):
    for number, side in enumerate((32, 32, 64, 64)):
        write_image(tmp_path / "in" / f"{number}.png", torch.zeros(3, side, side, dtype=torch.uint8))
    output = {"img": {"path": tmp_path / name, "segment_frames": 2, **keys}}
    with pytest.raises(OutputError, match=r"changes from 32x32 (\w+) to 64x64 \1"):
        run(Pipeline(img=tmp_path / "in", device="cpu", output=output))
    assert not (tmp_path / name).exists()


def test_a_frame_too_small_for_hevc_says_so(tmp_path):
    output = {"img": {"path": tmp_path / "out.mp4", "codec": "hevc"}}
    with pytest.raises(OutputError, match=r"(?s)64x14, too small.*codec: h264"), Writer(output) as writer:
        writer.write(Batch(torch.zeros(1, 3, 14, 64, dtype=torch.uint8)))


@pytest.mark.parametrize("height", [16, 17, 18, 19, 270])
@pytest.mark.parametrize("width", [64, 66])
def test_every_size_keeps_its_rows_and_colours(tmp_path, height, width):
    img = torch.zeros(1, 3, height, width, dtype=torch.uint8)
    img[:, 0, :8], img[:, 2, 8:], img[:, 1, :, 32:] = 255, 255, 255
    with Writer({"img": {"path": tmp_path / "out.mp4", "crf": 1}}) as writer:
        writer.write(Batch(img))
    with av.open(str(tmp_path / "out.mp4")) as container:
        found = next(container.decode(video=0)).to_ndarray()
    np.testing.assert_allclose(found.astype(int), pack_yuv420(img)[0].numpy(), atol=3)


def test_frames_of_an_hdf5_file_have_no_source_video(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "in.h5", "w") as file:
        file["rgb"] = np.arange(0, 24, 8, np.uint8)[:, None, None, None] * np.ones((16, 16, 3), np.uint8)
    run(Pipeline(img=tmp_path / "in.h5", output={"img": tmp_path / "out.mp4"}))
    assert numbers(read_video(tmp_path / "out.mp4")[0]) == [0, 1, 2]
