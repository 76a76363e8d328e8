"""`cuda_array` in a pipeline. With `device` cpu, its kernels run on the host in the GPU's place."""

import threading

import cv2
import numpy as np
import OpenEXR
import pytest
import torch

from framepipe import DecodeError, Pipeline
from framepipe.decode import choose
from tests.decode.cuda_array.run import CudaArrayOnHost, exr, saved

COUNT = 14
RNG = np.random.default_rng(0)
DEPTHS = RNG.random((COUNT, 21, 33), np.float32) + 1
COLOURS = RNG.integers(0, 256, (COUNT, 21, 33, 3), np.uint8)
WRITERS = {
    "npy": lambda values: saved(np.save, values),
    "npz": lambda values: saved(np.savez_compressed, values),
    "exr": lambda values: exr({"Z": values}),
}


class InTurn(CudaArrayOnHost):
    """Kernels on the host share their memory, so one runs at a time."""

    on_gpu, lock = False, threading.Lock()

    def __init__(self, device, threads):
        super().__init__()

    def decode(self, request):
        with self.lock:
            return super().decode(request)


@pytest.fixture(autouse=True)
def kernels_on_the_host_without_a_gpu(device, monkeypatch):
    if device.type == "cpu":
        CudaArrayOnHost()  # skips where there is no compiler
        real = choose.decoder_class
        monkeypatch.setattr(
            choose, "decoder_class", lambda name: InTurn if name == "cuda_array" else real(name)
        )


def folder_of(path, suffix, files):
    path.mkdir()
    for number, data in enumerate(files):
        (path / f"{number:02}.{suffix}").write_bytes(data)
    return path


@pytest.fixture
def pngs(tmp_path):
    return folder_of(tmp_path / "rgb", "png", (cv2.imencode(".png", each)[1].tobytes() for each in COLOURS))


def whole(pipe, *names):
    batches = [[getattr(batch, name) for name in names] for batch in pipe]
    assert all(each.is_contiguous() for batch in batches for each in batch)
    return [torch.cat(each).cpu().numpy() for each in zip(*batches, strict=True)]


@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize("suffix", WRITERS)
def test_float_depth_beside_png(device, tmp_path, pngs, suffix, batch_size):
    depth = {
        "path": folder_of(tmp_path / "depth", suffix, map(WRITERS[suffix], DEPTHS)),
        "decoder": "cuda_array",
    }
    with Pipeline(img=pngs, depth=depth, device=device, batch_size=batch_size) as pipe:
        np.testing.assert_array_equal(whole(pipe, "depth")[0], DEPTHS[:, None], strict=True)
        assert list(pipe.stats()["frames"]["depth"]) == ["cuda_array"]


@pytest.mark.parametrize("keys", [{}, {"dtype": "float16"}, {"region": "right"}])
@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_interleaved_colour_and_codes_are_as_from_the_host(device, tmp_path, suffix, keys):
    img = {"path": folder_of(tmp_path / "rgb", suffix, map(WRITERS[suffix], COLOURS)), **keys}
    codes = map(WRITERS[suffix], np.uint16(DEPTHS * 30_000))
    depth = {"path": folder_of(tmp_path / "depth", suffix, codes), "units_per_meter": 1000, **keys}
    results = []
    for decoder in ("cuda_array", "array"):
        with Pipeline(img=img, depth=depth, device=device, batch_size=4, decoder=decoder) as pipe:
            results.append(whole(pipe, "img", "depth", "valid"))
    for found, expected in zip(*results, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_an_interleaved_stack(device, tmp_path):
    np.save(tmp_path / "clip.npy", COLOURS)
    with Pipeline(img=tmp_path / "clip.npy", device=device, batch_size=4) as pipe:
        np.testing.assert_array_equal(whole(pipe, "img")[0], COLOURS.transpose(0, 3, 1, 2))


def test_the_host_takes_what_is_declined_and_words_what_is_damaged(device, tmp_path, pngs):
    files = [exr({"Z": each}) for each in DEPTHS]
    files[9] = exr({"Z": DEPTHS[9]}, OpenEXR.PIZ_COMPRESSION)
    files[11] = files[11][:-9]
    keys = {"img": pngs, "depth": folder_of(tmp_path / "depth", "exr", files), "device": device}
    with Pipeline(**keys, on_error="skip") as pipe:
        assert pipe.explain()["depth"].decoder == "cuda_array"
        np.testing.assert_array_equal(whole(pipe, "depth")[0][:, 0], np.delete(DEPTHS, 11, 0))
        stats = pipe.stats()
    assert set(stats["frames"]["depth"]) == {"cuda_array", "array"}
    reasons = "its compression is neither ZIP nor ZIPS", "it is damaged"
    assert stats["declined"]["depth"] == {f"cuda_array: {reason}": 1 for reason in reasons}
    with Pipeline(**keys) as pipe, pytest.raises(DecodeError, match=r"11\.exr.*damaged or cut short"):
        list(pipe)
