import struct

import cv2
import numpy as np
import pytest

from framepipe import DecodeError, Pipeline
from tests.catalog.recording.bags import COLOUR, START_NS, Bag, colour, depth, png

RGB, MM = colour(0), depth(0)
RGBA = np.dstack([RGB, RGB[..., :1]])
METRES = MM.astype(np.float32) / 1000


def read(bag, folder, kind="image", **keys):
    stream = {"path": bag.save(folder), "track": COLOUR, "kind": kind, **keys}
    img = {"img": folder / "a.png"}
    (folder / "a.png").write_bytes(png(RGB))
    return (
        Pipeline(**img, extra={"x": stream}, device="cpu").fetch([0]).x[0].permute(1, 2, 0).numpy().squeeze()
    )


@pytest.mark.parametrize(("container", "padding"), [("bag", 3), ("mcap", 0)])
@pytest.mark.parametrize(
    ("encoding", "stored", "wanted"),
    [
        ("rgb8", RGB, RGB),
        ("bgr8", RGB[..., ::-1], RGB),
        ("8UC3", RGB[..., ::-1], RGB),
        ("rgba8", RGBA, RGB),
        ("bgra8", RGBA[..., [2, 1, 0, 3]], RGB),
        ("bgr16", (RGB[..., ::-1].astype(np.uint16) * 257).astype(">u2"), RGB),
        ("mono8", RGB[..., 0], RGB[..., [0, 0, 0]]),
        ("mono16", MM, MM),
        ("16UC1", MM.astype(">u2"), MM),
        ("16SC1", (MM // -np.int32(2)).astype("<i2"), MM // -np.int32(2)),
        ("32FC1", METRES, METRES),
        ("32FC1", METRES.astype(">f4"), METRES),
    ],
)
def test_raw_encodings(tmp_path, container, padding, encoding, stored, wanted):
    bag = Bag(container).image(COLOUR, stored, encoding, padding=padding)
    assert np.array_equal(read(bag, tmp_path, "image" if wanted.ndim == 3 else "depth"), wanted)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_mosaics(tmp_path, pattern):
    levels = {"r": 200, "g": 90, "b": 20}
    mosaic = np.tile(np.array([levels[each] for each in pattern], np.uint8).reshape(2, 2), (3, 5))
    assert (read(Bag().image(COLOUR, mosaic, f"bayer_{pattern}8"), tmp_path) == (200, 90, 20)).all()


@pytest.mark.parametrize(("encoding", "pair"), [("yuv422", (90, 81, 240, 81)), ("YUYV", (81, 90, 81, 240))])
def test_yuv(tmp_path, encoding, pair):
    red = np.tile(np.array(pair, np.uint8), (6, 5)).reshape(6, 10, 2)
    assert np.abs(read(Bag().image(COLOUR, red, encoding), tmp_path) - np.array([255, 0, 0])).max() <= 1


def test_the_field_that_realsense_adds_is_passed_over(tmp_path):
    bag = Bag().image(COLOUR, MM, "mono16", tail=struct.pack("<f", 0.001))
    assert np.array_equal(read(bag, tmp_path, "depth"), MM)


def test_jpeg(tmp_path):
    data = cv2.imencode(".jpg", np.full((16, 16, 3), (20, 90, 200), np.uint8))[1].tobytes()
    bag = Bag("db3").compressed(COLOUR, data, "rgb8; jpeg compressed bgr8")
    assert np.abs(read(bag, tmp_path) - np.array([200, 90, 20])).max() <= 2


@pytest.mark.parametrize(
    ("format", "lead"),
    [
        ("16UC1; png compressed", b""),
        ("16UC1; compressedDepth", bytes(12)),
        ("16UC1; compressedDepth png", b""),
    ],
)
def test_compressed_millimetres(tmp_path, format, lead):
    assert np.array_equal(read(Bag().compressed(COLOUR, lead + png(MM), format), tmp_path, "depth"), MM)


def test_compressed_float_depth_is_stored_as_its_inverse(tmp_path):
    metres = np.linspace(0.5, 9, 60).reshape(6, 10)
    scale = 100 * 101
    shift = 1 - scale / 10
    codes = (scale / metres + shift).round().astype(np.uint16)
    codes[0, 0] = metres[0, 0] = 0
    data = struct.pack("<iff", 0, scale, shift) + png(codes)
    found = read(Bag().compressed(COLOUR, data, "32FC1; compressedDepth png"), tmp_path, "depth")
    assert found == pytest.approx(metres, abs=0.005)


@pytest.mark.parametrize(
    ("bag", "fault"),
    [
        (lambda: Bag().image(COLOUR, RGB, "nv21"), "its encoding is 'nv21'"),
        (lambda: Bag().image(COLOUR, RGB[..., 0], "rgb8"), "are no 10x6 pixels of rgb8"),
        (lambda: Bag().compressed(COLOUR, bytes(40), "16UC1; compressedDepth rvl"), "only JPEG and PNG"),
        (lambda: Bag().compressed(COLOUR, bytes(40), "h264"), "only JPEG and PNG"),
        (lambda: Bag().compressed(COLOUR, png(MM), "32FC1; compressedDepth"), "lacks the header"),
        (lambda: Bag().compressed(COLOUR, png(RGB)[:-30], "png"), "cannot be decoded"),
        (lambda: Bag().compressed(COLOUR, b"", "jpeg"), "empty"),
    ],
)
def test_what_is_not_read_is_named(tmp_path, bag, fault):
    with pytest.raises(DecodeError, match=rf"take\.bag#0.*{fault}"):
        read(bag(), tmp_path)


def test_a_bad_image_is_skipped_alone(tmp_path):
    bag = Bag()
    for n in range(4):
        bag.compressed(COLOUR, png(colour(n))[: 50 if n == 2 else None], "png", START_NS + n)
    pipe = Pipeline(img={"path": bag.save(tmp_path), "track": COLOUR}, on_error="skip")
    assert [int(batch.index) for batch in pipe] == [0, 1, 3]
