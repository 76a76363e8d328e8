import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from framepipe import ConfigError, resident


def order(data):
    return [number for (batch,) in data for number in batch.tolist()]


@given(rows=st.integers(0, 40), size=st.integers(1, 12), shuffle=st.booleans(), drop_last=st.booleans())
def test_an_epoch_has_each_row_once_with_its_label(rows, size, shuffle, drop_last, device):
    x, y = torch.arange(rows), np.arange(rows * 2).reshape(rows, 2)[:, ::-1]
    data = resident(x, y, batch_size=size, shuffle=shuffle, drop_last=drop_last, device=device)
    batches = list(data)
    short = [rows % size] if rows % size and not drop_last else []
    assert [len(x) for x, _ in batches] == [size] * (rows // size) + short
    assert len(data) == len(batches)
    for batch in batches:
        assert type(batch) is tuple and batch[0].device == batch[1].device == device
        assert batch[1].tolist() == [[2 * row + 1, 2 * row] for row in batch[0].tolist()]
    seen = [row for x, _ in batches for row in x.tolist()]
    assert len(set(seen)) == len(seen)
    assert shuffle or seen == list(range(len(seen)))


def test_order_follows_seed_and_epoch_on_any_device(device):
    def make(**keys):
        return resident(np.arange(50), batch_size=8, shuffle=True, **{"device": device, **keys})

    data = make()
    iter(data)
    first, second = order(data), order(data)
    assert first == order(make(device="cpu"))
    assert len({tuple(first), tuple(second), tuple(order(make(seed=1))), tuple(range(50))}) == 4
    data.sampler.set_epoch(1)
    assert order(data) == second


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.uint16, torch.uint32, torch.bfloat16])
def test_dtypes_are_kept(dtype, device):
    values = torch.tensor([[0, 1], [40960, 3]]).to(dtype)
    ((batch,),) = resident(values, batch_size=2, device=device)
    assert (batch.dtype, batch.tolist()) == (dtype, values.tolist())


def test_changing_a_batch_leaves_the_data_alone(device):
    data = resident(torch.arange(6), batch_size=4, device=device)
    for (batch,) in data:
        batch.zero_()
    assert order(data) == list(range(6))


def test_ranks_share_the_rows_only_when_told_how(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    with pytest.raises(ConfigError, match="rank 1 of 2"):
        order(resident(np.arange(5), device="cpu"))
    assert order(resident(np.arange(5), shard="auto", device="cpu")) == [1, 3, 0]
    assert order(resident(np.arange(5), shard="none", device="cpu")) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("arrays", "keys", "message"),
    [
        ([], {}, "no array"),
        ([np.ones(3), np.ones(4)], {}, "3, 4 rows"),
        ([np.ones(3), 256], {}, "array 2 is of type int"),
        ([np.array(["a"])], {}, "<U1"),
        ([torch.tensor(1)], {}, r"shape \[\]"),
        ([np.ones(3)], {"batch_size": 0}, "batch_size is 0"),
        ([np.ones(3)], {"shard": True}, "shard is True"),
    ],
)
def test_a_wrong_call_is_refused(arrays, keys, message):
    with pytest.raises(ConfigError, match=message):
        resident(*arrays, **keys)


def test_a_word_is_no_flag():
    with pytest.raises(ConfigError, match="shuffle is 'no'"):
        resident(torch.zeros(4), shuffle="no", device="cpu")
