from itertools import islice

import pytest

from framepipe import DecodeError, Pipeline
from tests.training.samples import RANDOM, flat

DAMAGED = {1: "rgb", 3: "depth", 5: "rgb", 8: "depth"}  # the whole first batch of rank 1 of 2, and one more


@pytest.fixture
def keys(shot, device):
    return {**shot, "batch_size": 3, "transforms": RANDOM, "on_error": "skip", "device": device}


@pytest.fixture
def sound(keys):
    """What an epoch gave before the damage that this does, less the damaged samples."""
    whole = flat(Pipeline(**keys))
    for number, folder in DAMAGED.items():
        file = keys["root"] / folder / f"{number:02}.png"
        file.write_bytes(file.read_bytes()[:200])
    return [sample for sample in whole if sample[0] not in DAMAGED]


@pytest.mark.parametrize("even", [True, False])
def test_skipping_loses_only_the_damaged_and_keeps_even_ranks_in_step(keys, sound, even, caplog):
    ranks = [Pipeline(**keys, shard={"rank": rank, "world_size": 2, "even": even}) for rank in range(2)]
    batches = [list(pipe) for pipe in ranks]
    assert sorted(flat(batches[0] + batches[1])) == sound
    sizes = [[len(batch.img) for batch in each] for each in batches]
    assert sizes == ([[3, 3, 3, 3]] * 2 if even else [[3, 2, 3, 3], [3, 3, 2]])
    assert ranks[0].state_dict() == ranks[1].state_dict()
    skipped = [each for pipe in ranks for each in pipe.stats()["skipped"]]
    assert sorted(each["index"] for each in skipped) == list(DAMAGED)
    assert all(f"{number:02}.png" in caplog.text for number in DAMAGED)


def test_a_cut_after_a_skip_resumes_at_the_right_sample(keys, sound):
    for cut in range(1, 5):
        before, after = Pipeline(**keys), Pipeline(**keys)
        seen = flat(islice(before, cut))
        after.load_state_dict(before.state_dict())
        assert seen + flat(after) == sound


def test_the_limit_stops_the_loop(keys, sound):
    assert flat(Pipeline(**keys, max_skipped=4)) == sound
    with pytest.raises(DecodeError, match=r"(?s)max_skipped \(3\).*08\.png"):
        list(Pipeline(**keys, max_skipped=3))
