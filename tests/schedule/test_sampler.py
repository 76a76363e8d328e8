from itertools import count

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler

from framepipe import ConfigError
from tests.schedule.loops import epoch, loop, make, ranks


class Unsized:
    def __init__(self, numbers):
        self.numbers = numbers

    def __iter__(self):
        return iter(self.numbers)


def distributed(at_epoch=0, rank=0):
    sampler = DistributedSampler(range(20), num_replicas=2, rank=rank)
    sampler.set_epoch(at_epoch)
    return sampler


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor, Unsized])
def test_a_sampler_gives_the_order_repeats_included(kind):
    schedule = make(5, sampler=kind([4, 4, 0]), batch_size=2)
    assert list(loop(schedule)) == [[(0, 4), (1, 4)], [(2, 0)]]
    if kind is Unsized:
        with pytest.raises(TypeError, match="no len"):
            len(schedule)
    else:
        assert len(schedule) == 2


def test_an_empty_sampler_gives_an_empty_epoch():
    assert epoch(make(5, sampler=[])) == epoch(make(5, batch_sampler=[])) == []


def test_ranks_take_whole_batches_and_a_filler_batch_is_flagged():
    first, second = (each.plan() for each in ranks(2, 9, batch_sampler=[[8, 7], [6], [5, 4, 3]]))
    assert (first.samples.tolist(), first.ends.tolist()) == ([8, 7, 5, 4, 3], [2, 5])
    assert (second.samples.tolist(), second.ends.tolist()) == ([6, 8, 7], [1, 3])
    assert second.repeated.tolist() == [False, True, True]


@pytest.mark.parametrize("batched", [False, True])
def test_the_epoch_reaches_the_sampler_whoever_sets_it(batched):
    sampler = distributed()
    keys = {"batch_sampler": BatchSampler(sampler, 3, False)} if batched else {"sampler": sampler}
    schedule = make(20, shard="none", **keys)
    assert [epoch(schedule), epoch(schedule)] == [list(distributed(0)), list(distributed(1))]
    schedule.set_epoch(5)
    assert epoch(schedule) == list(distributed(5))
    sampler.set_epoch(9)
    assert [epoch(schedule), epoch(schedule)] == [list(distributed(9)), list(distributed(10))]


def test_one_ranks_state_resumes_another_ranks_own_sampler():
    first, second = (make(20, sampler=distributed(rank=rank), shard="none") for rank in range(2))
    first.set_epoch(3)
    next(loop(first))
    second.load_state_dict(first.state_dict())
    assert epoch(second) == list(distributed(3, rank=1))[1:]


def test_a_sampler_that_cannot_repeat_itself_is_not_resumed_midway():
    before, after = (make(50, sampler=RandomSampler(range(50))) for _ in range(2))
    next(loop(before))
    after.load_state_dict(before.state_dict())
    with pytest.raises(ConfigError, match="another order for epoch 0"):
        after.plan()
    after.set_epoch(1)
    assert sorted(epoch(after)) == list(range(50))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sampler": [0, 20]}, "sample 20, but the samples are 0 to 19"),
        ({"sampler": [-1]}, "sample -1"),
        ({"sampler": [0.5]}, "float"),
        ({"sampler": [[0, 1]]}, "batch_sampler for lists"),
        ({"sampler": [True, False]}, "mask"),
        ({"sampler": torch.tensor([True, False])}, "mask"),
        ({"sampler": iter([0])}, "one epoch"),
        ({"sampler": Unsized(count())}, "did not stop"),
        ({"sampler": [0], "shuffle": True}, "shuffle"),
        ({"sampler": distributed(), "shard": {"rank": 0, "world_size": 2}}, "split each part again"),
        ({"batch_sampler": [0, 1]}, "lists of sample numbers"),
        ({"batch_sampler": [[0], []]}, "empty batch"),
        ({"batch_sampler": [[0]], "batch_size": 2}, "batch_size"),
    ],
)
def test_a_wrong_sampler_is_refused(keys, message, monkeypatch):
    monkeypatch.setattr("framepipe.schedule.sampler._ENDLESS", 1000)
    with pytest.raises(ConfigError, match=message):
        make(20, **keys).plan()
