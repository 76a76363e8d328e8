import cv2
import numpy as np
import OpenEXR
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from framepipe import Batch, ConfigError, OutputError, Pipeline
from framepipe.process import Points
from framepipe.write import Writer, write_image
from framepipe.write.packing import pack_codes
from tests.run.scene import read_ply, scene


@pytest.mark.parametrize(
    ("img", "depth", "keys"),
    [
        ("rgb/{name}.png", "depth/{name}.png", {"units_per_meter": 1000}),
        ("rgb/{name}.npy", "depth/{name}.npy", {}),
        ("rgb/{name}.exr", "depth/{name}.exr", {}),
        ("rgb.npy", "depth.npy", {}),
        ("rgb.mkv", "depth.mkv", {"units_per_meter": 1000}),
    ],
)
def test_lossless_outputs_read_back_bit_for_bit(img, depth, keys, device, tmp_path):
    folder = tmp_path / "größe 100%"
    pipe = scene(device=str(device), stop=6)
    lossless = {"codec": "ffv1"} if img.endswith(".mkv") else {}
    with Writer(
        {"img": {"path": folder / img, **lossless}, "depth": {"path": folder / depth, **keys}}
    ) as writer:
        for batch in pipe:
            writer.write(batch)
    img, depth = (path.partition("/")[0] for path in (img, depth))
    back = Pipeline(root=folder, img=img, depth={"path": depth, **keys}, device=str(device))
    assert len(back) == 6
    before, after = pipe.fetch(range(6)), back.fetch(range(6))
    assert torch.equal(before.img, after.img)
    assert torch.equal(before.depth, after.depth)


def test_png_holds_the_source_codes_and_states_its_unit(device, sample_media, tmp_path):
    write_image(tmp_path / "d.png", scene(device=str(device)).fetch([3]).depth[0], units_per_meter=1000)
    written = Image.open(tmp_path / "d.png")
    assert written.text == {"units_per_meter": "1000"}
    assert np.array_equal(written, Image.open(sample_media / "depth/000003.png"))


@pytest.mark.parametrize("unit", [None, 256, 1000, 5000, 6553.5])
def test_every_code_survives_metres(unit, device):
    codes = np.arange(65536, dtype=np.uint16)
    metres = torch.from_numpy((codes / (unit or 1)).astype(np.float32)).to(device).view(1, 1, 256, 256)
    packed, checks = pack_codes(metres, unit)
    assert np.array_equal(packed.cpu().numpy().view(np.uint16).ravel(), codes)
    assert all(check.values.isnan().all() for check in checks)


@pytest.mark.parametrize(
    ("value", "unit", "message"),
    [
        (65.6, 1000, "65.6, but 16 bits at 1000 units per metre hold 0 to 65.535"),
        (1e10, 1000, r"1e\+10, but 16 bits"),
        (-0.5, 1000, "-0.5, but 16 bits"),
        (1.5, None, "1.5, which is no whole number"),
    ],
)
@pytest.mark.parametrize("name", ["d.png", "d.mkv"])
def test_what_16_bits_cannot_hold_is_an_error(value, unit, message, name, device, tmp_path):
    depth = torch.ones(1, 16, 16, device=device)
    depth[0, 3, 3] = value
    with pytest.raises(OutputError, match=message):
        write_image(tmp_path / name, depth, units_per_meter=unit)
    assert not list(tmp_path.iterdir())


@given(
    st.sampled_from([1, 3, 4]), st.integers(1, 9), st.integers(1, 9), st.sampled_from([np.uint8, np.uint16])
)
def test_png_of_any_shape(tmp_path_factory, channels, height, width, dtype):
    path = tmp_path_factory.getbasetemp() / "any.png"
    pixels = np.random.default_rng(height).integers(
        np.iinfo(dtype).max, size=(height, width, channels), dtype=dtype
    )
    write_image(path, torch.from_numpy(pixels).permute(2, 0, 1), overwrite=True)
    order = {1: [0], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[channels]
    assert np.array_equal(np.atleast_3d(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))[..., order], pixels)


def test_float_pictures_masks_and_jpeg(device, tmp_path):
    batch = scene(device=str(device)).fetch([0])
    rgb = batch.img[0].permute(1, 2, 0).cpu().numpy()
    write_image(tmp_path / "a.png", (batch.img[0] / 255).half())
    assert np.array_equal(Image.open(tmp_path / "a.png"), rgb)
    write_image(tmp_path / "b.png", batch.valid[0])
    assert np.array_equal(Image.open(tmp_path / "b.png"), batch.valid[0, 0].cpu() * 255)
    write_image(tmp_path / "c.JPG", batch.img[0])
    write_image(tmp_path / "d.jpg", batch.img[0], quality=20)
    errors = [
        np.abs(np.asarray(Image.open(tmp_path / name), int) - rgb).mean() for name in ("c.JPG", "d.jpg")
    ]
    assert errors[0] < 2.5 < errors[1]
    with pytest.raises(OutputError, match="floats run from 0 to 1"):
        write_image(tmp_path / "e.png", batch.img[0].float())


def test_exr_and_npy_keep_what_is_not_finite(device, tmp_path):
    depth = torch.tensor([[[torch.nan, torch.inf, -1e-40, 1e10]]], device=device)
    write_image(tmp_path / "d.exr", depth)
    write_image(tmp_path / "d.npy", depth)
    expected = depth.cpu().numpy().tobytes()
    assert OpenEXR.File(str(tmp_path / "d.exr")).channels()["Z"].pixels.tobytes() == expected
    assert np.load(tmp_path / "d.npy").tobytes() == expected


def test_npy_takes_any_field(device, tmp_path):
    batch = scene(device=str(device)).fetch([0, 1])
    output = {name: tmp_path / f"{name}.npy" for name in ("pose", "index", "score")}
    with Writer({**output, "img": tmp_path / "{index:03d}.npy"}) as writer:
        writer.write(batch, score=torch.tensor([0.5, 2], dtype=torch.bfloat16, device=device))
    assert np.array_equal(np.load(output["pose"]), batch.pose.cpu())
    assert np.load(output["index"]).tolist() == [0, 1]
    assert np.load(output["score"]).tolist() == [0.5, 2]
    assert np.load(tmp_path / "001.npy").shape == (240, 320, 3)


@pytest.mark.parametrize("length", [1, 3, 4, 5])
def test_a_windows_cameras_keep_their_shape_in_npy(length, tmp_path):
    batch = scene(window={"length": length}).fetch([0, 1])
    output = {name: tmp_path / f"{name}.npy" for name in ("pose", "intrinsics")}
    with Writer(output) as writer:
        writer.write(batch)
    for name, path in output.items():
        assert np.array_equal(np.load(path), batch[name])


def test_ply_holds_the_valid_points_with_their_colours(device, tmp_path):
    batch = scene(device=str(device)).fetch([0, 9])
    fields = Points(step=2)(batch)
    with Writer(
        {"points": tmp_path / "{name}.ply", "all": {"path": tmp_path / "all.ply", "field": "points"}}
    ) as w:
        w.write(batch, **fields)
    keep = fields["points_valid"][:, 0]
    xyz, rgb = (fields[name].movedim(1, -1)[keep].cpu().numpy() for name in ("points", "points_color"))
    assert all(map(np.array_equal, read_ply(tmp_path / "all.ply"), (xyz, rgb)))
    assert np.array_equal(read_ply(tmp_path / "000009.ply")[0], xyz[int(keep[0].sum()) :])


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ({"depth": "{name}.jpg"}, "JPEG would spoil"),
        ({"depth": "a.mp4"}, "colorize"),
        ({"depth": "a.ply"}, "points processor"),
        ({"stero": "a.mp4"}, "has only img, depth"),
        ({"file": "a.npy"}, "is a list"),
        ({"img": "a.gif"}, "must end in one of"),
        ({"img": "{frame}.png"}, r"has \{frame\}"),
        ({"img": "{name.png"}, "is no pattern"),
        ({"img": "{name:03d}.png"}, "is no pattern"),
        ({"img": "{name}.mp4"}, "a video per frame"),
        ({"img": {"path": "{name}.png", "crf": 3}}, "crf is for"),
        ({"img": {"path": "a.mp4", "codec": "ffv1"}}, "needs a path that ends in .mkv"),
    ],
)
def test_wrong_outputs(output, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    batch = Batch(torch.zeros(1, 3, 4, 4), torch.zeros(1, 1, 4, 4))
    with pytest.raises(ConfigError, match=message), Writer(output) as writer:
        writer.write(batch)
    assert not list(tmp_path.iterdir())
