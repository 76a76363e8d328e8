import hashlib
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framepipe import ConfigError
from framepipe.config.schema import Window
from framepipe.schedule.hashing import mix
from framepipe.schedule.shuffle import shuffle, shuffle_in_runs
from framepipe.schedule.windows import Windows


def splitmix(seed, step):
    """The published generator's output number `step`, in plain integers."""
    z = (seed + (step + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


@pytest.mark.filterwarnings("error")
@given(st.integers(-(2**70), 2**70), st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1))
def test_mix_chains_splitmix64_over_broadcast_keys(seed, keys):
    hashes = mix(seed, np.array(keys)[:, None], [0, 1])
    assert hashes.dtype == np.uint64
    assert hashes.tolist() == [
        [splitmix(splitmix(splitmix(0, seed), key), j) for j in (0, 1)] for key in keys
    ]


def test_orders_never_change():
    """Users' saved states point into these orders. A new order needs a new state version."""

    def digest(order):
        return hashlib.sha256(order.astype("<i8").tobytes()).hexdigest()[:16]

    assert int(mix(0)) == 0xE220A8397B1DCDAF
    assert shuffle(10, 0, 0).tolist() == [2, 8, 6, 1, 7, 4, 3, 0, 5, 9]
    assert digest(shuffle(100_000, 7, 3)) == "c525db8d3db35074"
    assert digest(shuffle_in_runs(100_000, 32, 7, 3)) == "ac8e798d8569825b"
    assert digest(shuffle_in_runs(1_001, 4, 2**40, 1)) == "894a0a81e70c4d10"


@given(st.integers(1, 3000), st.integers(1, 32), st.integers(0, 2**63), st.integers(0, 1000))
def test_shuffles_are_permutations(count, run, seed, epoch):
    assert sorted(shuffle(count, seed, epoch)) == list(range(count))
    assert sorted(shuffle_in_runs(count, run, seed, epoch)) == list(range(count))


@pytest.mark.parametrize("draw", [shuffle, lambda count, *keys: shuffle_in_runs(count, 2, *keys)])
def test_every_sample_is_equally_likely_at_every_position(draw):
    count, epochs = 41, 2000
    seen = np.zeros((count, count))
    for epoch in range(epochs):
        seen[np.arange(count), draw(count, 0, epoch)] += 1
    expected, freedom = epochs / count, (count - 1) ** 2
    assert ((seen - expected) ** 2 / expected).sum() < freedom + 5 * (2 * freedom) ** 0.5


def test_runs_end_elsewhere_in_each_epoch():
    starts = {int(shuffle_in_runs(3200, 32, 0, epoch)[:512:16].min()) % 32 for epoch in range(20)}
    assert len(starts) > 10


@given(
    lengths=st.lists(st.integers(0, 20), min_size=1, max_size=4),
    window=st.builds(
        Window,
        length=st.integers(1, 5),
        stride=st.integers(1, 6),
        dilation=st.integers(1, 3),
        pad=st.booleans(),
    ),
)
def test_windows_are_those_of_a_plain_loop(lengths, window):
    first = np.cumsum([0, *lengths])
    expected = []
    for begin, end in pairwise(first):
        for start in range(begin, end, window.stride):
            rows = [start + step * window.dilation for step in range(window.length)]
            if window.pad or rows[-1] < end:
                expected.append(([min(row, end - 1) for row in rows], [row >= end for row in rows]))
    if not expected and not window.pad and window.length > 1:
        with pytest.raises(ConfigError, match=f"longest sequence has {max(lengths)}"):
            Windows(window, first)
        return
    windows = Windows(window, first)
    rows, padded = windows.rows(np.arange(len(windows)))
    assert list(zip(rows.tolist(), padded.tolist(), strict=True)) == expected
