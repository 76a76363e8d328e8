"""The orders that the manual gives for video among ranks decode no more than one rank would."""

import av
import numpy as np
import pytest

from framepipe import Pipeline
from framepipe.decode.video.packets import Demuxed

FRAMES, KEYFRAMES_EVERY, RANKS = 1024, 32, 4


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    path = tmp_path_factory.mktemp("film") / "film.mp4"
    with av.open(str(path), "w") as container:
        options = {"x264-params": f"keyint={KEYFRAMES_EVERY}:scenecut=0"}
        stream = container.add_stream("libx264", 30, options, width=32, height=32)
        for number in range(FRAMES):
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(np.full((32, 32, 3), number % 256, np.uint8)))
            )
        container.mux(stream.encode())
    return {"img": path, "device": "cpu"}


@pytest.fixture
def packets(monkeypatch):
    """Counts those that are decoded for these loops, which must deliver each frame once."""
    numbers, read = [], Demuxed.read
    monkeypatch.setattr(Demuxed, "read", lambda self, number: numbers.append(number) or read(self, number))

    def count(loops):
        numbers.clear()
        assert sorted(index for loop in loops for batch in loop for index in batch.index.tolist()) == [
            *range(FRAMES)
        ]
        return len(numbers)

    return count


def on_ranks(**keys):
    return [
        Pipeline(**keys, shard={"rank": rank, "world_size": RANKS, "even": False}) for rank in range(RANKS)
    ]


def test_shuffled_ranks_share_the_work(film, packets):
    keys = {**film, "shuffle": True, "batch_size": 16}
    assert FRAMES <= packets(on_ranks(**keys)) < 1.5 * packets([Pipeline(**keys)])


def test_stretches_and_whole_batches_share_the_work(film, packets):
    pipe, samples = Pipeline(**film, batch_size=16), np.arange(FRAMES)
    assert packets(map(pipe.batches, np.split(samples, RANKS))) == FRAMES
    assert packets(on_ranks(**film, batch_sampler=samples.reshape(-1, KEYFRAMES_EVERY))) == FRAMES
