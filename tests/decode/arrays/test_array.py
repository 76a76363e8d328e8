import io
import struct
import tracemalloc
import zipfile

import numpy as np
import OpenEXR
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from framepipe import DecodeError, storage
from framepipe.catalog.source import Media
from framepipe.catalog.stacks import stack_length
from framepipe.config.stream import Stream
from framepipe.decode.arrays import stack_file
from framepipe.decode.arrays.decoder import Arrays
from framepipe.decode.protocol import Request

RANDOM = np.random.default_rng(0).random((3, 6, 7), np.float32)
TAG = struct.pack("<f", 202021.25)


def stream_of(kind="depth", **keys):
    return Stream(path="unused", kind=kind, **keys)


def decode(path, numbers=None, decoder=None, **keys):
    """`[N,C,H,W]` of a stack's frames, or `[C,H,W]` of a file's one."""
    media, wanted = (Media.ARRAY, [0]) if numbers is None else (Media.STACK, list(numbers))
    encoded = next(storage.read_files([str(path)])) if numbers is None else None
    request = Request([str(path)] * len(wanted), wanted, media, stream_of(**keys), None, encoded)
    frames = []
    for outcome in (decoder or Arrays(torch.device("cpu"), 1)).decode(request):
        if isinstance(outcome, DecodeError):
            assert str(path) in str(outcome)
            raise outcome
        pixels = outcome.block.pixels[outcome.row].numpy()
        frames.append(pixels.view(np.uint16) if pixels.dtype == np.int16 else pixels)
    return frames[0] if numbers is None else np.stack(frames)


def written(path, data):
    path.write_bytes(data)
    return path


def pfm(planes, order="<", header="P{kind}\n{width} {height}\n{scale}\n"):
    channels, height, width = planes.shape
    kind, scale = "f" if channels == 1 else "F", -0.25 if order == "<" else 40.0
    values = planes.transpose(1, 2, 0)[::-1].astype(order + "f4").tobytes()
    return header.format(kind=kind, width=width, height=height, scale=scale).encode() + values


def tagged(planes):
    return TAG + struct.pack("<ii", *planes.shape[:0:-1]) + planes.transpose(1, 2, 0).astype("<f4").tobytes()


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def npy_header(text):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode()


def exr(path, channels, **header):
    header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage, **header}
    OpenEXR.File(header, {name: plane.copy() for name, plane in channels.items()}).write(str(path))
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("arrays")


@given(
    st.sampled_from([1, 3]),
    st.sampled_from("<>"),
    st.sampled_from(["\n", " \n", "\r\n", "  \r\n"]),
    st.sampled_from([b"\n\n\n\n", b"  \r\n", b"#123", bytes(4)]),
    st.booleans(),
)
def test_pfm_as_people_write_it(folder, channels, order, end, first_bytes, comment):
    planes = RANDOM[:channels].copy()
    planes[0, -1, 0] = np.frombuffer(first_bytes, order + "f4")[0]
    header = end.join(["P{kind}", *["# made by hand"] * comment, "{width} {height}", "{scale}", ""])
    np.testing.assert_array_equal(decode(written(folder / "a.pfm", pfm(planes, order, header))), planes)


@pytest.mark.parametrize(("name", "channels"), [("é [1].FLO", 2), ("a.dpt", 1)])
def test_flo_and_dpt(tmp_path, name, channels):
    np.testing.assert_array_equal(
        decode(written(tmp_path / name, tagged(RANDOM[:channels]))), RANDOM[:channels]
    )


@given(
    st.sampled_from(["?", "u1", "i1", "<u2", ">u2", "<i2", ">i4", "<u4", "<i8", "<f2", ">f4", "<f8"]),
    st.sampled_from(["HW", "1HW", "HW1", "CHW", "HWC", "1CHW"]),
    st.sampled_from([np.save, np.savez, np.savez_compressed]),
    st.sampled_from("CF"),
)
def test_a_numpy_frame_in_any_type_and_layout(folder, dtype, layout, save, order):
    planes = (RANDOM[: 3 if "C" in layout else 1] * 1e5 - 5e4).astype(np.int64).astype(dtype)
    array = {"HW": planes[0], "1CHW": planes[None]}.get(layout, planes)
    array = array.transpose(1, 2, 0) if layout in ("HW1", "HWC") else array
    path = written(folder / "a.npy", saved(save, np.asarray(array, order=order)))
    assert stack_length(str(path), stream_of("image")) is None
    if dtype == "<u4":
        with pytest.raises(DecodeError, match="beyond int32"):
            decode(path, kind="image")
    else:
        np.testing.assert_array_equal(decode(path, kind="image"), planes)


@pytest.mark.parametrize(
    ("shape", "kind", "length"),
    [
        ((3, 8, 9), "depth", 3),
        ((3, 8, 9), "image", None),
        ((5, 8, 9), "image", 5),
        ((2, 8, 9), "flow", None),
        ((8, 9, 3), "depth", None),
        ((2, 8, 9, 3), "image", 2),
    ],
)
def test_a_stack_is_told_from_a_frame_by_its_shape_and_kind(tmp_path, shape, kind, length):
    assert (
        stack_length(str(written(tmp_path / "a.npy", saved(np.save, np.zeros(shape)))), stream_of(kind))
        == length
    )


def test_the_array_of_an_npz_is_the_only_one_the_usual_one_or_the_named_one(tmp_path):
    path = written(tmp_path / "a.npz", saved(np.savez, other=RANDOM[0], depths=RANDOM[1]))
    np.testing.assert_array_equal(decode(path), RANDOM[1:2])
    np.testing.assert_array_equal(decode(path, key="other"), RANDOM[:1])
    for keys in ({"kind": "mask"}, {"key": "depth"}):
        with pytest.raises(DecodeError, match="set `key` to one of other, depths"):
            decode(path, **keys)


@pytest.fixture(scope="module")
def clip():
    return np.random.default_rng(1).integers(0, 50, (400, 100, 160), np.uint16)


@pytest.fixture(scope="module", params=[np.save, np.savez, np.savez_compressed])
def stack(request, folder, clip):
    return written(folder / f"{request.param.__name__}.npz", saved(request.param, clip))


def test_a_stack_in_any_order(stack, clip):
    order = [*range(5), *np.random.default_rng(2).integers(0, 400, 30).tolist(), 399, 399, 0]
    assert stack_length(str(stack), stream_of()) == 400
    np.testing.assert_array_equal(decode(stack, order)[:, 0], clip[order])


def test_a_stack_streams_in_little_memory(stack, clip):
    decoder = Arrays(torch.device("cpu"), 1)
    tracemalloc.start()
    try:
        for number in range(400):
            assert np.array_equal(decode(stack, [number], decoder)[0, 0], clip[number])
        assert tracemalloc.get_traced_memory()[1] < clip.nbytes / 5
    finally:
        tracemalloc.stop()


def test_a_compressed_stack_is_inflated_once_and_a_step_back_is_short(folder, clip, monkeypatch):
    path, decoder = (
        written(folder / "once.npz", saved(np.savez_compressed, clip[:200])),
        Arrays(torch.device("cpu"), 1),
    )
    inflated, count = [], stack_file._Member._count
    monkeypatch.setattr(
        stack_file._Member, "_count", lambda self, data: (inflated.append(len(data)), count(self, data))
    )
    for number in range(200):
        decode(path, [number], decoder)
    assert sum(inflated) == clip[:200].nbytes + 128
    inflated.clear()
    decode(path, [190], decoder)
    assert sum(inflated) < 1.2e6


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_stack_is_noticed(tmp_path, clip, save):
    data = bytearray(saved(save, clip[:8]))
    data[len(data) // 2] ^= 1
    with pytest.raises(DecodeError, match=r"a.npz#\d"):
        decode(written(tmp_path / "a.npz", data), range(8))


def test_an_interleaved_stack_is_refused(tmp_path):
    path = written(tmp_path / "a.npy", saved(np.save, np.zeros((9, 8, 7)).T))
    with pytest.raises(DecodeError, match="ascontiguousarray"):
        stack_length(str(path), stream_of())


def zipped(data):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", data)
    return file.getvalue()


HUGE = npy_header("{'descr': '<f4', 'fortran_order': False, 'shape': (99999999999, 99999999)}")
REFUSED = {
    "it is empty": b"",
    "not an EXR": b"hello",
    "the limit is 268,435,456": b"Pf\n2000000000 2000000000\n-1\n",
    "gives a size of -5x3": TAG + struct.pack("<ii", -5, 3),
    "need 1,024,000,000 bytes": TAG + struct.pack("<ii", 16000, 16000),
    "need 168 bytes; it has 167": pfm(RANDOM[:1])[:-1],
    "need 168 bytes; it has 336": tagged(RANDOM[:2]),
    "PFM header is damaged": b"Pf\n1 1\n0\n0000",
    "it is cut short: shape": HUGE,
    "cut short: shape .99": zipped(HUGE),
    "4,294,967,295 bytes long": b"\x93NUMPY\x02\x00\xff\xff\xff\xff",
    "header is damaged": npy_header("(" * 4000),
    "pickled Python objects": saved(np.save, np.array([[{}]])),
    "never loaded": saved(np.savez, np.array([[{}]])),
    "type '<c8'": saved(np.save, np.zeros((2, 2), np.complex64)),
    "its shape is .5,": saved(np.save, np.zeros(5)),
    "a stack of frames": saved(np.save, RANDOM),
}


@pytest.mark.parametrize("words", REFUSED)
def test_refusals_name_the_file_and_the_cause(tmp_path, words):
    with pytest.raises(DecodeError, match=words):
        decode(written(tmp_path / "a.dpt", REFUSED[words]))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(DecodeError, match=r"gone\.exr.*(No such file|not found|cannot find)"):
        decode(tmp_path / "gone.exr")


SOUND = {
    "pfm": pfm(RANDOM),
    "dpt": tagged(RANDOM[:1]),
    "npy": saved(np.save, RANDOM[0]),
    "npz": saved(np.savez_compressed, RANDOM[0]),
    "stack": saved(np.savez_compressed, RANDOM),
}


@pytest.mark.parametrize("name", [*SOUND, "exr"])
@given(
    st.lists(st.tuples(st.integers(-150, 350), st.integers(0, 255)), max_size=4),
    st.none() | st.integers(0, 600),
)
def test_a_mutated_file_gives_a_frame_or_a_decode_error(folder, name, changes, cut):
    data = bytearray(SOUND.get(name) or exr(folder / "sound.exr", {"Z": RANDOM[0]}).read_bytes())
    for at, byte in changes:
        data[at % len(data)] = byte
    path = written(folder / f"mutated.{name}", data[:cut])
    try:
        length = stack_length(str(path), stream_of()) if name == "stack" else None
        assert decode(path, length and range(length)).ndim == (4 if length else 3)
    except DecodeError as error:
        assert data[:cut] != SOUND.get(name) and str(path) in str(error)


BLENDER = ["ViewLayer.Combined.A", *(f"ViewLayer.Combined.{c}" for c in "BGR"), "ViewLayer.Depth.Z"]
NORMALS = ["Normal.X", "Normal.Y", "Normal.Z"]


@pytest.mark.parametrize(
    ("names", "keys", "chosen"),
    [
        ("RGBZ", {}, "Z"),
        ("RGBAZ", {"kind": "image"}, "RGB"),
        ("RGBA", {}, "RGB"),
        ("RGBZ", {"channel": 1}, "RGB"),
        ("Y", {}, "Y"),
        ("RG", {"kind": "flow"}, "RG"),
        (["anything"], {}, ["anything"]),
        ([*NORMALS, "Depth.V"], {}, ["Depth.V"]),
        ([*NORMALS, "Depth.V"], {"channel": "Normal.Z"}, ["Normal.Z"]),
        ([*NORMALS, "Depth.V"], {"kind": "image", "channel": "Normal"}, NORMALS),
        (BLENDER + NORMALS, {}, ["ViewLayer.Depth.Z"]),
        (BLENDER + NORMALS, {"kind": "image"}, BLENDER[3:0:-1]),
        (["left.Depth.Z", "right.Depth.Z"], {}, None),
        ("Z", {"channel": "Depth"}, None),
    ],
)
def test_which_exr_channels_serve(tmp_path, names, keys, chosen):
    channels = {name: RANDOM[0] + number for number, name in enumerate(names)}
    path = exr(tmp_path / "a.exr", channels).rename(tmp_path / "é 深.exr")
    if chosen is None:
        with pytest.raises(DecodeError, match=f"set `channel` to one of {names[0]}"):
            decode(path, **keys)
    else:
        np.testing.assert_array_equal(decode(path, **keys), [channels[name] for name in chosen])


def test_exr_depth_in_a_later_part(tmp_path):
    parts = [OpenEXR.Part({}, {name: plane.copy()}, name) for name, plane in zip("YZ", RANDOM, strict=False)]
    OpenEXR.File(parts).write(str(tmp_path / "a.exr"))
    np.testing.assert_array_equal(decode(tmp_path / "a.exr"), RANDOM[1:2])


def test_exr_pixels_take_their_place_in_the_display_window(tmp_path):
    windows = {"dataWindow": np.int32([[-2, 1], [4, 6]]), "displayWindow": np.int32([[0, 0], [7, 4]])}
    path = exr(tmp_path / "a.exr", {"Z": RANDOM[0]}, **{name: tuple(each) for name, each in windows.items()})
    expected = np.full((1, 5, 8), np.nan, np.float32)
    expected[0, 1:, :5] = RANDOM[0, :4, 2:]
    np.testing.assert_array_equal(decode(path), expected)


def test_a_cut_or_absurd_exr_is_refused(tmp_path):
    data = exr(tmp_path / "a.exr", {"Z": RANDOM[0]}).read_bytes()
    huge = data.replace(struct.pack("<4i", 0, 0, 6, 5), struct.pack("<4i", 0, 0, 99999, 99999))
    for faulty, words in ((data[:-9], "damaged"), (huge, "claims 100000x100000|damaged EXR")):
        with pytest.raises(DecodeError, match=words):
            decode(written(tmp_path / "b.exr", faulty))


@pytest.mark.parametrize("window", [b"dataWindow", b"displayWindow"])
def test_an_exr_without_a_window_is_refused_and_not_given_the_librarys_default(tmp_path, window):
    data = (
        exr(tmp_path / "a.exr", {"Z": RANDOM[0]})
        .read_bytes()
        .replace(window + b"\0box2i", window + b"\0box2x")
    )
    with pytest.raises(DecodeError, match="damaged EXR"):
        decode(written(tmp_path / "b.exr", data))


def test_alike_frames_share_a_block(tmp_path):
    files = [pfm(RANDOM[:1]), b"", saved(np.save, RANDOM[1].T), saved(np.savez, RANDOM[2].astype(">f4"))]
    paths = [str(written(tmp_path / f"{number}.npy", data)) for number, data in enumerate(files)]
    request = Request(paths, [0] * 4, Media.ARRAY, stream_of(), None, next(storage.read_files(paths)))
    decoded = Arrays(torch.device("cpu"), 1).decode(request)
    assert [list(rows) for _, rows in decoded.blocks] == [[0, 3], [2]] and list(decoded.errors) == [1]
    np.testing.assert_array_equal(decoded.blocks[0][0].pixels[:, 0], RANDOM[::2])


@pytest.mark.parametrize("dtype", ["u1", "<f4", ">f4", "<i8", "?"])
@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_a_stack_of_any_type_and_layout_that_is_cut_short_while_it_is_read(tmp_path, dtype, axes):
    frames = (np.stack([RANDOM, RANDOM[::-1], RANDOM / 2]) * 9).astype(dtype)
    data, decoder = saved(np.save, frames.transpose(axes).copy()), Arrays(torch.device("cpu"), 1)
    path = written(tmp_path / "a.npy", data)
    np.testing.assert_array_equal(decode(path, [0, 2], decoder), frames[::2])
    written(path, data[:-1])
    with pytest.raises(DecodeError, match=r"a.npy#2.*cut short"):
        decode(path, [1, 2], decoder)
