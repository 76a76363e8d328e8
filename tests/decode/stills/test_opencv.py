import struct
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from framepipe import DecodeError, Pipeline
from framepipe.decode.block import Frame
from framepipe.decode.stills.opencv import read_jpeg
from framepipe.decode.stills.tiff_file import exif_orientation
from tests.decode.still_files import by_pillow, chunk, exif, noise, on_host, png, samples, tiff, write

RGB, RGBA, GREY16 = noise((9, 14, 3)), noise((9, 14, 4)), noise((9, 14, 1), "u2")
LOSSLESS = {
    "png": (by_pillow(RGBA, "PNG"), RGBA, 8),
    "bmp": (by_pillow(RGB, "BMP"), RGB, 8),
    "webp": (by_pillow(RGBA, "WEBP", lossless=True, exact=True), RGBA, 8),
    "tiff": (by_pillow(RGBA, "TIFF"), RGBA, 8),
    "lzw tiff": (by_pillow(GREY16[..., 0], "TIFF", compression="tiff_lzw"), GREY16, 16),
    "1-bit tiff": (by_pillow(RGB[..., 0] > 99, "TIFF"), RGB[..., :1] > 99, 1),
    "ppm": (by_pillow(RGB, "PPM"), RGB, 8),
    "12-bit pgm": (b"P5 # note\n14\r\n9 4095\n" + (GREY16 >> 4).astype(">u2").tobytes(), GREY16 >> 4, 12),
    "text pgm": (b"P2\n3 1\n15\n0 7 # note\n15\n", [[[0], [7], [15]]], 4),
}
JPEG = by_pillow(noise((32, 32, 3)), "JPEG", exif=exif(3))
WHOLE = {name: LOSSLESS[name][0] for name in ("png", "bmp", "webp", "tiff", "ppm")} | {"jpeg": JPEG}


def patched(content, at, new):
    return content[:at] + new + content[at + len(new) :]


@pytest.fixture(scope="module")
def decode(tmp_path_factory):
    path = tmp_path_factory.mktemp("stills") / "frâme 図.dat"
    return lambda content, kind="image": on_host([write(path, content)], kind)[0]


@pytest.mark.parametrize("name", LOSSLESS)
def test_stored_values_come_back_whatever_the_name(decode, name):
    content, expected, bits = LOSSLESS[name]
    frame = decode(content)
    assert frame.block.bits == bits and frame.block.pixels.is_contiguous()
    np.testing.assert_array_equal(samples(frame), expected)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "i4", "f4", "f8"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_tiff_numbers_are_exact_and_left_unturned(decode, dtype, channels):
    values = noise((5, 7, channels), dtype)
    for order, big, tags in [("<", False, {}), (">", False, {274: 6}), (">", True, {262: None})]:
        frame = decode(tiff(values, order, big, tags), "depth")
        np.testing.assert_array_equal(samples(frame), values)
        assert frame.block.bits == (8 * values.itemsize if dtype[0] == "u" else 0)
        assert frame.block.orientation == tags.get(274, 1)


def test_only_images_are_read_as_light(decode):
    white_is_zero, odd_maximum = tiff(RGB[..., :1], tags={262: 0}), b"P2 2 1 1000 200 1000"
    np.testing.assert_array_equal(samples(decode(white_is_zero)), 255 - RGB[..., :1])
    np.testing.assert_array_equal(samples(decode(white_is_zero, "depth")), RGB[..., :1])
    assert samples(decode(odd_maximum)).ravel().tolist() == [13107, 65535]
    assert samples(decode(odd_maximum, "depth")).ravel().tolist() == [200, 1000]


def test_a_mask_gets_palette_indices(tmp_path, device):
    labels = Image.fromarray(RGB[..., 0] % 5)
    labels.putpalette(noise(15).tobytes())
    write(tmp_path / "img" / "0.png", by_pillow(RGB, "PNG"))
    write(tmp_path / "labels" / "0.png", by_pillow(labels, "PNG"))
    extra = {"labels": {"path": "labels", "kind": "mask"}}
    (batch,) = Pipeline(root=tmp_path, img="img", extra=extra, device=device)
    np.testing.assert_array_equal(batch["labels"][0, 0].cpu(), RGB[..., 0] % 5)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_orientation_is_reported_and_not_applied(decode, format):
    block = decode(by_pillow(RGB, format, exif=exif(8))).block
    assert (block.orientation, block.pixels.shape) == (8, (1, 3, 9, 14))


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"version https://git-lfs", "starts with b'version '"),
        (patched(JPEG, JPEG.index(b"\xff\xc0") + 5, b"\xff" * 4), "65535x65535 pixels, and the limit"),
        (patched(WHOLE["bmp"], 18, struct.pack("<ii", 30000, -30000)), "30000x30000 pixels, and the limit"),
        (patched(WHOLE["webp"], 12, b"VP8X\12\0\0\0" + b"\0" * 4 + b"\x2f\x75\0" * 2), "30000x30000 pixels"),
        (tiff(RGB, tags={256: 30000, 257: 30000}), "30000x30000 pixels, and the limit"),
        (tiff(RGB, tags={322: 30000, 323: 30000}), "30000x30000 pixels, and the limit"),
        (tiff(noise((1, 1, 1), "f8"), tags={256: 16000, 257: 16000}), "2,048,000,000 bytes"),
        (b"P5 30000 30000 255 ", "30000x30000 pixels, and the limit"),
        (b"P2 1 1 15 16", "value 16, over the maximum of 15"),
        (b"P2 1 1 15 -1", "not a pixel value"),
        (tiff(RGB, tags={279: 9999}), "cut short"),
        (tiff(noise((2, 2, 1), "f2")), "16-bit float"),
        (tiff(GREY16, tags={258: 12}), "12-bit unsigned"),
        (tiff(noise((2, 2, 2), "f4")), "2 channels"),
        (tiff(noise((2, 2, 3), "u2"), tags={284: 2}), "separate plane"),
        (tiff(RGB, tags={259: 50000}), "compression 50000"),
        (by_pillow(RGB, "WEBP", save_all=True, append_images=[Image.fromarray(~RGB)]), "animation"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_file_and_the_fault(decode, capfd, content, reason):
    outcome = decode(content)
    assert isinstance(outcome, DecodeError) and "frâme 図.dat" in str(outcome) and reason in str(outcome)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", WHOLE)
def test_a_cut_file_is_refused_in_silence(decode, capfd, name):
    content = WHOLE[name]
    for size in [*range(0, len(content), 7), len(content) - 1]:
        assert isinstance(decode(content[:size]), DecodeError), size
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", WHOLE)
@given(
    st.lists(st.tuples(st.integers(2, 200), st.sampled_from([0, 1, 2, 8, 0xC0, 255])), min_size=1, max_size=3)
)
def test_a_mangled_header_gives_a_frame_or_a_refusal(decode, name, changes):
    content = bytearray(WHOLE[name])
    for at, value in changes:
        content[at] = value
    assert isinstance(decode(content), Frame | DecodeError)


@given(st.integers(0, 40), st.binary(max_size=12))
def test_damaged_exif_never_fails(at, junk):
    assert 1 <= exif_orientation(exif(6)[:at] + junk) <= 8
    assert 1 <= exif_orientation(patched(exif(6), at, junk)) <= 8


def test_equal_frames_share_a_block_and_keep_their_order(tmp_path):
    stated = chunk(b"tEXt", b"iw3_min_depth_value\0002") + chunk(b"tEXt", b"iw3_max_depth_value\0005")
    contents = [
        png(1, 1, zlib.compress(b"\0\1"), before=stated),
        png(1, 1, zlib.compress(b"\0\2")),
        b"",
        JPEG,
    ]
    paths = [write(tmp_path / f"{number}.png", content) for number, content in enumerate(contents)]
    first, second, empty, jpeg, missing = on_host([*paths, tmp_path / "gone.png"])
    assert (samples(first).item(), samples(second).item(), samples(jpeg).shape) == (1, 2, (32, 32, 3))
    assert "2.png" in str(empty) and "gone.png" in str(missing)
    assert first.block is second.block
    np.testing.assert_array_equal(first.block.value_range, [[2, 5], [np.nan] * 2])


def test_format_variants_are_right_or_refused(data):
    paths = sorted(path for path in (data / "format_variants").glob("*/*") if path.suffix != ".pfm")
    assert len(paths) == 15
    for path, outcome in zip(paths, on_host(paths), strict=True):
        if path.name == "monkey12.jpg":
            assert "monkey12.jpg' cannot be decoded: 12-bit JPEG" in str(outcome)
            continue
        with Image.open(path.with_name("testorig.jpg") if path.name == "testimgari.jpg" else path) as image:
            expected = np.atleast_3d(image.convert("RGB") if image.mode == "CMYK" else image)
        error = np.abs(samples(outcome).astype(float) - expected)
        if path.name == "testimgari.jpg":  # the same photo, coded another way, which Pillow may not read
            assert error.mean() < 2
        else:
            assert error.max() <= (2 if "cmyk" in path.name else 0), path.name


def test_tum_is_exact_through_the_pipeline(data, device):
    root = data / "tum_fr1_rpy"
    depth = {"path": "depth", "dtype": "float32"}
    with Pipeline(root=root, img="rgb", depth=depth, decoder="opencv", device=device, batch_size=14) as pipe:
        (batch,) = pipe
        assert pipe.stats()["frames"] == {"img": {"opencv": 14}, "depth": {"opencv": 14}}
    for name, frames in (("rgb", batch.img), ("depth", batch.depth)):
        expected = np.stack([np.atleast_3d(Image.open(path)) for path in sorted((root / name).glob("*.png"))])
        assert frames.device == device
        assert torch.equal(frames.permute(0, 2, 3, 1).cpu().float(), torch.from_numpy(expected.astype("f4")))


def test_a_jpeg_is_as_it_is_alone_whatever_header_it_shares(tmp_path):
    first, second = (by_pillow(noise((32, 32, 3), seed=seed), "JPEG") for seed in (1, 2))
    grey, cmyk = (by_pillow(Image.fromarray(RGB).convert(mode), "JPEG") for mode in ("L", "CMYK"))
    lost, padded = second[:-200] + second[-2:], second[:-2] + b"padding" * 9 + second[-2:]
    contents = [first, second[:-2], lost, second, padded, second + b"trailer", JPEG, grey, cmyk, first]
    paths = [write(tmp_path / f"{number}.jpg", content) for number, content in enumerate(contents)]
    outcomes = list(on_host(paths))
    assert "cut short" in str(outcomes[1]) and "image data is damaged" in str(outcomes[2])
    assert outcomes[0].block is outcomes[9].block and len(outcomes[0].block.pixels) == 5
    for row in (0, 3, 4, 5, 6, 7, 8, 9):
        np.testing.assert_array_equal(
            samples(outcomes[row]), read_jpeg(contents[row].replace(b"padding", b"")).samples
        )
