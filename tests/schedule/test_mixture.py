"""Seeded properties of mixed sets and of views, over catalogs that need no files."""

import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest

from framepipe import ConfigError
from framepipe.catalog.catalog import Catalog
from framepipe.catalog.findings import Findings
from framepipe.catalog.mix import mix_catalogs
from framepipe.catalog.source import Media, Source
from framepipe.config.load import load_config
from framepipe.schedule.schedule import Schedule
from tests.schedule.loops import epoch, loop


def make(sets, weights=None, media=Media.PNG, **keys):
    """`sets` has the lengths of each set's sequences."""
    mix = [{"img": "rgb", "weight": weight} for weight in weights or [None] * len(sets)]
    config, catalogs = load_config(None, {"mix": mix, **keys}), {}
    for number, lengths in enumerate(sets):
        count = sum(lengths)
        source = Source([f"{n}" for n in range(count)], np.full(count, media, np.uint8), np.arange(count + 1))
        names, first = tuple(map(str, range(len(lengths)))), np.cumsum([0, *lengths])
        catalogs[str(number)] = Catalog(
            {"img": source}, {"img": np.arange(count)}, names, first, np.zeros(count)
        )
    return Schedule(config, mix_catalogs(catalogs, config, Findings()))


def some_keys(rng):
    sets = [rng.integers(6, 30, rng.integers(1, 4)).tolist() for _ in range(rng.integers(1, 5))]
    return {
        "sets": sets,
        "weights": rng.uniform(0.5, 5, len(sets)).tolist(),
        "epoch_samples": int(rng.integers(40, 200)),
        "shuffle": bool(rng.integers(4)),
        "seed": int(rng.integers(2**63)),
    }


def on_ranks(world_size, even=True, **keys):
    return [
        make(**keys, shard={"rank": n, "world_size": world_size, "even": even}) for n in range(world_size)
    ]


@pytest.mark.parametrize("seed", range(20))
def test_shares_match_weights_and_a_set_is_gone_through_before_it_repeats(seed):
    keys = some_keys(np.random.default_rng(seed))
    schedule, shares = make(**keys), np.divide(keys["weights"], sum(keys["weights"]))
    epochs = [epoch(schedule) for _ in range(5)]
    for share, (own, _) in zip(shares, schedule.sets.values(), strict=True):
        for order in epochs:
            so_far = np.isin(order, own).cumsum()
            assert len(order) == keys["epoch_samples"] and abs(so_far[-1] - share * len(order)) < 1
            assert np.abs(so_far - share * np.arange(1, len(order) + 1)).max() < len(shares) + 1
        drawn = [sample for order in epochs for sample in order if sample in own]
        passes = [drawn[at : at + len(own)] for at in range(0, len(drawn), len(own))]
        assert all(len(set(each)) == len(each) for each in passes)
        if len(passes) > 2:
            assert (passes[0] != passes[1]) == keys["shuffle"]


@pytest.mark.parametrize("media", [Media.PNG, Media.VIDEO])
def test_by_default_an_epoch_has_each_sample_once_and_each_rank_all_sets(media):
    orders = [epoch(each) for each in on_ranks(2, sets=[[600], [600]], media=media, shuffle=True)]
    assert sorted(orders[0] + orders[1]) == list(range(1200))
    assert all(0.4 < np.mean(np.less(order, 600)) < 0.6 for order in orders)


def test_the_order_and_the_views_never_change():
    schedule = make([[5], [4, 3]], [1, 2], shuffle=True, seed=7, views={"count": [2, 3], "within": 3})
    plan = schedule.plan()
    assert plan.samples.tolist() == [10, 3, 5, 4, 6, 9, 8, 7, 2, 11, 6, 0]
    assert schedule.rows_in(plan, slice(0, 4))[0].tolist() == [[10, 9, 11], [3, 2, 3], [5, 8, 7], [4, 1, 4]]


@pytest.mark.parametrize("seed", range(40))
def test_resuming_at_any_step_with_any_world_size_loses_and_repeats_nothing(seed):
    rng = np.random.default_rng(seed)
    keys = some_keys(rng) | {"even": bool(seed % 2)}
    keys |= [
        {"batch_size": 3},
        {"batch_size": 2, "window": 3},
        {"batch_size": 2, "views": {"count": [1, 5]}},
        {"views": {"count": [2, 6], "frames_per_batch": 12}},
    ][seed // 2 % 4]
    (alone,) = on_ranks(1, **keys)
    expected = [sorted(pair for batch in loop(alone) for pair in batch) for _ in range(2)]
    seen, state = [[], []], None
    while state is None or state["epoch"] < 2:
        schedules, steps = on_ranks(int(rng.integers(1, 6)), **keys), int(rng.integers(1, 9))
        for schedule in schedules:
            if state:
                schedule.load_state_dict(json.loads(json.dumps(state)))
            seen[schedule.epoch] += [pair for batch in islice(loop(schedule), steps) for pair in batch]
        state = schedules[0].state_dict()
        assert not keys["even"] or all(each.state_dict() == state for each in schedules)
    assert [sorted(each) for each in seen] == expected


@pytest.mark.parametrize(
    "change", [{"weights": [2, 1]}, {"epoch_samples": 9}, {"views": 3}, {"sets": [[6], [7]]}]
)
def test_a_state_is_refused_by_another_mixture(change):
    keys = {"sets": [[6], [6]], "weights": [1, 1], "epoch_samples": 12, "views": 2}
    with pytest.raises(ConfigError, match="saved with other"):
        make(**keys | change).load_state_dict(make(**keys).state_dict())


@pytest.mark.parametrize("seed", range(20))
def test_views_are_different_near_frames_of_one_sequence_and_ranks_agree_on_their_count(seed):
    rng = np.random.default_rng(seed)
    within, drop_last = [None, 5, 9][seed % 3], bool(seed % 2)
    keys = some_keys(rng) | {"views": {"count": [2, 6], "within": within, "frames_per_batch": 13}}
    first, shapes = np.cumsum([0, *np.concatenate(keys["sets"])]), []
    for schedule in on_ranks(3, **keys, drop_last=drop_last):
        plan = schedule.plan()
        sizes = np.diff(plan.ends, prepend=0)
        full = sizes == 13 // plan.views
        assert len(schedule) == len(sizes) and full[:-1].all() and (full[-1] or not drop_last)
        shapes.append((sizes.tolist(), plan.views.tolist()))
        rows, _ = schedule.rows_in(plan, slice(0, len(plan.samples)))
        assert rows[:, 0].tolist() == plan.samples.tolist()
        for views, count in zip(rows, plan.views.repeat(sizes), strict=True):
            assert len(set(views[:count])) == count == len(set(views))
            assert len(set(first.searchsorted(views, "right"))) == 1 and np.ptp(views) <= (within or 99)
    assert shapes[0] == shapes[1] == shapes[2]


def test_every_other_frame_is_as_likely_a_view():
    schedule = make([[6]], views=3, epoch_samples=6000)
    rows, _ = schedule.rows_in(schedule.plan(), slice(0, 6000))
    counts = Counter(map(tuple, rows.tolist()))
    assert len(counts) == 6 * 5 * 4 and min(counts.values()) > 25 and max(counts.values()) < 80
