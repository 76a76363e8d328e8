"""Calls that look right, and would otherwise give a wrong result or a bare Python error."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from framepipe import ConfigError, DecodeError, DeviceError, Pipeline


@pytest.mark.parametrize(
    "indices", [torch.arange(50) > 40, np.arange(50) > 40, [True, False], 3, slice(2), [1.0], [[1, 2]]]
)
def test_only_sample_numbers_are_fetched(fifty, indices):
    pipe = Pipeline(**fifty, device="cpu")
    with pytest.raises(ConfigError, match="must be sample numbers"):
        pipe.fetch(indices)
    with pytest.raises(ConfigError, match="must be sample numbers"):
        next(pipe.batches(indices))


def test_a_path_without_its_keyword_shows_the_right_calls():
    with pytest.raises(TypeError, match="from_yaml"):
        Pipeline("scene.yaml")


def test_a_dataloader_over_a_pipeline_is_told_what_to_do(fifty):
    with pytest.raises(ConfigError, match="in place of a DataLoader"):
        next(iter(DataLoader(Pipeline(**fifty), batch_size=2)))


def test_a_dataloaders_worker_is_refused_cuda(fifty, monkeypatch):
    # What torch sets in a worker, without the cost of starting one.
    info = SimpleNamespace(id=0, num_workers=1)
    monkeypatch.setattr("torch.utils.data._utils.worker._worker_info", info)
    with pytest.raises(DeviceError, match="worker"):
        Pipeline(**fifty, device="cuda")[0]


def test_bytes_stored_as_floats_do_not_come_out_white(tmp_path, device):
    stored = np.arange(6 * 8 * 3, dtype=np.float32).reshape(6, 8, 3)
    for number, frame in enumerate([stored / 100, stored.clip(0, 1), stored]):
        np.save(tmp_path / f"{number}.npy", frame)
    pipe = Pipeline(img=tmp_path, device=str(device))
    assert pipe.fetch([0, 1]).img.amax((1, 2, 3)).tolist() == [255, 255]
    with pytest.raises(DecodeError, match=r"2\.npy.*whole numbers above 1"):
        pipe.fetch([2])
    assert Pipeline(img={"path": tmp_path, "dtype": "float32"}).fetch([2]).img.max() == stored.max()


def test_a_batch_is_not_cast_whole(fifty):
    with pytest.raises(ConfigError, match="takes a device"):
        Pipeline(**fifty, device="cpu").fetch([0]).to(torch.float16)


def test_an_absurd_window_is_refused_before_it_fills_the_memory(fifty):
    with pytest.raises(ConfigError, match=r"window\.length"):
        Pipeline(**fifty, window={"length": 10**9, "pad": True})


@pytest.mark.parametrize(("batch_size", "batches"), [(50, 1), (51, 0)])
def test_an_epoch_that_drop_last_empties_is_warned_of(fifty, caplog, batch_size, batches):
    assert len(list(Pipeline(**fifty, device="cpu", batch_size=batch_size, drop_last=True))) == batches
    assert ("drop_last leaves out all 50 samples" in caplog.text) == (not batches)


@pytest.mark.parametrize(
    ("name", "keys", "warned"),
    [
        ("gt_depth", {}, True),
        ("confidence", {}, True),
        ("masks2", {}, True),
        ("gt_depth", {"kind": "image"}, False),
        ("mask", {}, False),
        ("flower", {}, False),
    ],
)
def test_measurements_are_not_silently_read_as_pictures(sample_media, caplog, name, keys, warned):
    Pipeline(root=sample_media, img="rgb", extra={name: {"path": "depth", **keys}})
    assert (f"extra.{name} has no kind" in caplog.text) == warned
