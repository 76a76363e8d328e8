import sys

import pytest
import torch

from framepipe import ConfigError, Error, Pipeline
from framepipe.config import output
from framepipe.process.chain import BUILT_IN, Chain
from tests.run.scene import SAMPLE_MEDIA, scene

CODE = """
from __future__ import annotations
import dataclasses, pathlib

pathlib.Path(__file__).with_name("imported").touch()

def scale(batch, by=1):
    return {"scaled": batch.depth * by}

@dataclasses.dataclass
class Counter:
    device: object
    first: int = 0

    def __call__(self, batch):
        self.first += 1
        return {"count": self.first, "where": self.device}
"""


def apply(*process, **keys):
    pipe = scene(process=process, **keys)
    return Chain(pipe.config, pipe.device)(pipe.fetch([0, 1]))


def test_a_file_beside_the_yaml_is_imported_only_to_run(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my steps.py").write_text(CODE)
    (tmp_path / "p.yaml").write_text(
        "img: rgb\ndepth: depth\nprocess:\n- my steps.py:scale: {by: 2}\n- my steps.py:Counter: {first: 5}\n"
    )
    pipe = Pipeline.from_yaml(tmp_path / "p.yaml", root=SAMPLE_MEDIA, device="cpu")
    batch = pipe.fetch([0])
    assert not (tmp_path / "imported").exists()
    chain = Chain(pipe.config, pipe.device)
    chain(chain(batch))
    assert torch.equal(batch.scaled, batch.depth * 2)
    assert (batch["count"], batch.where) == (7, torch.device("cpu"))


def test_a_module(tmp_path, monkeypatch):
    (tmp_path / "some_steps.py").write_text(CODE)
    monkeypatch.syspath_prepend(tmp_path)
    batch = apply("some_steps:scale")
    assert torch.equal(batch.scaled, batch.depth)
    with pytest.raises(ConfigError, match=r"has no 'scael'.*\n.*scale, Counter"):
        apply("some_steps:scael")
    with pytest.raises(ConfigError, match="unexpected keyword argument 'bye'"):
        apply({"some_steps:scale": {"bye": 2}})


def test_replaced_depth_keeps_only_the_holes_that_are_still_empty():
    holes = ~scene().fetch([0, 1]).valid
    assert torch.equal(apply(lambda batch: {"depth": batch.depth * 2}).valid, ~holes)
    assert apply(lambda batch: {"depth": batch.depth + 1}).valid.all()
    smaller = apply(lambda batch: {"depth": batch.depth[..., ::2, ::2]}, "colorize")
    assert smaller.colorize.shape == (2, 3, 120, 160)


def test_replaced_poses_keep_their_flags():
    assert apply(lambda batch: {"pose": batch.pose * 1}).pose_valid.tolist() == [True, True]


def test_depth_without_a_unit_is_relative_with_a_warning():
    unitless = {"depth": "depth"}
    with pytest.warns(UserWarning, match="larger is nearer"):
        guessed = apply("stereo", **unitless).stereo
    assert torch.equal(guessed, apply({"stereo": {"relative": True}}, **unitless).stereo)
    assert not torch.equal(guessed, apply({"stereo": {"relative": False}}, **unitless).stereo)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("stero", "is no processor"),
        ({"stereo": {"strenght": 1}}, "Did you mean strength"),
        ({"stereo": {"layout": "sbs"}}, "side_by_side"),
        ({"stereo": {"near": float("nan")}}, "finite"),
        ({"my.py": "blur"}, "with no space"),
        ({"stereo": None, "layout": "anaglyph"}, "indented under it"),
        ("absent.py:f", "does not exist"),
        ("absent.module:f", "cannot be found"),
        ("math:pi", "cannot be called"),
        (lambda batch: batch.img, "returned a Tensor"),
        (lambda batch: {"index": 0}, "says what a sample is"),
    ],
)
def test_wrong_processors(step, message):
    with pytest.raises(ConfigError, match=message):
        apply(step)


def test_a_failure_names_the_processor_and_the_file():
    def broken(batch):
        return 1 / 0

    with pytest.raises(Error, match=r"broken failed .*000000\.png.*\n.*ZeroDivisionError"):
        apply(broken)


def test_the_schema_knows_every_built_in_processor():
    assert set(output.BUILT_IN) == set(BUILT_IN)


@pytest.mark.gpu
def test_built_in_processors_and_writers_never_wait_for_the_gpu():
    from framepipe.write.choose import format_for

    files = {"stereo": "a.mp4", "depth": "a.mkv", "colorize": "{name}.png", "normals": "{name}.exr"}
    # A model's code is transformers', and merging reads each window's fit.
    steps = [name for name in BUILT_IN if name not in ("estimate_depth", "merge_windows")]
    pipe = scene(device="cuda", process=steps, output={**files, "points": "a.ply"})
    chain, batch = Chain(pipe.config, pipe.device), pipe.fetch([0, 1])
    chain(batch)  # the first call measures the range
    torch.cuda.set_sync_debug_mode("error")
    try:
        packed = [format_for(*entry).pack(chain(batch)) for entry in pipe.config.output.items()]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(each.tensors[0].is_cuda for each in packed)


def test_a_processor_cannot_end_the_run_as_a_success(tmp_path, monkeypatch):
    with pytest.raises(Error, match="SystemExit"):
        apply(lambda batch: sys.exit(0))
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "script.py").write_text("raise SystemExit(0)")
    with pytest.raises(ConfigError, match="__main__"):
        apply(f"{tmp_path / 'script.py'}:main")
