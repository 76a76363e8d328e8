"""The pipeline's cases over every store: each gives the batches of the loose files, bit for bit."""

import functools
import pickle
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import cv2
import h5py
import numpy as np
import pytest
import torch

from framepipe import Pipeline
from tests.storage.packing import PACKERS, files_in, write_tar, write_zip

FRAMES = 6
CASES = {
    "folders": {"img": "rgb", "depth": "depth", "camera": {"intrinsics": "K.txt", "poses": "poses.txt"}},
    "globs": {"img": "jpeg/*.jpg", "depth": "de*/%06d.png", "shuffle": True, "memory_limit": "1MB"},
    "list": {"img": "rgb", "depth": "depth", "pair": {"list": "pairs.txt"}},
    "videos": {"img": "rgb.mp4", "depth": "depth.mkv", "window": 2, "step": 4, "shuffle": True},
    "arrays": {"img": "rgb", "depth": "npy", "extra": {"far": {"path": "stack.npz", "kind": "depth"}}},
    "hdf5": {"img": "rgb", "depth": {"path": "stack.hdf5", "key": "depth"}},
    "preset": {"preset": "nyu"},
}


@pytest.fixture(scope="module")
def loose(sample_media, tmp_path_factory):
    scene = tmp_path_factory.mktemp("loose") / "scène 1"
    for folder in ("rgb", "depth", "jpeg", "npy"):
        (scene / folder).mkdir(parents=True)
        for path in sorted(sample_media.glob(f"{folder}/*"))[:FRAMES]:
            shutil.copy(path, scene / folder)
    for name in ("K.txt", "rgb.mp4", "depth.mkv"):
        shutil.copy(sample_media / name, scene)
    depths = [cv2.imread(str(sample_media / f"depth/{n:06}.png"), -1)[:48, :64] / 1e3 for n in range(FRAMES)]
    for n, depth in enumerate(depths):
        np.save(scene / f"npy/{n:06}.npy", depth.astype(np.float32))
        shutil.copy(scene / f"jpeg/{n:06}.jpg", scene / f"rgb_{n:05}.jpg")
        shutil.copy(scene / f"depth/{n:06}.png", scene / f"sync_depth_{n:05}.png")
    np.savez_compressed(scene / "stack.npz", np.stack(depths).astype(np.float32))
    with h5py.File(scene / "stack.hdf5", "w") as file:
        file.create_dataset("depth", data=np.stack(depths).astype(np.float32), compression="gzip")
    poses = (sample_media / "poses.txt").read_text().splitlines()[:FRAMES]
    (scene / "poses.txt").write_text("\n".join(poses))
    (scene / "pairs.txt").write_text("".join(f"./rgb/{n:06}.png depth/{5 - n:06}.png\n" for n in (4, 0, 3)))
    return scene


@pytest.fixture(scope="module")
def packed(loose, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed")
    for name, pack in PACKERS.items():
        pack(folder / name, files_in(loose.parent))
    write_tar(folder / "nested.tar", {"inner.zip": (folder / "stored.zip").read_bytes()})
    return folder


@functools.cache
def delivered(root, case, device, copy=False):
    """An epoch, and what a second pipeline gives when it resumes after the first batch."""
    keys = {"root": root, "batch_size": 2, "device": device, **CASES[case]}
    with Pipeline(**keys) as pipe:
        batches = iter(pipe)
        epoch, state = [next(batches)], pipe.state_dict()
        epoch += batches
    with pickle.loads(pickle.dumps(pipe)) if copy else Pipeline(**keys) as again:
        again.load_state_dict(state)
        return epoch + list(again), state


def assert_as_loose(root, loose, device="cpu"):
    for case in CASES:
        batches, state = delivered(f"{root}/{loose.name}", case, device, copy=True)
        expected, loose_state = delivered(str(loose), case, device)
        assert state == loose_state, case  # so a job may resume from another store
        assert len(batches) == len(expected) > 1
        for batch, wanted in zip(batches, expected, strict=True):
            assert below(batch.file, root) == below(wanted.file, loose.parent)
            assert batch.sequence == wanted.sequence
            for field in ("img", "depth", "valid", "index", "timestamp", "intrinsics", "pose", "extra"):
                found, value = getattr(batch, field), getattr(wanted, field)
                torch.testing.assert_close(
                    found, value, rtol=0, atol=0, equal_nan=True, msg=f"{case} {field}"
                )


def below(files, root):
    return [file.removeprefix(str(root)).replace("\\", "/") for file in np.ravel(files).tolist()]


@pytest.mark.parametrize("archive", ["pax.TAR", "stored.zip", "deflated.zip"])
def test_archives(archive, packed, loose, device):
    assert_as_loose(packed / archive, loose, device)


@pytest.mark.parametrize("archive", ["ustar.tar", "gnu.tar", "zip64.zip", "nested.tar/inner.zip"])
def test_other_kinds_of_archive(archive, packed, loose):
    assert_as_loose(packed / archive, loose)


def test_a_folder_that_is_named_like_an_archive(loose, tmp_path):
    assert_as_loose(shutil.copytree(loose.parent, tmp_path / "unpacked.zip"), loose)


def test_a_bucket(s3, loose):
    assert_as_loose(s3.upload(loose.parent), loose)


@pytest.mark.parametrize("archive", ["pax.TAR", "deflated.zip"])
def test_archives_in_a_bucket(archive, s3, packed, loose, tmp_path):
    shutil.copy(packed / archive, tmp_path)
    assert_as_loose(f"{s3.upload(tmp_path)}/{archive}", loose)


def test_fsspec(loose):
    import fsspec

    memory = fsspec.filesystem("memory")
    memory.pipe({f"/set/{name}": data for name, data in files_in(loose.parent).items()})
    assert_as_loose("memory://set", loose)
    memory.rm("/set", recursive=True)


def test_a_file_url_is_a_plain_path(loose):
    assert Pipeline(root=loose.as_uri(), img="rgb").config.root == str(loose)


class Ranges(SimpleHTTPRequestHandler):
    def do_GET(self):
        with open(self.translate_path(self.path), "rb") as file:
            first, last = map(int, self.headers.get("Range", "bytes=0-0")[6:].split("-"))
            file.seek(first)
            self.send_response(206)
            self.send_header("Content-Length", last + 1 - first)
            self.end_headers()
            self.wfile.write(file.read(last + 1 - first))

    def log_message(self, *_):
        pass


def test_an_archive_on_a_web_server(packed, loose):
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Ranges, directory=packed)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert_as_loose(f"http://127.0.0.1:{server.server_port}/stored.zip", loose)
        finally:
            server.shutdown()


def test_shards_are_shuffled_together_and_decoded_as_loose_files_are(sample_media, tmp_path, device):
    """WebDataset's layout. One group of files spans tar and zip."""
    for shard in range(4):
        files = {
            f"{n:06}{suffix}": (sample_media / f"{stream}/{n:06}.png").read_bytes()
            for n in range(6 * shard, 6 * shard + 6)
            for stream, suffix in (("rgb", ".rgb.png"), ("depth", ".depth.png"))
        }
        write_tar(tmp_path / f"{shard}.tar", files) if shard else write_zip(tmp_path / "0.zip", files)
    (tmp_path / "index.json").write_text("{}")
    keys = {"shuffle": True, "batch_size": 24, "device": device}
    keys |= {"decoder": "cuda_png"} if device.type == "cuda" else {}
    with Pipeline(root=tmp_path / "*", img="*.rgb.png", depth="*.depth.png", **keys) as pipe:
        [batch] = pipe
    with Pipeline(root=sample_media, img="rgb", depth="depth", **keys) as plain:
        [expected] = plain
    assert torch.equal(batch.img, expected.img) and torch.equal(batch.depth, expected.depth)
    assert pipe.stats()["frames"] == plain.stats()["frames"]
    assert len(pipe.catalog.sequence_names) == 4
