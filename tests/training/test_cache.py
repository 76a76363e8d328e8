import gc

import pytest
import torch

from framepipe import Pipeline
from tests.training.samples import RANDOM, flat

PAIR_BYTES = 24 * 32 * (3 + 2)


def decoded(pipe):
    return sum(
        count
        for stream in pipe.stats()["frames"].values()
        for name, count in stream.items()
        if name != "cache"
    )


@pytest.mark.parametrize("cache", ["host", "device"])
@pytest.mark.parametrize(("limit", "streamed"), [(23 * PAIR_BYTES, [0]), (10 * PAIR_BYTES, range(20, 32))])
def test_a_cache_saves_decoding_and_changes_no_batch(shot, cache, limit, streamed, device):
    keys = {**shot, "batch_size": 4, "shuffle": True, "transforms": RANDOM, "device": device}
    plain, cached = Pipeline(**keys), Pipeline(**keys, cache=cache, cache_limit=limit)
    for _ in range(3):
        before = decoded(cached)
        assert flat(cached) == flat(plain)
    assert decoded(cached) - before in streamed


@pytest.mark.parametrize("cache", ["host", "device"])
def test_changing_a_batch_leaves_the_cache_alone(shot, cache, device):
    pipe = Pipeline(**shot, batch_size=23, cache=cache, device=device)
    expected = flat(Pipeline(**shot, device=device))
    for _ in range(3):
        (batch,) = pipe
        assert flat([batch]) == expected
        batch.img.zero_()
        batch.depth.zero_()


@pytest.mark.parametrize("cache", ["none", "device"])
def test_epochs_leave_nothing_behind(shot, cache, device):
    pipe = Pipeline(**shot, batch_size=12, shuffle=True, cache=cache, device=device)

    def held_after(epochs):
        for _ in range(epochs):
            list(pipe)
        gc.collect()
        return len(gc.get_objects()), torch.cuda.memory_allocated() if device.type == "cuda" else 0

    (objects, memory), (objects_later, memory_later) = held_after(10), held_after(50)
    assert objects_later - objects < 50
    assert memory_later <= memory
