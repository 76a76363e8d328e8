import zipfile

import h5py
import pytest
import torch

from framepipe import Pipeline
from tests.catalog.recording.bags import Bag, colour, depth, streams
from tests.storage.packing import files_in, write_tar, write_zip

CASES = [
    streams("one.bag", units_per_meter="file") | {"camera": "one.bag"},
    streams("db3"),
    streams("mcap/*.mcap"),
    {"img": "stack.h5", "depth": "stack.h5"},
    {"img": "frames", "depth": "frames"},
]


@pytest.fixture(scope="module")
def loose(tmp_path_factory):
    root = tmp_path_factory.mktemp("recordings") / "set"
    (root / "frames").mkdir(parents=True)
    lens = [[8, 0, 4.5], [0, 9, 2.5], [0, 0, 1]]
    for container, name in (("bag-lz4", "one"), ("db3", "db3"), ("mcap-storage", "mcap")):
        Bag(container).pairs(6).camera_info("/camera/color/camera_info", lens).save(root, name)
    with h5py.File(root / "stack.h5", "w") as stack:
        for key, frame in (("rgb", colour), ("depth", depth)):
            stack.create_dataset(key, data=[frame(n) for n in range(6)], compression="gzip")
            for n in range(6):
                with h5py.File(root / f"frames/{n}.hdf5", "a") as file:
                    file[key] = frame(n)
    return root


def assert_as_loose(root, loose):
    for keys in CASES:
        (ours,), (theirs,) = (
            Pipeline(root=each, **keys, batch_size=6, shuffle=True, device="cpu") for each in (root, loose)
        )
        for name in ("img", "depth", "index", "timestamp", "intrinsics"):
            torch.testing.assert_close(ours[name], theirs[name], rtol=0, atol=0, equal_nan=True)


def test_in_archives(loose, tmp_path):
    assert_as_loose(write_tar(tmp_path / "a.tar", files_in(loose)), loose)
    assert_as_loose(write_zip(tmp_path / "a.zip", files_in(loose), zipfile.ZIP_DEFLATED), loose)


def test_in_a_bucket(s3, loose):
    assert_as_loose(s3.upload(loose), loose)
