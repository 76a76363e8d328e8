"""Normalized values are no colours, even where they lie within 0..1."""

import warnings

import numpy as np
import pytest
import torch

from framepipe import ConfigError, Pipeline
from framepipe.process import Points, Stereo, stereo
from framepipe.run import run
from framepipe.write import Writer, write_image
from tests.run.project import frames, stack, values

HALF = {"normalize": {"mean": 0.5, "std": 0.5}}


@pytest.fixture
def pipe(tmp_path, monkeypatch, device):
    monkeypatch.chdir(tmp_path)
    frames(tmp_path / "rgb", [140, 150]), stack(tmp_path / "d.npy", [1, 2])
    keys = {"img": "rgb", "depth": {"path": "d.npy", "units_per_meter": 1}, "device": str(device)}
    return lambda *steps, **more: Pipeline(
        **keys, camera={"intrinsics": [9, 9, 8, 8]}, transforms=steps, **more
    )


@pytest.mark.parametrize(
    "steps",
    [[{"normalize": "imagenet"}], [HALF, {"resize": 8}], [HALF, lambda batch: {"x": 1}, {"center_crop": 8}]],
)
def test_pictures_and_stereo_are_refused(steps, pipe, tmp_path):
    outputs = [{"img": "out/{name}.png"}, {"img": "out/{name}.jpg"}, {"img": "out/a.mp4"}]
    for keys in [
        {"process": ["stereo"], "output": {"stereo": "out/b.mp4"}},
        *({"output": o} for o in outputs),
    ]:
        with pytest.raises(ConfigError, match=r"normalize has changed them.\n.*Take normalize out"):
            run(pipe(*steps, **keys))
    batch = pipe(*steps).fetch([0, 1])
    for use in (Stereo(), lambda batch: write_image("out/c.png", batch.img[1])):
        with pytest.raises(ConfigError, match="normalize"):
            use(batch)
    with pytest.raises(ConfigError, match="normalize"), Writer({"x": "out/{name}.png"}) as writer:
        writer.write(batch, x=batch.img)
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".framepipe"]


def test_what_may_still_be_wanted_is_warned_of(pipe):
    with pytest.warns(UserWarning, match="points takes colours .* normalize"):
        Points()(pipe(HALF).fetch([0]))
    with pytest.warns(UserWarning, match="normalize"), torch.inference_mode():
        write_image("a.png", pipe(HALF).fetch([0]).img[0])
    for value in (-1.0, 200.0):
        with pytest.warns(UserWarning, match="stereo takes colours from 0 to 1"):
            stereo(torch.full((3, 4, 4), value), torch.zeros(1, 4, 4))


def undo_in_place(batch):
    batch.img.mul_(0.5).add_(0.5)


@pytest.mark.parametrize("undo", [undo_in_place, lambda batch: {"img": batch.img * 0.5 + 0.5}])
def test_colours_that_were_restored_or_never_changed_are_written(undo, pipe, tmp_path):
    output, plain = {"img": "out/{name}.png"}, {"normalize": {"mean": 0, "std": 1}}
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        for steps, process in (([HALF], [undo, "stereo"]), ([HALF, undo], []), ([plain], ["stereo"])):
            run(pipe(*steps, process=process, output=output), overwrite=True)
            assert values(tmp_path / "out") == [140, 150]
        run(pipe(HALF, output={"img": "a.npy"}))
    assert np.load("a.npy").max() == pytest.approx(150 / 127.5 - 1, abs=1e-6)
