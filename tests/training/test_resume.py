import json
import pickle
import shutil
from itertools import chain, islice

import pytest

from framepipe import ConfigError, Pipeline
from tests.training.samples import RANDOM, flat, samples


@pytest.fixture(params=["files", "windows", "video"])
def keys(request, shot, sample_media, device):
    source = {
        "files": shot,
        "windows": {**shot, "window": {"length": 3, "stride": 2, "pad": True}},
        "video": {"root": sample_media, "img": "rgb.mp4", "depth": "depth.mkv", "stop": 9},
    }[request.param]
    return {**source, "shuffle": True, "seed": 3, "batch_size": 5, "transforms": RANDOM, "device": device}


def test_every_cut_resumes_as_the_uninterrupted_run(keys):
    pipe = Pipeline(**keys)
    states, batches = [pipe.state_dict()], []
    for _ in range(2):
        for batch in pipe:
            batches.append(samples(batch))
            states.append(pipe.state_dict())
    steps = len(pipe)
    first, second = list(chain(*batches[:steps])), list(chain(*batches[steps:]))
    assert sorted(index for index, *_ in first) == list(range(pipe.sampler.samples))
    assert not set(first) & set(second), "each epoch has its own draws"
    for cut in range(steps + 2):
        resumed = Pipeline(**keys, threads=1 + cut % 3)
        resumed.load_state_dict(json.loads(json.dumps(states[cut])))
        loops = 2 if cut < steps else 1
        assert [samples(batch) for _ in range(loops) for batch in resumed] == batches[cut:]
        assert resumed.state_dict() == states[-1]


def test_another_world_size_gets_the_same_samples_with_the_same_draws(keys):
    def ranks(world_size, batch_size):
        shards = ({"rank": rank, "world_size": world_size} for rank in range(world_size))
        return [Pipeline(**{**keys, "batch_size": batch_size}, shard=shard) for shard in shards]

    before, after = ranks(2, 2), ranks(3, 4)
    seen = [sample for pipe in before for sample in flat(islice(pipe, 2))]
    assert before[0].state_dict() == before[1].state_dict()
    for pipe in after:
        pipe.load_state_dict(before[0].state_dict())
        seen += flat(pipe)
    assert sorted(seen) == sorted(flat(Pipeline(**keys)))


def test_iter_changes_nothing_and_a_first_batch_uses_the_epoch_up(shot):
    pipe, reference = (Pipeline(**shot, shuffle=True, batch_size=8, device="cpu") for _ in range(2))
    epochs = [flat(reference) for _ in range(4)]
    iter(pipe)
    pipe.fetch([0])
    assert samples(next(iter(pipe))) == epochs[0][:8]
    assert flat(pickle.loads(pickle.dumps(pipe))) == flat(pipe) == epochs[1]
    early = iter(pipe)
    pipe.sampler.set_epoch(3)
    assert flat(early) == epochs[3]


def test_moved_data_resumes_and_changed_data_is_refused(shot, tmp_path):
    saved = Pipeline(**shot).state_dict()
    assert len(json.dumps(saved)) < 1000
    moved = {**shot, "root": shutil.copytree(shot["root"], tmp_path / "moved")}
    Pipeline(**moved).load_state_dict(saved)
    for folder in ("rgb", "depth"):
        (moved["root"] / folder / "00.png").rename(moved["root"] / folder / "99.png")
    with pytest.raises(ConfigError, match="other data"):
        Pipeline(**moved).load_state_dict(saved)
    with pytest.raises(ConfigError, match="saved 23, now 22"):
        Pipeline(**shot, stop=-1).load_state_dict(saved)
