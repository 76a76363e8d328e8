"""Video as a user meets it."""

import gc
import os
import pickle
import random
import shutil
from pathlib import Path

import av
import cv2
import numpy as np
import psutil
import pytest
import torch

from framepipe import DecodeError, Pipeline
from framepipe.decode.video.cursor import Cursor
from tests.decode import clips
from tests.decode.clips import planes_of, straight_read, write


def everything(device, **keys):
    """One batch of all samples, and the decoders that served each stream."""
    with Pipeline(device=str(device), batch_size=1000, **keys) as pipe:
        (batch,) = pipe
        return batch.to("cpu"), {name: set(counts) for name, counts in pipe.stats()["frames"].items()}


def usual(device):
    return {"nvdec" if device.type == "cuda" else "pyav"}


def numbers(images):
    return [clips.number_in(image[1]) for image in images.cpu()]


def pictures_of(frames, pix_fmt):
    """Grey or YUV pictures with exactly these codes as their first plane, and no colour."""
    pictures = []
    for codes in frames:
        picture = av.VideoFrame(codes.shape[1], codes.shape[0], pix_fmt)
        luma, *chroma = planes_of(picture)
        luma[:] = codes
        for plane in chroma:
            plane[:] = 1 << picture.format.components[0].bits - 1
        pictures.append(picture)
    return pictures


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return clips.KINDS["open-gop.mp4"](tmp_path_factory.mktemp("clip") / "clip.mp4")


def test_slices_shuffles_and_fetches_give_the_right_frames(device, clip):
    batch, decoders = everything(device, img=clip, start=5, step=3)
    assert numbers(batch.img) == list(range(5, 40, 3)) and decoders["img"] == usual(device)
    assert batch.file[1] == f"{clip}#8" and batch.timestamp[1] == pytest.approx(8 / 25)
    batch, decoders = everything(device, img=clip, shuffle=True)
    assert numbers(batch.img) == batch.index.tolist() != list(range(40)) and decoders["img"] == usual(device)
    order = random.Random(0).choices(range(40), k=50)
    for decoder in ("auto", *usual(device)):
        with Pipeline(img=clip, device=str(device), decoder=decoder) as pipe:
            assert numbers(pipe.fetch(order).img) == order


@pytest.mark.parametrize(
    ("colorspace", "weights"), [(2, (0.299, 0.114)), (1, (0.2126, 0.0722)), (9, (0.2627, 0.0593))]
)
@pytest.mark.parametrize("full", [False, True])
def test_saturated_colours_follow_the_tags(device, tmp_path, colorspace, weights, full):
    red, green, blue = (clips.BARS / 255).T
    y = weights[0] * red + (1 - sum(weights)) * green + weights[1] * blue
    u, v = (blue - y) / (2 - 2 * weights[1]), (red - y) / (2 - 2 * weights[0])
    codes = (255 * y, 128 + 255 * u, 128 + 255 * v) if full else (16 + 219 * y, 128 + 224 * u, 128 + 224 * v)
    picture = av.VideoFrame(192, 160, "yuv420p")
    for plane, bars in zip(planes_of(picture), codes, strict=True):
        plane[:] = bars.round().clip(0, 255).repeat(plane.shape[1] // 6)
    tags = {"colorspace": colorspace, "color_range": 2 if full else 0}
    path = write(tmp_path / "bars.mp4", pictures=[picture], options={"qp": "1"}, tags=tags)
    batch, decoders = everything(device, img=path)
    assert np.abs(batch.img[0, :, 80, 16::32].T.numpy().astype(int) - clips.BARS).max() <= 2
    assert decoders["img"] == usual(device)


@pytest.mark.parametrize(
    ("name", "track", "frames"), [("nasa_13013.mp4", 3, [0, 1, 35, 389]), ("h265_video.mp4", 0, [5])]
)
def test_another_readers_frames_match_within_3_levels(device, data, name, track, frames):
    path = data / "video_torchcodec" / name
    decoder = usual(device).pop() if name.startswith("nasa") else "auto"  # the other is too small for NVDEC
    with Pipeline(img={"path": str(path), "track": track}, device=str(device), decoder=decoder) as pipe:
        found = pipe.fetch(frames).img.cpu()
    for image, number in zip(found, frames, strict=True):
        wanted = torch.load(f"{path}.stream{track}.frame{number:06d}.pt", weights_only=True)
        assert (image.permute(1, 2, 0).int() - wanted).abs().max() <= 3


@pytest.mark.parametrize(
    ("matrix", "show"),
    [
        ((-1, 0, 0, 1), lambda image: image.flip(2)),
        ((1, 0, 0, -1), lambda image: image.flip(1)),
        ((-1, 0, 0, -1), lambda image: image.rot90(2, (1, 2))),
        ((0, 1, -1, 0), lambda image: image.rot90(-1, (1, 2))),
        ((0, -1, 1, 0), lambda image: image.rot90(1, (1, 2))),
        ((0, 1, 1, 0), lambda image: image.mT),
        ((0, -1, -1, 0), lambda image: image.mT.flip(1, 2)),
    ],
)
def test_the_display_matrix_is_applied(device, clip, tmp_path, matrix, show):
    path = clips.turned(clip, tmp_path / "turned.mp4", *matrix)
    stored = everything(device, img={"path": path, "upright": False}, stop=2)[0].img[1]
    assert numbers(stored[None]) == [1]
    assert torch.equal(everything(device, img=path, stop=2)[0].img[1], show(stored))


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt", "options"),
    [
        ("depth.mkv", "ffv1", "gray16le", {}),
        ("depth.nut", "rawvideo", "gray16le", {}),
        ("depth.mp4", "libx265", "gray12le", {"x265-params": "lossless=1:log-level=none"}),
        ("depth.mp4", "libx265", "yuv420p10le", {"x265-params": "lossless=1:log-level=none"}),
        ("depth.mp4", "libx264", "yuv420p", {"qp": "0"}),
    ],
)
def test_lossless_depth_comes_back_bit_for_bit(device, tmp_path, name, codec, pix_fmt, options):
    codes = np.random.default_rng(0).integers(
        0, 1 << av.VideoFormat(pix_fmt).components[0].bits, (3, 160, 192)
    )
    path = write(
        tmp_path / name, codec, pix_fmt=pix_fmt, pictures=pictures_of(codes, pix_fmt), options=options
    )
    depth = {"path": path, "range": "full"} if pix_fmt.startswith("yuv") else path
    batch, _ = everything(device, img=write(tmp_path / "rgb.mp4", count=3), depth=depth)
    assert np.array_equal(batch.depth[:, 0], codes)


def test_a_kinect_recording_gives_its_depth_track(device, data):
    path = str(data / "azure_kinect_mkv" / "recording.mkv")
    with av.open(path) as container:
        stored = np.frombuffer(bytes(next(container.demux(container.streams[1]))), ">u2").reshape(576, 640)
    batch, decoders = everything(
        device, img={"path": path, "track": "COLOR"}, depth={"path": path, "track": "DEPTH"}
    )
    assert batch.img.shape == (1, 3, 720, 1280) and decoders == {"img": {"pyav"}, "depth": {"pyav"}}
    assert np.array_equal(batch.depth[0, 0], stored) and stored.any()


def test_a_real_pair_of_videos(device, data):
    img, depth = (
        str(data / "video_rgb_plus_depth" / f"example1_{name}.mp4") for name in ("input_video", "depth")
    )
    batch, decoders = everything(device, img=img, depth=depth, step=10)
    assert decoders == {"img": usual(device), "depth": usual(device)}
    luma = np.stack([planes_of(picture)[0] for picture in straight_read(depth)[::10]])
    np.testing.assert_allclose(batch.depth[:, 0], ((luma - 16.0) * 255 / 219).clip(0, 255), atol=1e-4)
    wanted = straight_read(img)[120].to_ndarray(format="rgb24").astype(int)
    assert np.abs(batch.img[12].permute(1, 2, 0).numpy() - wanted).mean() < 1.5


def test_depth_beside_colour_is_decoded_once(device, tmp_path, monkeypatch):
    frames = [np.hstack([clips.painted(n), np.full((160, 192, 3), 20 * n, np.uint8)]) for n in range(10)]
    path = write(tmp_path / "both.mp4", pictures=list(map(av.VideoFrame.from_ndarray, frames)))
    runs, begin = [], Cursor.begin
    monkeypatch.setattr(Cursor, "begin", lambda self, *where: runs.append(where) or begin(self, *where))
    batch, _ = everything(
        device, img={"path": path, "region": "left"}, depth={"path": path, "region": "right"}
    )
    assert numbers(batch.img) == list(range(10)) and len(runs) == 1
    np.testing.assert_allclose(batch.depth[:, 0, 80, 96], range(0, 200, 20), atol=2.5)
    with pytest.raises(DecodeError, match="looks colour-mapped"):
        everything(device, img={"path": path, "region": "right"}, depth={"path": path, "region": "left"})


@pytest.mark.parametrize("by", ["order", "time"])
def test_a_video_pairs_with_a_folder(device, clip, tmp_path, by):
    kept = list(range(0, 40, 1 if by == "order" else 4))
    for number in kept:
        cv2.imwrite(str(tmp_path / f"{number / 25 + 0.003:.6f}.png"), np.full((8, 8), number, np.uint16))
    batch, _ = everything(device, img=clip, depth=str(tmp_path), pair={"by": by})
    assert numbers(batch.img) == batch.depth[:, 0, 0, 0].tolist() == kept


def test_a_cut_file_fails_after_the_batches_before_it(device, tmp_path):
    path = Path(write(tmp_path / "cut.mkv"))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    seen = []
    with pytest.raises(DecodeError, match="cut short") as raised:
        for img, _, _ in Pipeline(img=str(path), device=str(device)):
            seen += numbers(img)
    assert seen == list(range(len(seen))) and len(seen) >= 18
    assert f"cut.mkv#{len(seen)} " in str(raised.value)


def test_many_clips_hold_few_files_and_little_memory(device, tmp_path):
    count = 150
    source = write(tmp_path / "clip.mp4", count=4)
    for number in range(count):
        os.mkdir(tmp_path / f"{number:04d}")
        shutil.copy(source, tmp_path / f"{number:04d}")
    process, files, memory = psutil.Process(), [], []
    with Pipeline(root=str(tmp_path / "[0-9]*"), img="clip.mp4", step=2, batch_size=10, device=str(device),
                  threads=2, memory_limit="200MB") as pipe:  # fmt: skip
        for batch in pipe:
            assert numbers(batch.img) == [0, 2] * 5
            if batch.index[0] % (count // 5) == 0:
                gc.collect()
                files.append(sum(each.path.endswith("clip.mp4") for each in process.open_files()))
                memory.append(process.memory_info().rss)
        assert set(pipe.stats()["frames"]["img"]) == usual(device)
        assert not any(each.path.endswith("clip.mp4") for each in process.open_files())
    assert max(files) <= 32 and memory[-1] - memory[len(memory) // 2] < 50e6


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("name", ["bt709_full_range.mp4", "bt2020_10bit.mp4", "nasa_13013_rotated.mp4"])
def test_the_gpu_gives_the_cpus_bits(data, name, dtype):
    img = {"path": str(data / "video_torchcodec" / name), "dtype": dtype}
    on_gpu, decoders = everything("cuda:0", img=img, stop=12)
    assert decoders["img"] == {"nvdec"}
    assert torch.equal(on_gpu.img, everything("cpu", img=img, stop=12)[0].img)


@pytest.mark.gpu
def test_what_nvdec_refuses_goes_to_pyav_with_the_reason(tmp_path):
    path = write(tmp_path / "old.avi", "mpeg4", 5)
    with Pipeline(img=path, device="cuda:0", batch_size=5) as pipe:
        assert numbers(next(iter(pipe)).img) == list(range(5))
        assert pipe.stats()["frames"]["img"] == {"pyav": 5}
        assert "mpeg4" in str(pipe.stats()["declined"]) and "mpeg4" in str(pipe.explain())
    with pytest.raises(DecodeError, match=r"old\.avi.*mpeg4"):
        everything("cuda:0", img=path, decoder="nvdec")


def test_a_video_swapped_for_one_of_the_same_size_is_an_error(tmp_path):
    paths = [
        write(
            tmp_path / f"{level}.y4m",
            "rawvideo",
            pictures=pictures_of([np.full((16, 16), level, "u1")] * 4, "gray"),
        )
        for level in (0, 255)
    ]
    with Pipeline(img=paths[0], device="cpu") as pipe:
        os.utime(paths[0], (0, 0))
        os.link(paths[0], tmp_path / "link")
        assert pipe.fetch([0]).img.max() == 0
        pipe.close()
        os.replace(paths[1], paths[0])
        with pytest.raises(DecodeError, match="has changed"):
            pipe.fetch([3])


@pytest.mark.parametrize("keys", [{}, {"shuffle": True}, {"window": 2}], ids=str)
def test_a_lost_packet_counts_once_against_max_skipped(device, tmp_path, keys):
    path = write(tmp_path / "clip.mp4", options={"x264-params": "keyint=12:scenecut=0:bframes=0"})
    for packet in (2, 27):
        clips.spoilt(path, Path(path), packet, bytes)
    keys = {"img": path, "device": device, "batch_size": 4, "on_error": "skip", **keys}
    with Pipeline(**keys, max_skipped=2) as pipe:
        found = {number for batch in pipe for number in numbers(batch.img.flatten(0, -4))}
        assert found == {0, 1, *range(12, 27), *range(36, 40)}
        assert len({each["cause"] for each in pipe.stats()["skipped"]}) == 2
    with Pipeline(**keys, max_skipped=1) as pipe, pytest.raises(DecodeError, match=r"max_skipped \(1\)"):
        list(pipe)


def test_an_index_that_the_release_pickled_is_made_again(clip):
    pipe = Pipeline(img=clip, device="cpu")
    source = pipe.catalog.sources["img"]
    index = vars(source.videos[0])
    del vars(source)["stacks"], index["palettes"], index["palette_of"], index["keeps_state"]
    index["packets"] = index["packets"][["position", "pts", "size", "frame", "start", "damaged"]]
    with pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(pipe)))) as loaded:
        assert numbers(loaded.fetch([30, 3]).img) == [30, 3]
