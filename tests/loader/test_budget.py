"""`memory_limit`, when frames grow."""

import io
import threading
import time
import weakref
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch

from framepipe import Pipeline
from framepipe.decode.protocol import Capacity
from framepipe.decode.stills.opencv import OpenCv
from framepipe.loader import task
from framepipe.loader.budget import MemoryBudget
from framepipe.loader.inputs import find_inputs

LIMIT, LARGE = 12_000_000, (600, 800)


def encoded(size, suffix):
    picture = np.zeros((*size, 3), np.uint8)
    if suffix in (".npy", ".npz"):
        (np.save if suffix == ".npy" else np.savez_compressed)(file := io.BytesIO(), picture)
        return file.getvalue()
    if suffix == ".exr":
        import OpenEXR

        OpenEXR.File({}, {"RGB": picture.astype(np.float16)}).write(file := io.BytesIO())
        return file.getvalue()
    return cv2.imencode(suffix, picture)[1].tobytes()


def tiny_then_large(folder, suffix):
    tiny, large = encoded((8, 8), suffix), encoded(LARGE, suffix)
    for number in range(100):
        (folder / f"{number}{suffix}").write_bytes(tiny if number < 60 else large)
    return folder


@pytest.fixture
def peak(monkeypatch):
    """Holds the most bytes of decoded frames that were alive at once."""
    lock, alive, peak, unpack = threading.Lock(), weakref.WeakSet(), [0], task.unpack

    def noting(block, stream):
        view, faults = unpack(block, stream)
        with lock:
            alive.add(view)
            peak[0] = max(peak[0], sum(each.nbytes for each in list(alive)))
        return view, faults

    monkeypatch.setattr(task, "unpack", noting)
    return peak


@pytest.mark.parametrize(
    ("batch_size", "window", "samples", "group"),
    [
        (1, None, 120, 16),
        (3, None, 120, 15),
        (7, None, 120, 14),
        (20, None, 120, 16),
        (2, {"length": 3, "stride": 3}, 40, 12),
        (2, {"length": 5, "stride": 9}, 13, 10),
        (3, {"length": 4, "stride": 2}, 59, 12),
    ],
)
def test_a_task_holds_whole_batches_where_it_can(tmp_path, monkeypatch, batch_size, window, samples, group):
    for number in range(120):
        (tmp_path / f"{number}.png").write_bytes(encoded((8, 8), ".png"))
    pipe = Pipeline(img=tmp_path, device="cpu", batch_size=batch_size, window=window)
    sizes, start = [], task.DecodeTask.start
    monkeypatch.setattr(task.DecodeTask, "start", lambda self: (sizes.append(len(self.slots)), start(self)))
    monkeypatch.setattr(OpenCv, "capacity", lambda *_: Capacity(16, 2))
    assert sum(len(batch.file) for batch in pipe) == samples
    assert max(sizes) == group


def test_the_sets_of_a_mix_share_one_limit(tmp_path, peak):
    mix = [{"stop": 60}, {"start": 60, "stop": 80}, {"start": 80}]
    keys = {"img": tiny_then_large(tmp_path, ".png"), "device": "cpu", "threads": 8, "shuffle": True}
    for number, _ in enumerate(Pipeline(**keys, mix=mix, memory_limit=LIMIT)):
        time.sleep(0.1 * (number in (1, 50)))
    assert number == 99 and 2 * 3 * LARGE[0] * LARGE[1] <= peak[0] <= LIMIT


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp", ".bmp", ".ppm", ".npy", ".npz", ".exr"])
def test_decoded_frames_stay_within_the_limit_when_they_grow(tmp_path, peak, suffix):
    pipe = Pipeline(img=tiny_then_large(tmp_path, suffix), device="cpu", memory_limit=LIMIT, threads=8)
    heights = []
    for img, _, _ in pipe:
        heights.append(img.shape[2])
        time.sleep(0.1 * (len(heights) in (1, 61)))  # for the read-ahead to go as far as it will
    assert heights == [8] * 60 + [LARGE[0]] * 40
    assert 2 * 3 * LARGE[0] * LARGE[1] <= peak[0] <= LIMIT


@pytest.mark.gpu
@pytest.mark.parametrize("suffix", [".png", ".npy", ".npz"])
def test_gpu_memory_stays_within_the_limit_when_frames_grow(tmp_path, suffix):
    pipe = Pipeline(img=tiny_then_large(tmp_path, suffix), device="cuda", decoder="gpu", memory_limit=LIMIT)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    for number, batch in enumerate(pipe):
        time.sleep(0.1 * (number in (0, 60)))
        two_batches = 2 * batch.img.nbytes
    # torch hands out a block of up to a megabyte more than was asked for.
    assert torch.cuda.max_memory_allocated() - before <= 1.5 * LIMIT + two_batches


@pytest.mark.parametrize(("in_order", "lanes"), [(True, [2, 4, 8, 8]), (False, [8] * 4)])
def test_frames_in_order_get_more_video_decoders_only_as_the_loop_waits(sample_media, in_order, lanes):
    pipe = Pipeline(img=sample_media / "rgb")
    [input] = find_inputs(pipe.config, pipe.catalog)
    decoder = SimpleNamespace(name="video", capacity=lambda _: Capacity(64, 8, lane_bytes=1000))
    budget, found = MemoryBudget(1 << 30, [input], pipe.config), []
    for input.stalls in (0, 1, 2, 10**9):
        found.append(budget.allot(input, decoder, None, 2, in_order).lanes)
    assert found == lanes
