"""The kernels' logic. With `device` cpu they run on the host; with cuda, on the GPU."""

import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch

from framepipe.device.nvrtc import compile_kernels
from framepipe.write.cuda_stills import jpeg, png
from framepipe.write.png_file import encode_png
from tests.conftest import ROOT
from tests.decode.cuda_png.run import decode, decoder_on
from tests.host_cuda import sanitizer_environment
from tests.write.cuda_stills.fuzz import KINDS, fuzz, random_picture
from tests.write.cuda_stills.run import (
    as_jpeg,
    as_png,
    batch_of,
    check_jpeg,
    check_png,
    swap_red_and_blue,
)

STRIP = 1 << 15


def row_that_filters_to(residues):
    return np.cumsum(residues).astype(np.uint8).reshape(1, -1, 1)


def assert_exact(pictures, device):
    files = as_png(batch_of(pictures, device))
    for file, picture in zip(files, pictures, strict=True):
        check_png(file, picture)
    return files


@pytest.mark.nvrtc
@pytest.mark.parametrize("encoder", [png, jpeg])
def test_compiles_for_the_oldest_gpu(encoder):
    assert compile_kernels(encoder.SOURCE, 75).startswith(b"\x7fELF")


@pytest.mark.sanitized
def test_fuzz_on_the_host_under_the_sanitizers():
    command = [sys.executable, "-m", "tests.write.cuda_stills.fuzz", "0", "45"]
    result = subprocess.run(command, cwd=ROOT, env=sanitizer_environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-4000:]
    assert int(result.stdout) > 90


@pytest.mark.gpu
def test_fuzz_on_the_gpu():
    assert fuzz(torch.device("cuda:0"), seed=1, count=60) > 120


@pytest.mark.parametrize("size", [2, STRIP - 1, STRIP, STRIP + 1, 2 * STRIP, 33 * STRIP + 70])
def test_rows_that_end_at_and_beside_a_strips_end(size, device):
    rng, height = np.random.default_rng(size), 1 if size < 1_000_000 else 2
    shape = height, size // height - 1, 1
    assert_exact([random_picture(rng, shape, np.uint8, kind) for kind in ("noise", "flat", "runs")], device)


def test_runs_of_every_length_at_every_place(device):
    lengths = np.random.default_rng(0).permutation(np.arange(1, 540))
    assert_exact([row_that_filters_to(np.repeat(np.arange(len(lengths)) % 3, lengths))], device)


def test_codes_that_would_be_too_long(device):
    counts = [2, 3]  # with the filter's byte and the end of the block, the deepest tree that there is
    while sum(counts) < STRIP // 2:
        counts.append(counts[-1] + counts[-2])
    symbols = np.repeat(np.arange(len(counts)) * 13 + 5, counts)
    evenly = np.concatenate([(np.arange(count) + 0.5) / count for count in counts]).argsort(kind="stable")
    assert len(counts) > 16
    [file] = assert_exact([row_that_filters_to(symbols[evenly])], device)
    assert 8 * len(file) < 2.7 * len(symbols)  # their entropy is 2.5 bits


def test_noise_is_stored(device):
    noise = random_picture(np.random.default_rng(0), (200, 300, 3), np.uint8, "noise")
    [file] = assert_exact([noise], device)
    assert len(file) < noise.size + 400


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_our_decoder_reads_them_and_no_file_depends_on_its_batch(channels, dtype, device, tmp_path):
    rng = np.random.default_rng(channels)
    pictures = [random_picture(rng, (70, 161, channels), dtype, kind) for kind in KINDS]
    files = as_png(batch_of(pictures, device))
    assert as_png(batch_of(pictures[3:4], device)) == files[3:4]
    paths = [tmp_path / f"{kind}.png" for kind in KINDS]
    for path, file in zip(paths, files, strict=True):
        path.write_bytes(file)
    assert np.array_equal(decode(decoder_on(device), paths), pictures)


@pytest.mark.parametrize(
    "folder", ["tum_fr1_rpy/rgb", "tum_fr1_rpy/depth", "hololens_dvmvs/images", "redwood_livingroom1/depth"]
)
def test_real_pictures_are_no_larger_than_opencvs(folder, data, device):
    read = np.atleast_3d(cv2.imread(str(min((data / folder).glob("*.png"))), cv2.IMREAD_UNCHANGED))
    picture, usual = swap_red_and_blue(read), len(cv2.imencode(".png", read)[1])
    [file] = assert_exact([picture], device)
    assert len(file) <= usual
    check_png(on_host := encode_png(picture.transpose(2, 0, 1)), picture)
    assert len(on_host) <= 1.05 * usual
    if picture.dtype == np.uint8:
        check_jpeg(as_jpeg(batch_of([picture], device), 95)[0], picture, 95)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("height", "width"), [(1, 1), (8, 8), (9, 24), (24, 9), (18, 530), (217, 330)])
def test_jpeg_is_libjpegs_at_every_kind_of_edge(height, width, channels, device):
    rng = np.random.default_rng(height)
    pictures = [random_picture(rng, (height, width, channels), np.uint8, kind) for kind in KINDS[:4]]
    for file, picture in zip(as_jpeg(batch_of(pictures, device), 100), pictures, strict=True):
        check_jpeg(file, picture, 100)


@pytest.mark.gpu
def test_many_blocks_at_once_give_the_same_files_each_time():
    rng = np.random.default_rng(0)
    pictures = [random_picture(rng, (540, 960, 3), np.uint8, kind) for kind in ("slope", "runs")]
    pixels = batch_of(pictures, torch.device("cuda:0")).repeat(16, 1, 1, 1)
    pngs, jpegs = as_png(pixels), as_jpeg(pixels, 95)
    assert pngs == pngs[:2] * 16 and jpegs == jpegs[:2] * 16
    for number, picture in enumerate(pictures):
        check_png(pngs[number], picture)
        check_jpeg(jpegs[number], picture, 95)
