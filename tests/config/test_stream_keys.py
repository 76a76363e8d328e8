import pytest
import torch

from framepipe import ConfigError
from framepipe.config.load import load_config
from framepipe.config.schema import Config


def config(**keys):
    return load_config(None, {"img": "rgb", **keys})


def depth(**keys):
    return {"depth": {"path": "depth", **keys}}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"img": {"path": "rgb", "units_per_meter": 1000}}, "units_per_meter is 1000.*kind is image"),
        ({"img": {"path": "rgb", "dtype": "int32"}}, "image takes uint8"),
        ({"extra": {"motion": {"path": "f", "encoding": "packed_flow"}}}, "set kind: flow"),
        (depth(units_per_meter=0), "units_per_meter.*above 0"),
        (depth(units_per_meter=1000, dtype="uint16"), "gives fractions"),
        (depth(min=3, max=2), "no depth would be valid"),
        (depth(encoding="sun"), "'sun'.*rotated_bits"),
        (depth(encoding="disparity"), "focal_px is missing"),
        (depth(encoding={"name": "log", "mx": 3}), "(?s)mx.*max"),
        (depth(encoding={"name": "log", "min": 11}), "min < max"),
        (depth(encoding="log", units_per_meter=1000), "already gives metres"),
        (depth(encoding="packed_float32", channel="R"), "remove channel"),
        (depth(region=[0, 0, 0, 4]), "region"),
        ({"transforms": [{"resise": 3}]}, "(?s)resise.*resize"),
        ({"transforms": ["random_flip"]}, "with its value"),
        ({"transforms": [{"resize": 3, "flip": "vertical"}]}, "resize and flip"),
        ({"transforms": [{"resize": [0, 3]}]}, "above 0"),
        ({"transforms": [{"resize": 0.5}]}, "resize.*0.5"),
        ({"transforms": [{"resize": {"size": 3, "shorter": 3}}]}, "cannot go with it"),
        ({"transforms": [{"random_flip": 50}]}, "at most 1"),
        ({"transforms": [{"normalize": {"mean": 0, "std": 0}}]}, "std.*above 0"),
        ({"transforms": [{"normalize": "imagenet"}, {"color_jitter": {"hue": 0.1}}]}, "before normalize"),
    ],
)
def test_keys_that_make_no_sense_are_refused(keys, words):
    with pytest.raises(ConfigError, match=words):
        config(**keys)


def test_short_forms_mean_their_long_ones_and_survive_a_dump():
    short = config(
        **depth(encoding="log", invalid=5, dtype=torch.float16),
        transforms=[{"resize": 8}, {"pad": 9}, {"random_flip": 0.25}, print],
    )
    steps = [{"resize": {"shorter": 8}}, {"pad": {"size": [9, 9]}}, {"random_flip": {"p": 0.25}}, print]
    assert short == config(**depth(encoding={"name": "log"}, invalid=[5], dtype="float16"), transforms=steps)
    assert Config.model_validate(short.model_dump()).transforms == short.transforms
