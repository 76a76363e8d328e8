import random
import sys
from unittest import mock

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framepipe import ConfigError, DecodeError, Error, Pipeline
from framepipe.config.stream import Stream
from framepipe.decode.arrays import hdf5_file

RNG = np.random.default_rng(0)
RGB = RNG.integers(0, 256, (11, 6, 10, 3), np.uint8)
DEPTH = RNG.integers(1, 2000, (11, 6, 10)).astype(np.float32)


def save(path, arrays, userblock=None, **options):
    with h5py.File(path, "w", userblock_size=userblock) as file:
        for key, values in arrays.items():
            file.create_dataset(key, data=values, **options)
    return path


def assert_delivers(pipe, order):
    batch = pipe.fetch(order)
    assert np.array_equal(batch.img.cpu().permute(0, 2, 3, 1), RGB[order])
    assert np.array_equal(batch.depth.cpu()[:, 0], DEPTH[order])
    return batch


def test_a_frame_a_file_holds_both_streams(tmp_path, device):
    for n in range(3):
        arrays = {"rgb": RGB[n].transpose(2, 0, 1), "depth": DEPTH[n], "pose": np.eye(4)}
        save(tmp_path / f"{n}.h5", arrays, userblock=512 * (n % 2), compression="gzip")
    assert_delivers(Pipeline(img=tmp_path, depth=tmp_path, device=device), [2, 0, 1])


@pytest.mark.parametrize("dtype", ["<f2", ">f4", "<f8", "<u2", ">u2", "<i8"])
@pytest.mark.parametrize(
    "options", [{}, {"chunks": (4, 3, 4), "compression": "gzip", "shuffle": True}, {"compression": "lzf"}]
)
def test_stacks_under_nested_keys(tmp_path, dtype, options):
    path = save(tmp_path / "take.hdf5", {"obs/top/depth": DEPTH.astype(dtype)}, **options)
    with h5py.File(path, "a") as file:
        file["obs/top/pixels"], file["actions"] = RGB, np.zeros((11, 7))
    pipe = Pipeline(img={"path": path, "key": "/obs/top/pixels"}, depth=path, batch_size=4, device="cpu")
    assert assert_delivers(pipe, [10, 0, 5, 4, 9]).file[0] == f"{path}#10"
    assert np.array_equal(np.concatenate([batch.depth[:, 0] for batch in pipe]), DEPTH)


@given(st.data())
def test_any_chunks_in_any_order(tmp_path_factory, data):
    shape, dtype = (7, 9, 10), data.draw(st.sampled_from(["<f2", ">f4", "<u2"]))
    chunks = tuple(data.draw(st.integers(1, side)) for side in shape)
    path, written = tmp_path_factory.mktemp("chunks") / "a.h5", data.draw(st.sampled_from([7, 7, 3]))
    with h5py.File(path, "w") as file:
        options = {"compression": 1, "shuffle": data.draw(st.booleans()), "fillvalue": 5}
        stack = file.create_dataset("depth", shape, dtype, chunks=chunks, **options)
        stack[:written] = np.random.default_rng(0).integers(0, 999, (written, *shape[1:]))
        wanted = stack[()]
    stream, into = Stream(path=str(path), kind="depth"), bytearray(wanted[0].nbytes)
    with path.open("rb") as file, mock.patch.object(hdf5_file, "_MOST_KEPT_BYTES", 2 * len(into)):
        stack = hdf5_file.Hdf5Stack(file, stream)
        for number in data.draw(st.permutations(range(7))):
            stack.read(file, number, memoryview(into))
            assert into == wanted[number].tobytes()


def test_a_table_beside_frames_is_left_out(tmp_path):
    np.save(tmp_path / "0.npy", RGB[0])
    save(tmp_path / "poses.h5", {"poses": np.zeros((9, 7))})
    assert [batch.file for batch in Pipeline(img=tmp_path)] == [[str(tmp_path / "0.npy")]]


@pytest.mark.parametrize(
    ("key", "fault"),
    [
        (None, "several arrays; set `key` to one of "),
        ("c", "no array 'c'; set `key` to one of .*a, g/b"),
        ("g", "no array 'g'"),
        ("a/x", "no array 'a/x'"),
        ("words", "save integers or floats"),
        ("row", r"its shape is \(5,\)"),
        ("linked", "lies in another file"),
        ("virtual", "lies in another file"),
        ("outside", "lies in another file"),
        ("packed", "filter 32001.*hdf5plugin"),
        ("huge", "the limit is"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, key, fault):
    other = save(tmp_path / "other.h5", {"a": DEPTH[0]})
    path = save(tmp_path / "a.h5", {"a": DEPTH[0], "g/b": DEPTH[1], "words": [[b"x"]], "row": np.zeros(5)})
    with h5py.File(path, "a") as file:
        file["linked"] = h5py.ExternalLink(other, "a")
        layout = h5py.VirtualLayout((6, 10), "f4")
        layout[:] = h5py.VirtualSource(other, "a", (6, 10))
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("outside", (6, 10), "u1", external=[(other, 0, 60)])
        file.create_dataset("packed", (6, 10), "u1", compression=32001, allow_unknown_filter=True)
        file.create_dataset("huge", (1 << 20, 1 << 20), "u1", chunks=(64, 64))
    with pytest.raises(DecodeError, match=rf"a\.h5.*{fault}"):
        Pipeline(img={"path": path, "key": key}).fetch([0])


def test_a_damaged_chunk_costs_only_its_frames(tmp_path):
    path = save(tmp_path / "a.h5", {"rgb": RGB}, chunks=(2, 6, 10, 3), compression="gzip")
    with h5py.File(path) as file:
        at = file["rgb"].id.get_chunk_info(2).byte_offset
    data = bytearray(path.read_bytes())
    data[at + 50] ^= 255
    path.write_bytes(data)
    assert [int(batch.index) for batch in Pipeline(img=path, on_error="skip")] == [0, 1, 2, 3, 6, 7, 8, 9, 10]


def test_a_cut_file_is_a_clear_error(tmp_path):
    whole = save(tmp_path / "a.h5", {"rgb": RGB}, compression="gzip").read_bytes()
    for length in random.Random(0).sample(range(len(whole)), 20):
        (tmp_path / f"{length}.h5").write_bytes(whole[:length])
        with pytest.raises(Error, match=rf"{length}\.h5"):
            Pipeline(img=tmp_path / f"{length}.h5").fetch([0])


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    for n in range(2):
        save(tmp_path / f"{n}.h5", {"rgb": RGB[n]})
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ConfigError, match=r'pip install "framepipe\[hdf5\]"'):
        Pipeline(img=tmp_path)


def test_a_stack_without_a_key_is_not_sought_for_each_frame(tmp_path):
    path = save(tmp_path / "a.h5", {"seen/rgb": RGB, "seen/depth": DEPTH})
    stream, frame = Stream(path=str(path), kind="depth"), np.empty_like(DEPTH[0])
    with path.open("rb") as file:
        stack = hdf5_file.Hdf5Stack(file, stream)
        with mock.patch("framepipe.catalog.hdf5.picture_keys", side_effect=AssertionError):
            stack.read(file, 7, frame.data.cast("B"))
    assert np.array_equal(frame, DEPTH[7])
