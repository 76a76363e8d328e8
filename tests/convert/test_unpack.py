import numpy as np
import pytest
from PIL import Image, ImageOps

from framepipe.decode.block import Yuv
from tests.convert.blocks import assert_same, block_of, convert, faults_of, noise, row, tensor_of


def upright(plane, orientation):
    picture = Image.fromarray(plane)
    picture.getexif()[0x0112] = orientation
    return np.asarray(ImageOps.exif_transpose(picture))


def yuv_block(luma, chroma, device, full_range=True, **fields):
    return block_of(luma, device, chroma=tensor_of(chroma, device), yuv=Yuv("bt709", full_range), **fields)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_region_counts_in_the_upright_frame(device, orientation):
    stored = noise((1, 1, 7, 9))
    block, whole = block_of(stored, device, orientation=orientation), upright(stored[0, 0], orientation)
    h, w = (side // 2 for side in whole.shape)
    regions = {
        None: whole,
        "left": whole[:, :w],
        "right": whole[:, -w:],
        "top": whole[:h],
        "bottom": whole[-h:],
    }
    for region, expected in {**regions, (1, 2, 3, 4): whole[2:6, 1:4]}.items():
        assert_same(convert(block, device, "mask", region=region)[0][0, 0], expected)
    assert_same(convert(block, device, "mask", upright=False)[0], stored)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_flow_vectors_turn_with_their_frame(device, orientation):
    labels = np.arange(35, dtype=np.uint8).reshape(5, 7)
    stored = np.broadcast_to(np.float32([2, 1])[None, :, None, None], (1, 2, 5, 7))
    flow, _ = convert(block_of(stored, device, orientation=orientation), device, "flow")
    start, end = (np.argwhere(upright(labels, orientation) == labels[at])[0] for at in ((0, 0), (1, 2)))
    assert flow[0, :, 0, 0].tolist() == (end - start)[::-1].tolist()


@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize("chroma_size", [(6, 7), (11, 7), (11, 13)])
@pytest.mark.parametrize("region", ["right", "bottom", (1, 3, 4, 6)])
def test_a_videos_region_is_that_part_of_the_whole_picture(device, orientation, chroma_size, region):
    block = yuv_block(
        noise((2, 1, 11, 13)), noise((2, 2, *chroma_size), seed=1), device, orientation=orientation
    )
    whole, _ = convert(block, device, "image")
    assert_same(
        convert(block, device, "image", region=region)[0], convert(whole, device, "image", region=region)[0]
    )


def test_depth_is_not_refused_for_the_colour_beside_it(device):
    luma, chroma = noise((1, 1, 8, 16)), np.full((1, 2, 4, 8), 128, np.uint8)
    chroma[..., :4] = 30
    block = yuv_block(luma, chroma, device)
    assert_same(convert(block, device, region="right")[0], luma[..., 8:].astype(np.float32))
    assert "colour-mapped" in faults_of(block, device)[0]
    assert_same(convert(block, device, channel="Y")[0], luma.astype(np.float32))
    assert_same(convert(block, device, "mask", channel="G")[0], convert(block, device, "image")[0][:, 1:2])


def test_limited_range_luma_spans_an_encodings_range_and_a_masks_codes(device):
    luma = row([16, 235, 89, 250], np.uint8)
    block = yuv_block(luma, np.full((1, 2, 1, 4), 128, np.uint8), device, full_range=False)
    np.testing.assert_allclose(
        convert(block, device, encoding="frame_range")[0].ravel(), [0, 1, 1 / 3, 1], atol=1e-6
    )
    assert_same(convert(block, device, "mask")[0], row([0, 255, 85, 255], np.uint8))
    assert "range: full" in faults_of(block, device, encoding="log")[0]


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_equal_channels_are_grey_and_one_differing_pixel_is_not(device, channels, dtype):
    stored = noise((3, 1, 5, 5)).astype(dtype).repeat(channels, axis=1)
    stored[:, 3:] = 255
    assert_same(convert(stored, device)[0], stored[:, :1].astype(np.float32))
    stored[1, 2, 4, 4] = stored[1, 0, 4, 4] // 2 + 1
    faults = faults_of(stored, device)
    assert list(faults) == [1] and "looks colour-mapped" in faults[1]
    for channel in (2, "B", "b"):
        assert_same(convert(stored, device, channel=channel)[0], stored[:, 2:3].astype(np.float32))


def test_holes_in_equal_channels_are_still_grey(device):
    assert convert(row([1, np.nan], np.float16).repeat(3, axis=1), device)[1].ravel().tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("stored", "keys", "words"),
    [
        (row([255, 256], np.uint16), {"dtype": "uint8"}, "uint8 cannot hold"),
        (row([1.5], np.float32), {"dtype": "uint16"}, "uint16 cannot hold"),
        (row([-1], np.int32), {"kind": "mask", "dtype": "uint16"}, "uint16 cannot hold"),
        (row([2**24 + 1], np.int32), {}, "Set dtype: float64"),
        (noise((1, 3, 2, 2)), {"channel": "A"}, "no channel 'A'"),
        (noise((1, 1, 2, 2)), {"channel": 1}, "no channel 1"),
        (noise((1, 3, 2, 2)), {"channel": "Depth.V"}, "no channel 'Depth.V'"),
        (noise((1, 3, 2, 2)), {"kind": "mask"}, "a mask has one"),
        (noise((1, 3, 2, 2), np.uint16), {"kind": "flow"}, "packed_flow"),
        (np.zeros((1, 2, 2, 2), np.float32), {}, "where one is wanted"),
        (row([1], np.int32), {"kind": "image"}, "an image is grey or RGB"),
        (noise((1, 1, 4, 6)), {"region": (4, 0, 3, 4)}, "does not fit in its 6x4 frame"),
    ],
)
def test_what_would_be_lost_or_guessed_is_refused(device, stored, keys, words):
    assert words in faults_of(stored, device, **keys)[0]


def test_a_narrow_dtype_serves_when_every_valid_value_fits(device):
    mask, _ = convert(row([3, 65535], np.uint16), device, "mask", dtype="uint8", invalid=65535)
    assert_same(mask, row([3, 0], np.uint8))
