import copy
import dataclasses
import pickle

import pytest
import torch

from framepipe import Batch


@pytest.fixture
def batch():
    return Batch(
        torch.zeros(2, 3, 4, 4), None, ["a", "b"], index=torch.arange(2), extra={"flow": torch.ones(2)}
    )


def test_it_unpacks_to_three_but_is_no_tuple(batch):
    img, depth, file = batch
    assert (img is batch.img, depth, file) == (True, None, ["a", "b"])
    assert dataclasses.is_dataclass(batch) and not isinstance(batch, tuple | dict)


def test_fields_and_extras_are_attributes_and_keys(batch):
    assert batch["img"] is batch.img and batch["flow"] is batch.flow
    batch.flow, batch["depth"], batch["mask"] = 1, 2, 3
    assert (batch["flow"], batch.depth, batch.mask, "mask" in batch, "other" in batch) == (
        1,
        2,
        3,
        True,
        False,
    )
    with pytest.raises(KeyError, match="flow"):
        batch["flo"]
    assert not hasattr(batch, "flo")


def test_to_moves_all_but_the_host_fields(batch):
    moved = batch.to("meta")
    assert [each.device.type for each in (moved.img, moved.flow, moved.index, batch.img)] == [
        "meta",
        "meta",
        "cpu",
        "cpu",
    ]


def test_it_pickles_copies_and_prints(batch):
    for twin in (pickle.loads(pickle.dumps(batch)), copy.deepcopy(batch), copy.copy(batch)):
        assert torch.equal(twin.flow, batch.flow)
        assert repr(twin).startswith("Batch(img=float32[2, 3, 4, 4] on cpu, file=['a', and 1 more]")
