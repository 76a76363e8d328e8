import json
import pickle
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framepipe import ConfigError
from framepipe.catalog.source import Media
from framepipe.schedule.ranks import Rank, local_ranks
from framepipe.schedule.shuffle import shuffle
from tests.schedule.loops import epoch, loop, make, ranks

counts, sizes, worlds = st.integers(1, 40), st.integers(1, 7), st.integers(1, 5)


def pairs(schedules, steps=None):
    return sorted(pair for each in schedules for batch in islice(loop(each), steps) for pair in batch)


@given(counts, sizes, worlds, st.booleans(), st.booleans())
def test_ranks_share_out_one_order(count, size, world, even, drop_last):
    schedules = ranks(world, count, even, batch_size=size, shuffle=True, drop_last=drop_last)
    plans = [each.plan() for each in schedules]
    shapes = [np.diff(plan.ends, prepend=0).tolist() for plan in plans]
    assert [len(each) for each in schedules] == [len(shape) for shape in shapes]
    assert all(rows == size for shape in shapes for rows in (shape if drop_last else shape[:-1]))
    assert not even or shapes == shapes[:1] * world
    assert sum(plan.repeated.sum() for plan in plans) == (-count % world if even and not drop_last else 0)
    assert {plan.in_step for plan in plans} == {even and world > 1}
    seen, whole = pairs(schedules), list(enumerate(shuffle(count, 0, 0).tolist()))
    assert len(set(seen)) == len(seen) and set(seen) <= set(whole)
    assert count - len(seen) < (size * world if drop_last else 1)
    assert {each.epoch for each in schedules} == {1}


@given(counts, st.lists(st.tuples(worlds, sizes), min_size=2, max_size=2), st.booleans(), st.booleans())
def test_every_cut_resumes_under_any_world_and_batch_size(count, runs, even, in_batches):
    def start(world, size):
        if in_batches:
            batches = [each.tolist() for each in np.split(shuffle(count, 0, 0), [1, 4, 6, 15, 16, 30])]
            return ranks(world, count, even, batch_sampler=[batch for batch in batches if batch])
        return ranks(world, count, even, batch_size=size, shuffle=True)

    whole = list(enumerate(shuffle(count, 0, 0).tolist()))
    steps = len(start(*runs[0])[0])
    for cut in range(steps + 1):
        before, after = start(*runs[0]), start(*runs[1])
        seen = pairs(before, cut)
        (saved,) = {json.dumps(each.state_dict()) for each in before}
        for each in after:
            each.load_state_dict(json.loads(saved))
            assert json.dumps(each.state_dict()) == saved
        if cut < steps:
            seen += pairs(after)
        assert sorted(seen) == whole
        assert {(each.epoch, each.state_dict()["position"]) for each in after} == {(1, 0)}


def test_an_epoch_is_used_up_by_its_first_batch():
    schedule = make(9, shuffle=True, batch_size=2)
    schedule.delivered(schedule.plan(), 0)
    assert schedule.epoch == 0
    next(loop(schedule))
    assert (schedule.state_dict()["epoch"], schedule.state_dict()["position"]) == (0, 2)
    assert epoch(schedule) == shuffle(9, 0, 1).tolist()
    schedule.set_epoch(np.int64(0))
    assert epoch(schedule) == shuffle(9, 0, 0).tolist()


@pytest.mark.parametrize("wanted", [0, 5])
def test_a_loop_under_way_does_not_undo_set_epoch(wanted):
    schedule = make(4)
    running = loop(schedule)
    next(running)
    schedule.set_epoch(wanted)
    assert len(list(running)) == 3
    assert schedule.plan().epoch == wanted


def test_set_epoch_keeps_a_position_loaded_for_that_epoch_only():
    schedule = make(4)
    saved = {**schedule.state_dict(), "epoch": 2, "position": 3}
    for wanted, expected in ((2, [3]), (3, [0, 1, 2, 3])):
        schedule.load_state_dict(saved)
        schedule.set_epoch(wanted)
        assert (len(schedule), epoch(pickle.loads(pickle.dumps(schedule)))) == (4, expected)


@pytest.mark.parametrize("wrong", [-1, 1.5, "2", None])
def test_an_epoch_is_a_natural_number(wrong):
    with pytest.raises(ConfigError, match="whole number"):
        make(4).set_epoch(wrong)


@pytest.mark.parametrize(
    ("count", "keys", "message"),
    [
        (9, {}, "other data.*saved 8, now 9"),
        (8, {"seed": 4}, "seed: saved 0, now 4"),
        (8, {"shuffle": True}, "shuffle: saved false, now true"),
        (8, {"window": {"length": 2}}, 'window: saved null, now {"length": 2'),
        (8, {"sampler": [1]}, 'sampler: saved null, now "sampler"'),
    ],
)
def test_a_state_of_another_order_is_refused_with_both_sides(count, keys, message):
    with pytest.raises(ConfigError, match=f"(?s){message}"):
        make(count, **keys).load_state_dict(make(8).state_dict())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: None, "found a NoneType"),
        (lambda state: {"loader": state}, r"keys \['loader'\]"),
        (lambda state: {**state, "version": 2}, "version 2"),
        (lambda state: {**state, "position": -1}, "position is -1"),
        (lambda state: {**state, "position": 10**30}, "position is 1000"),
        (lambda state: {**state, "epoch": "1"}, "epoch is '1'"),
        (lambda state: {"version": 1}, "epoch is None"),
    ],
)
def test_what_is_no_state_is_refused(spoil, message):
    with pytest.raises(ConfigError, match=message):
        make(8).load_state_dict(spoil(make(8).state_dict()))


@pytest.mark.parametrize("media", [Media.VIDEO, Media.STACK])
@pytest.mark.parametrize("world", [1, 2, 8])
def test_a_clips_pools_hold_few_runs_and_ranks_share_none(media, world):
    for schedule in ranks(world, 512 * 6, media=media, shuffle=True, batch_size=32):
        plan = schedule.plan()
        assert plan.pools.tolist() == [512 // world * number for number in range(1, 7)]
        for pool in np.split(plan.samples, plan.pools[:-1]):
            stretches = set(pool) - set((pool + 1) % (512 * 6))
            assert len(stretches) <= 16 // world
        assert np.ptp(plan.samples[:32]) > 32


def test_only_shuffled_clips_have_pools():
    assert make(900, shuffle=True).plan().pools is None
    assert make(900, Media.VIDEO).plan().pools is None
    windows = make(900, Media.VIDEO, shuffle=True, window={"length": 8, "stride": 8})
    assert windows.plan().pools.tolist() == [64, 112]


@pytest.mark.parametrize(
    ("shard", "expected"),
    [
        ("auto", [1, 3]),
        ({"even": False}, [1, 3]),
        ("none", [0, 1, 2, 3]),
        ({"rank": 2, "world_size": 4}, [2]),
        (None, "rank 1 of 2"),
        ({"world_size": 2}, "both"),
    ],
)
def test_the_rank_is_read_from_the_launcher_at_first_use(shard, expected, monkeypatch):
    def run():
        schedule = make(4, shard=shard)
        monkeypatch.setenv("RANK", "1")
        monkeypatch.setenv("WORLD_SIZE", "2")
        return epoch(schedule)

    if isinstance(expected, list):
        assert run() == expected
    else:
        with pytest.raises(ConfigError, match=expected):
            run()


def test_a_world_without_a_rank_is_not_guessed(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ConfigError, match="RANK is not set"):
        len(make(4, shard="auto"))


def test_a_spawned_worker_serves_its_parents_rank_but_no_other_receiver_does(monkeypatch):
    with monkeypatch.context() as parent:
        parent.setattr("framepipe.schedule.ranks.joined_rank", lambda: Rank(1, 2))
        sent = pickle.dumps(make(8, shard="auto"))
    assert epoch(pickle.loads(sent)) == list(range(8))
    monkeypatch.setattr("framepipe.schedule.ranks.worker", lambda: Rank(1, 2))
    assert epoch(pickle.loads(sent)) == [3, 7]


def test_local_ranks(monkeypatch):
    assert local_ranks() == 1
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert local_ranks() == 4
