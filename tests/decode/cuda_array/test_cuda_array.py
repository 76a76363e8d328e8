"""With `device` cpu the kernels run on the host; with cuda, on the GPU."""

import json
import struct
import subprocess
import sys

import numpy as np
import OpenEXR
import pytest
import torch

from framepipe import DecodeError
from framepipe.decode import sizes
from framepipe.decode.cuda_array.decoder import SOURCE
from framepipe.decode.protocol import Declined
from framepipe.device.nvrtc import compile_kernels
from tests.conftest import ROOT
from tests.decode.cuda_array.fuzz import fuzz
from tests.decode.cuda_array.run import (
    COMPRESSIONS,
    MAKERS,
    decode,
    decoder_on,
    exr,
    on_host,
    plane,
    request_for,
    saved,
    zipped,
)
from tests.host_cuda import sanitizer_environment

DEPTH = np.linspace(1, 5, 20 * 30, dtype=np.float32).reshape(20, 30)
WRITERS = {
    "npy": lambda depth: saved(np.save, depth),
    "npz": lambda depth: saved(np.savez, depth),
    "npz compressed": lambda depth: saved(np.savez_compressed, pose=depth[0], depth=depth),
    "exr": lambda depth: exr({"Z": depth}),
    "exr with a date": lambda depth: exr({"Z": depth}, Date=str(depth[0, 0]), Exposure=float(depth[0, 0])),
}


@pytest.fixture
def decoder(device):
    return decoder_on(device)


def assert_as_on_host(decoder, files, **keys):
    pairs = zip(decode(decoder, files, **keys), on_host(files, **keys), strict=True)
    for row, (found, expected) in enumerate(pairs):
        assert isinstance(found, list), (row, found)
        same = found == expected  # pytest would take minutes to show how they differ
        assert same, f"file {row}"


@pytest.mark.nvrtc
def test_compiles():
    assert b"decode_exr" in compile_kernels(SOURCE, 90)


def test_a_group_of_random_files_in_every_format(decoder):
    rng = np.random.default_rng(0)
    files = [make(rng) for make in MAKERS.values() for _ in range(25)]
    order = np.repeat(rng.permutation(len(files)), rng.integers(1, 3, len(files)))
    assert_as_on_host(decoder, [files[at] for at in (*order, *order[:5])], channel=0)


@pytest.mark.parametrize("name", WRITERS)
def test_alike_files_share_one_block_and_their_size_is_foreseen(decoder, device, name):
    depths = np.stack([DEPTH * 1.5**number for number in range(9)])
    request = request_for([WRITERS[name](depth) for depth in depths], device)
    ((block, rows),) = decoder.decode(request).blocks
    assert list(rows) == list(range(9))
    np.testing.assert_array_equal(block.pixels.cpu().numpy(), depths[:, None], strict=True)
    foreseen = sizes.of_largest(request.encoded, request.stream)
    assert foreseen == max(DEPTH.nbytes, request.encoded.sizes.max() * ("npz" in name))


@pytest.mark.parametrize("name", WRITERS)
def test_a_large_frame_among_small_ones_is_foreseen(name):
    files = [WRITERS[name](depth) for depth in (DEPTH, np.zeros((300, 400), np.float32), DEPTH)]
    request = request_for([*files, b""])
    small, large, _, empty = (sizes.of_largest(request.encoded.take([n]), request.stream) for n in range(4))
    assert sizes.of_largest(request.encoded, request.stream) >= large
    assert DEPTH.nbytes <= small < 4000 and 480_000 <= large < 481_000 and empty == 0


def test_arrays_of_one_length_and_different_shapes(decoder):
    arrays = [DEPTH, DEPTH.T.copy(), DEPTH + 1, DEPTH.view(np.int32), DEPTH.T.copy() + 1]
    assert_as_on_host(decoder, [saved(np.savez_compressed, each) for each in arrays])
    files = [saved(np.savez, DEPTH.reshape(height, -1)) for height in (10, 12, 15, 20, 24)]
    *taken, last = decode(decoder, files)
    assert taken == on_host(files[:4]) and "too many different shapes" in last.reason


@pytest.mark.parametrize("shape", [(1, 1), (1, 9001), (70, 1), (17, 4500)])
def test_extreme_shapes(decoder, shape):
    """The last has more bytes in a chunk than one pass of the inflater holds."""
    flat, mixed = np.full(shape, 3, np.float32), plane(np.random.default_rng(1), shape, "f2")
    files = [exr({"Z": each}, how) for each in (flat, mixed) for how in COMPRESSIONS[::2]]
    assert_as_on_host(decoder, files + [zipped(saved(np.save, each)) for each in (flat, mixed)])


def test_a_member_at_every_alignment_and_of_every_length(decoder):
    arrays = [np.arange(5 * width, dtype=np.uint8).reshape(5, width) for width in range(5, 9)]
    files = [zipped(saved(np.save, a), level, by) for a in arrays for level in (None, 6) for by in range(4)]
    assert_as_on_host(decoder, files)


def test_full_size_frames(decoder, device):
    """On a GPU, with more chunks and members than it runs at once."""
    rng, (count, shape) = (
        np.random.default_rng(2),
        (40, (480, 640)) if device.type == "cuda" else (1, (40, 640)),
    )
    depths = [plane(rng, shape, "f4"), (rng.normal(3, 0.01, shape) + np.arange(640) / 300).astype(np.float32)]
    files = [write(each) for write in WRITERS.values() for each in depths]
    files += [exr({"Z": each}, OpenEXR.ZIPS_COMPRESSION) for each in depths]
    same = decode(decoder, files * count) == on_host(files) * count
    assert same


@pytest.mark.parametrize(
    ("pattern", "keys"),
    [
        ("infinigen_npy/depths/*.npy", {}),
        ("cleargrasp_exr/*80-transparent-depth-img.exr", {}),
        ("blender_exr/*.exr", {}),
        ("blender_exr/*.exr", {"kind": "image"}),
    ],
)
def test_real_files(decoder, data, pattern, keys):
    files = [path.read_bytes() for path in sorted(data.glob(pattern))]
    assert files
    assert_as_on_host(decoder, files, **keys)


def window(*edges):
    return tuple(np.int32(edges).reshape(2, 2))


def in_parts():
    parts = [OpenEXR.Part({}, {name: DEPTH.copy()}, name) for name in "YZ"]
    return saved(lambda file: OpenEXR.File(parts).write(file))


FOR_THE_HOST = {
    "type >f4": saved(np.save, DEPTH.astype(">f4")),
    "type int64": saved(np.savez, DEPTH.astype(np.int64)),
    "length is not": saved(np.save, DEPTH) + b"\0",
    "not padded": zipped(saved(np.save, DEPTH) + b"\0"),
    "unusual": zipped(saved(np.save, DEPTH))[:-2] + b"\2\0hi",
    "not a .npy": b"Pf\n1 1\n-1\n0000",
    "neither ZIP": exr({"Z": DEPTH}, OpenEXR.PIZ_COMPRESSION),
    "tiled": exr({"Z": DEPTH}, type=OpenEXR.tiledimage, tiles=OpenEXR.TileDescription()),
    "several parts": in_parts(),
    "display window": exr({"Z": DEPTH}, displayWindow=window(0, 0, 40, 40)),
    "neither all half": exr({"R": DEPTH, "G": DEPTH, "B": DEPTH.astype(np.float16)}),
    "nor all float": exr({"Z": DEPTH.astype(np.uint32)}),
}


def test_what_is_for_the_host_is_declined_with_a_reason(decoder):
    files = list(FOR_THE_HOST.values())
    for words, outcome, fallback in zip(FOR_THE_HOST, decode(decoder, files), on_host(files), strict=True):
        assert isinstance(outcome, Declined) and words in outcome.reason, words
        assert isinstance(fallback, list), words


@pytest.mark.parametrize("keys", [{"channel": "Depth"}, {"key": "other"}])
def test_a_wrong_name_is_not_passed_over(decoder, keys):
    files = [WRITERS[name](DEPTH) for name in (WRITERS if "channel" in keys else ["npz"])]
    assert all(isinstance(each, Declined) for each in decode(decoder, files, **keys))
    assert all(isinstance(each, DecodeError) for each in on_host(files, **keys))


def flipped(data, at):
    data = bytearray(data)
    data[at] ^= 1
    return bytes(data)


def test_damage_is_found_and_spares_its_neighbours(decoder):
    stored, packed = (zipped(saved(np.save, DEPTH), level) for level in (None, 6))
    zip_exr, plain_exr = exr({"Z": DEPTH}), exr({"Z": DEPTH}, OpenEXR.NO_COMPRESSION)
    last_line = len(plain_exr) - 8 - 4 * 30
    cases = [
        (stored, flipped(stored, 1000)),
        (packed, flipped(packed, 1000)),
        (packed, flipped(packed, packed.rindex(b"PK\1\2") + 16)),  # the CRC itself
        (packed, flipped(packed, 31)),  # the member's name
        (packed, packed[:-1]),
        (zip_exr, flipped(zip_exr, -1)),  # the Adler sum
        (zip_exr, flipped(zip_exr, -40)),
        (zip_exr, zip_exr[:-1]),
        (zip_exr, zip_exr.replace(b"displayWindow\0box2i", b"displayWindow\0box2x")),
        (zip_exr, zip_exr.replace(struct.pack("<4i", 0, 0, 29, 19), struct.pack("<4i", 0, 0, 9999, 9999))),
        (plain_exr, flipped(plain_exr, last_line)),  # its number
        (plain_exr, flipped(plain_exr, last_line + 4)),  # its length
        (saved(np.save, DEPTH), saved(np.save, DEPTH)[:-1]),
    ]
    for number, (sound, faulty) in enumerate(cases):
        files = [faulty, sound, faulty, sound]
        found, expected = decode(decoder, files), on_host(files)
        assert all(isinstance(each, Declined) for each in found[::2]), number
        assert isinstance(expected[0], DecodeError) and found[1::2] == expected[1::2], number


@pytest.mark.sanitized
def test_fuzz_on_the_host_under_the_sanitizers():
    command = [sys.executable, "-m", "tests.decode.cuda_array.fuzz", "--files", "120"]
    result = subprocess.run(command, cwd=ROOT, env=sanitizer_environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-4000:]
    assert_varied(json.loads(result.stdout))


@pytest.mark.gpu
def test_fuzz_on_the_gpu():
    assert_varied(fuzz(decoder_on(torch.device("cuda:0")), seed=1, count=2000, group=20))


def assert_varied(verdicts):
    assert all(
        verdicts[f"{name}: {what}"] > 2 for name in ("npz", "exr") for what in ("decoded", "it is damaged")
    )
