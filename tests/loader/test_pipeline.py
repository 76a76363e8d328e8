import copy
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from framepipe import ConfigError, DecodeError, DeviceError, Pipeline
from framepipe.decode.cuda_png import decoder as cuda_png
from tests.loader import numbered
from tests.loader.numbered import assert_right, delivered


@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_epochs_are_whole_and_in_order(fifty, route, batch_size):
    pipe = Pipeline(**fifty, **route, batch_size=batch_size)
    assert delivered(pipe) == delivered(pipe) == list(range(50))
    assert len(pipe) == -(-50 // batch_size)
    frames = pipe.stats()["frames"]
    assert sum(frames["img"].values()) == sum(frames["depth"].values()) == 100
    if route["decoder"] != "auto":
        assert frames == {"img": {route["decoder"]: 100}, "depth": {route["decoder"]: 100}}


def test_a_batch_unpacks_and_owns_its_memory(fifty, route):
    for img, depth, file in Pipeline(**fifty, **route, batch_size=5):
        assert (img.dtype, img.shape, img.device.type) == (torch.uint8, (5, 3, 24, 32), route["device"])
        assert (depth.dtype, depth.shape, depth.device.type) == (
            torch.float32,
            (5, 1, 24, 32),
            route["device"],
        )
        assert len(file) == 5 and all(Path(name).parent.name == "rgb" for name in file)
        assert all(
            each.is_contiguous() and each.untyped_storage().nbytes() == each.nbytes for each in (img, depth)
        )


@given(
    batch_size=st.integers(1, 20),
    threads=st.integers(1, 5),
    memory_limit=st.sampled_from([1, 100_000, 10**9]),
    shuffle=st.booleans(),
    window=st.fixed_dictionaries({key: st.integers(1, 4) for key in ("length", "stride", "dilation")}),
)
def test_any_settings_give_the_right_frames(fifty, window, **keys):
    pipe = Pipeline(**fifty, **keys, window=window, device="cpu")
    steps = np.arange(window["length"]) * window["dilation"]
    used = set()
    for batch in pipe:
        numbers = batch.index.numpy()[:, None] * window["stride"] + steps
        assert_right(batch, numbers)
        used.update(numbers.ravel().tolist())
    if not keys["shuffle"]:  # each frame is decoded once, however the windows overlap
        assert pipe.stats()["frames"]["img"] == {"opencv": len(used)}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "uint16"])
def test_a_large_batch_is_put_together_on_several_threads(tmp_path, dtype):
    keys = numbered.write(tmp_path, 11, size=(500, 600)) | {
        "depth": {"path": "depth", "dtype": dtype, "invalid": [7]}
    }
    (batch,) = Pipeline(**keys, device="cpu", threads=4, batch_size=11)
    alone = list(Pipeline(**keys, device="cpu", threads=1))
    for name in ("img", "depth", "valid"):
        assert batch[name].dtype == alone[0][name].dtype
        assert torch.equal(batch[name].float(), torch.cat([each[name].float() for each in alone]))


def test_fetch_and_batches_leave_the_epoch_alone(fifty, route):
    pipe = Pipeline(**fifty, **route, shuffle=True, batch_size=2)
    before = pipe.state_dict()
    assert_right(pipe.fetch(torch.tensor([7, 3, 7, -1])), [7, 3, 7, 49])
    assert [batch.index.tolist() for batch in pipe.batches([9, 1, 4])] == [[9, 1], [4]]
    assert pipe.state_dict() == before
    with pytest.raises(IndexError, match=r"no sample 50[\s\S]*0 to 49"):
        pipe.fetch([50])
    with pytest.raises(ConfigError, match="empty"):
        pipe.fetch([])


def test_loops_and_fetches_may_overlap(fifty, route):
    pipe = Pipeline(**fifty, **route, batch_size=10)
    for first, second in zip(pipe, pipe, strict=True):
        for batch in (first, second, pipe.fetch([4])):
            assert_right(batch)


def test_a_used_pipeline_pickles_and_copies(fifty, route):
    pipe = Pipeline(**fifty, **route, shuffle=True, batch_size=8)
    delivered(pipe)
    twins = pickle.loads(pickle.dumps(pipe)), copy.deepcopy(pipe)
    assert delivered(twins[0]) == delivered(twins[1]) == delivered(pipe)


@pytest.mark.gpu
def test_constructing_touches_no_cuda(sample_media):
    script = (
        "import sys, torch, framepipe\n"
        "pipe = framepipe.Pipeline(root=sys.argv[1], img='rgb.mp4', depth='depth', device='cuda')\n"
        "len(pipe), iter(pipe), pipe.state_dict()\n"
        "print(torch.cuda.is_initialized())"
    )
    assert subprocess.check_output([sys.executable, "-c", script, sample_media], text=True).strip() == "False"


@pytest.mark.gpu
@pytest.mark.parametrize("decoder", ["auto", "opencv", "cuda_png"])
@pytest.mark.parametrize("deterministic", [False, True])
def test_a_backlogged_consumer_keeps_every_batch(tmp_path, request, decoder, deterministic):
    """On a stream of its own; or on the default one, while torch fills every new tensor."""
    torch.use_deterministic_algorithms(deterministic)
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    keys = numbered.write(tmp_path, 120, size=(96, 128))
    pipe = Pipeline(**keys, device="cuda", decoder=decoder, batch_size=3, memory_limit="4MB")
    delivered(pipe)  # fills the allocator's cache, so that nothing below synchronises
    kept, stream = [], torch.cuda.default_stream() if deterministic else torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for batch in pipe:
            torch.cuda._sleep(30_000_000)
            kept.append(batch)
        assert not stream.query(), "the consumer was never behind"
    stream.synchronize()
    assert len(kept) == 40
    for batch in kept:
        assert_right(batch)


def test_tum_is_bit_exact(data, route):
    folder = data / "tum_fr1_rpy"
    depths = sorted((folder / "depth").iterdir())
    pipe = Pipeline(
        root=folder, img="rgb", depth={"path": "depth", "units_per_meter": 5000}, **route, batch_size=14
    )
    (batch,) = pipe
    for img, depth, valid, file in zip(
        batch.img.cpu(), batch.depth.cpu(), batch.valid.cpu(), batch.file, strict=True
    ):
        nearest = min(depths, key=lambda path: abs(float(path.stem) - float(Path(file).stem)))
        codes = np.array(Image.open(nearest))
        assert np.array_equal(img.permute(1, 2, 0), Image.open(file))
        assert np.array_equal(depth[0], codes.astype(np.float32) / np.float32(5000))
        assert np.array_equal(valid[0], codes != 0)
    assert len(batch.file) == 14


@pytest.mark.gpu
@pytest.mark.parametrize("decoder", ["auto", "cuda_png"])
def test_pngsuite_on_the_gpu_matches_the_host(data, decoder):
    def taken(path):
        bits, colour_type, _, _, interlaced = path.read_bytes()[24:29]
        return bits >= 8 and colour_type != 3 and not interlaced

    corrupt = sorted((data / "pngsuite" / "corrupt").iterdir())
    valid = sorted(set((data / "pngsuite").rglob("*.png")) - set(corrupt))
    assert (len(valid), len(corrupt)) == (161, 14)
    files = valid if decoder == "auto" else [path for path in valid if taken(path)]
    keys = {"img": {"path": files, "dtype": "float32"}}
    expected = [batch.img for batch in Pipeline(**keys, device="cpu")]
    pipe = Pipeline(**keys, device="cuda", decoder=decoder, threads=1)
    for _ in range(3):
        for batch, img in zip(list(pipe), expected, strict=True):
            assert torch.equal(batch.img.cpu(), img), batch.file
    on_gpu, takes = pipe.stats()["frames"]["img"]["cuda_png"], 3 * sum(map(taken, valid))
    assert on_gpu == takes if decoder == "cuda_png" else 0 < on_gpu <= takes
    for path in corrupt:
        with pytest.raises(DecodeError, match=path.name):
            list(Pipeline(img=path, device="cuda", decoder=decoder))


def test_mixed_sizes_in_a_batch_name_both_files(tmp_path, route):
    keys = numbered.write(tmp_path, 4)
    cv2.imwrite(str(tmp_path / "rgb" / "2.png"), np.zeros((10, 12, 3), np.uint8))
    with pytest.raises(DecodeError, match=r"(?s)0\.png.*2\.png.*resize"):
        list(Pipeline(**keys, **route, batch_size=4))
    with pytest.raises(DecodeError, match=r"window differ in size.*1\.png is 32x24.*2\.png is 12x10"):
        list(Pipeline(**keys, **route, window={"length": 2}))
    assert [img.shape[-1] for img, _, _ in Pipeline(**keys, **route)] == [32, 32, 12, 32]


def test_mixed_formats_of_one_size_share_a_batch(tmp_path, device):
    grey = numbered.colour(0)[0]
    cv2.imwrite(str(tmp_path / "0.png"), grey)
    cv2.imwrite(str(tmp_path / "1.png"), np.dstack([grey] * 4).astype(np.uint16) * 257)
    cv2.imwrite(str(tmp_path / "2.bmp"), np.dstack([grey] * 3))
    (batch,) = Pipeline(img=tmp_path, device=device, batch_size=3)
    assert np.array_equal(batch.img.cpu(), np.broadcast_to(grey, (3, 3, 24, 32)))


def test_a_named_decoder_that_cannot_serve_is_an_error(fifty, sample_media):
    with pytest.raises(ConfigError, match=r"(?s)img: decoder 'cuda_png' cannot read.*\.jpg.*opencv"):
        Pipeline(img=sample_media / "jpeg", decoder="cuda_png")
    for name in ("cuda_png", "gpu"):
        with pytest.raises(DeviceError, match=rf"(?s){name}.*NVIDIA GPU.*decoder: auto"):
            list(Pipeline(**fifty, decoder=name, device="cpu"))


def test_explain_gives_each_streams_decoder_and_why(sample_media, device):
    pipe = Pipeline(root=sample_media, img="rgb.mp4", depth="depth", device=device)
    found = pipe.explain()
    expected = ("nvdec", "cuda_png") if device.type == "cuda" else ("pyav", "opencv")
    assert (found["img"].decoder, found["depth"].decoder) == expected
    assert str(found).startswith(f"img: {expected[0]}. ") and "GPU" in found["depth"].why
    assert pipe.stats()["frames"] == {"img": {}, "depth": {}}


@pytest.mark.gpu
def test_auto_falls_back_and_says_why_if_the_kernels_do_not_compile(fifty, tmp_path, monkeypatch):
    (tmp_path / "broken.cu").write_text("this is not C++")
    monkeypatch.setattr(cuda_png, "SOURCE", tmp_path / "broken.cu")
    pipe = Pipeline(**fifty, device="cuda", threads=1, batch_size=25)
    assert delivered(pipe) == list(range(50))
    assert pipe.stats()["frames"]["img"] == {"opencv": 50}
    assert "could not compile" in pipe.explain()["img"].why


@pytest.mark.gpu
def test_auto_gives_the_host_only_the_first_batch_and_small_fetches(fifty):
    pipe = Pipeline(**fifty, device="cuda", batch_size=5, threads=4)
    assert delivered(pipe) == delivered(pipe) == list(range(50))
    assert_right(pipe.fetch([7, 8]))
    assert pipe.stats()["frames"]["img"] == {"opencv": 7, "cuda_png": 95}


@pytest.mark.gpu
def test_4k_frames_stay_within_the_limit_of_an_8_gb_card(tmp_path):
    keys = numbered.write(tmp_path, 1, size=(2160, 3840))
    for name in ("rgb", "depth"):
        for number in range(1, 24):
            shutil.copy(tmp_path / name / "0.png", tmp_path / name / f"{number}.png")
    pipe = Pipeline(**keys, device="cuda", decoder="cuda_png", memory_limit=700_000_000)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    for batch in pipe:
        assert batch.img.shape == (1, 3, 2160, 3840)
    assert_right(batch, [0])
    two_batches = 2 * (batch.img.nbytes + batch.depth.nbytes + batch.valid.nbytes)
    assert torch.cuda.max_memory_allocated() - before <= 700_000_000 + two_batches


@pytest.mark.gpu
def test_running_out_of_device_memory_says_what_to_lower(tmp_path):
    pipe = Pipeline(
        **numbered.write(tmp_path, 4, size=(1500, 2000)), device="cuda", decoder="cuda_png", batch_size=4
    )
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-5)
    try:
        with pytest.raises(DeviceError, match=r"(?s)out of memory.*memory_limit.*batch_size"):
            list(pipe)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert delivered(pipe) == [0, 1, 2, 3]
