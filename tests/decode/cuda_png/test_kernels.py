"""The kernels' logic. With `device` cpu they run on the host; with cuda, on the GPU."""

import io
import json
import struct
import subprocess
import sys
import zlib

import av
import cv2
import deflate
import numpy as np
import pytest
import torch
from PIL import Image

from framepipe import DecodeError
from framepipe.decode.cuda_png.decoder import SOURCE
from framepipe.decode.cuda_png.launch import FAULTS
from framepipe.decode.protocol import Declined
from framepipe.device.nvrtc import compile_kernels
from tests.conftest import ROOT
from tests.decode.cuda_png.build import STRATEGIES, chunk, compressed, filtered, picture, random_file, wrap
from tests.decode.cuda_png.fuzz import fuzz
from tests.decode.cuda_png.run import decode, decoder_on
from tests.host_cuda import sanitizer_environment


@pytest.fixture
def decoded(device, tmp_path):
    decoder = decoder_on(device)

    def decoded(files):
        paths = [tmp_path / f"{number}.png" for number in range(len(files))]
        for path, data in zip(paths, files, strict=True):
            path.write_bytes(data)
        return decode(decoder, paths)

    return decoded


@pytest.fixture
def assert_exact(decoded):
    def assert_exact(cases):
        outcomes = decoded([data for _, data in cases])
        for number, ((pixels, _), outcome) in enumerate(zip(cases, outcomes, strict=True)):
            assert isinstance(outcome, np.ndarray), outcome
            np.testing.assert_array_equal(outcome, pixels, err_msg=f"file {number}", strict=True)

    return assert_exact


@pytest.mark.nvrtc
@pytest.mark.parametrize("capability", [75, 90, 999])
def test_compiles(capability):
    image = compile_kernels(SOURCE, capability)
    assert b"unfilter_4x16" in image
    assert image.startswith(b"\x7fELF") == (capability != 999)  # an unknown GPU gets PTX


@pytest.mark.parametrize("seed", [1 << 28, 1])
def test_a_group_of_random_files(assert_exact, seed):
    rng = np.random.default_rng(seed)
    files = [random_file(rng) for _ in range(60)]
    cases = [(pixels, wrap(pixels, stream, int(rng.integers(30, 9000)))) for pixels, stream in files]
    assert_exact(cases + cases[:5])


@pytest.mark.parametrize(("height", "width"), [(1, 1), (1, 5000), (700, 1), (33, 257), (270, 2100)])
def test_extreme_shapes(assert_exact, height, width):
    rng = np.random.default_rng(0)
    pictures = [picture(rng, height, width, channels, bits) for channels, bits in ((1, 16), (3, 8))]
    assert_exact([(p, wrap(p, compressed(filtered(p, rng.integers(0, 5, height)), 1))) for p in pictures])


def test_extreme_streams(assert_exact):
    rng = np.random.default_rng(0)
    flat = np.full((600, 700, 3), 7, np.uint8)  # one block gives more than a pass can hold
    far = np.tile(rng.integers(0, 256, (32, 1023, 1), np.uint8), (3, 1, 1))  # repeats 32,768 bytes back
    skewed = np.minimum(rng.geometric(0.5, (300, 300, 1)), 255).astype(np.uint8)  # codes of 15 bits
    even = rng.integers(0, 65, (100, 300, 1), np.uint8)  # codes of one length barely fall into step
    small = picture(rng, 9, 9, 3, 8)
    assert_exact(
        [
            (flat, wrap(flat, compressed(filtered(flat, 2), 9))),
            (far, wrap(far, deflate.zlib_compress(filtered(far, 0), 12))),
            *((p, wrap(p, compressed(filtered(p, 0), 6, zlib.Z_HUFFMAN_ONLY, 9))) for p in (skewed, even)),
            (small, wrap(small, compressed(filtered(small, 4), flush_every=3), chunk_size=1)),
            (
                small,
                wrap(small, compressed(filtered(small, 4)), before=chunk(b"IDAT"), after=chunk(b"tIME"))
                + b"x",
            ),
        ]
    )


def by_opencv(pixels):
    bgr = pixels[..., [2, 1, 0, 3][: pixels.shape[2]]] if pixels.shape[2] > 2 else pixels
    settings = [[], *([cv2.IMWRITE_PNG_COMPRESSION, level] for level in range(10))]
    settings += [[cv2.IMWRITE_PNG_COMPRESSION, 6, cv2.IMWRITE_PNG_STRATEGY, each] for each in STRATEGIES]
    if hasattr(cv2, "IMWRITE_PNG_FILTER"):  # libpng's own choice of each filter
        settings += [[cv2.IMWRITE_PNG_COMPRESSION, 6, cv2.IMWRITE_PNG_FILTER, 8 << each] for each in range(5)]
    return [cv2.imencode(".png", bgr, each)[1].tobytes() for each in settings]


def by_pillow(pixels):
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    for options in [{"optimize": True}, *({"compress_level": level} for level in range(10))]:
        image.save(file := io.BytesIO(), "PNG", **options)
        yield file.getvalue()


def by_ffmpeg(pixels):
    height, width, channels = pixels.shape
    name = {(1, 2): "gray16be", (3, 1): "rgb24", (4, 1): "rgba"}[channels, pixels.itemsize]
    frame = av.VideoFrame.from_ndarray(pixels[..., 0] if channels == 1 else pixels, format=name)
    filters = ["none", "sub", "up", "avg", "paeth", "mixed"]
    for level, method in [*((level, "mixed") for level in range(10)), *((6, each) for each in filters)]:
        codec = av.CodecContext.create("png", "w")
        codec.width, codec.height, codec.pix_fmt = width, height, name
        codec.options = {"compression_level": str(level), "pred": method}
        yield b"".join(map(bytes, [*codec.encode(frame), *codec.encode(None)]))


@pytest.mark.parametrize("writer", [by_opencv, by_pillow, by_ffmpeg])
@pytest.mark.parametrize(("channels", "bits"), [(1, 16), (3, 8), (4, 8)])
def test_every_writer_level_and_filter(assert_exact, device, writer, channels, bits):
    size = (480, 640) if device.type == "cuda" else (60, 101)
    pixels = picture(np.random.default_rng(1), *size, channels, bits)
    assert_exact([(pixels, data) for data in writer(pixels)])


def test_each_fault_is_named_and_spares_its_neighbours(decoded):
    pixels = picture(np.random.default_rng(3), 20, 30, 3, 8)
    rows = filtered(pixels, 1)
    stream = compressed(rows)
    sound = wrap(pixels, stream)

    def raw(*fields):
        """A zlib stream of these (value, bits) fields."""
        text = "".join(f"{value:0{bits}b}"[::-1] for value, bits in fields)
        return wrap(pixels, b"\x78\x9c" + int(text[::-1], 2).to_bytes(20, "little"))

    files = [
        sound[:-20],
        sound[:50] + bytes([sound[50] ^ 1]) + sound[51:],
        wrap(pixels, stream, after=chunk(b"WHAT")),
        wrap(pixels, b"\x79" + stream[1:]),
        raw((1, 1), (3, 2)),
        raw((1, 1), (2, 2), (31, 5)),
        raw((1, 1), (1, 2), (0b01100011, 8)),  # the fixed code's symbol 286
        raw((1, 1), (1, 2), (0b1000000, 7), (0, 5)),  # a match, with nothing before it
        wrap(pixels, compressed(rows + b"\0")),
        wrap(pixels, compressed(rows[:-1])),
        wrap(pixels, stream[:-1] + bytes([stream[-1] ^ 1])),
        wrap(pixels, compressed(b"\5" + rows[1:])),
    ]
    first, *refused, last = decoded([sound, *files, sound])
    for number, (error, reason) in enumerate(zip(refused, FAULTS[1:], strict=True), 1):
        assert isinstance(error, DecodeError)
        assert f"{number}.png" in str(error) and reason in str(error)
    assert np.array_equal(first, pixels) and np.array_equal(last, pixels)


def test_headers_decide_before_anything_is_allocated(decoded):
    def headed(*fields):
        return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", struct.pack(">II5B", *fields)) + chunk(b"IEND")

    huge, palette, interlaced, empty = decoded(
        [
            headed(1 << 30, 1 << 30, 8, 2, 0, 0, 0),
            headed(4, 4, 8, 3, 0, 0, 0),
            headed(4, 4, 8, 2, 0, 0, 1),
            b"",
        ]
    )
    assert "1073741824x1073741824" in str(huge) and "limit" in str(huge)
    assert (palette, interlaced) == (Declined("it has a palette"), Declined("it is interlaced"))
    assert isinstance(empty, Declined)


@pytest.mark.sanitized
def test_fuzz_on_the_host_under_the_sanitizers():
    command = [sys.executable, "-m", "tests.decode.cuda_png.fuzz", "--files", "500"]
    result = subprocess.run(command, cwd=ROOT, env=sanitizer_environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-4000:]
    verdicts = json.loads(result.stdout)
    assert verdicts["decoded"] > 20 and len(verdicts) > 10


@pytest.mark.gpu
def test_fuzz_on_the_gpu():
    verdicts = fuzz(decoder_on(torch.device("cuda:0")), seed=1, count=2000, group=50)
    assert verdicts["decoded"] > 100 and len(verdicts) > 10
