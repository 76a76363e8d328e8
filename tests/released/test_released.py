"""Orders, random draws, batches and saved states are those of release d680398."""

import json
from importlib import import_module

import pytest

import framepipe
from tests.released import scenarios
from tests.released.scenarios import PICKLED, SCENARIOS, open_scenario, play, summary

RELEASED = json.loads(scenarios.RECORD.read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return scenarios.build(tmp_path_factory.mktemp("released"))


def as_released(part):
    """Means of images that may differ by a level are held to a level."""
    if isinstance(part, dict) and "means" in part:
        return {**part, "means": pytest.approx(part["means"], abs=1)}
    return part


@pytest.mark.parametrize("name", SCENARIOS)
def test_two_epochs_give_what_the_release_gave(name, folder, device):
    assert play(name, folder, device) == {key: as_released(part) for key, part in RELEASED[name].items()}


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_state_that_the_release_saved_resumes(name, folder, device):
    with open_scenario(name, folder, device) as pipe:
        pipe.load_state_dict(RELEASED[name]["state"])
        assert summary(pipe, name, folder) == as_released(RELEASED[name]["rest"])
        assert pipe.state_dict() == RELEASED[name]["last state"]


def test_a_pipeline_that_the_release_pickled_goes_on(folder):
    with scenarios.unpickled(RELEASED["pickle"], folder) as pipe:
        assert summary(pipe, PICKLED, folder) == RELEASED[PICKLED]["rest"]


def test_resident_shuffles_as_the_release_did(device):
    assert scenarios.resident_orders(device) == RELEASED["resident"]


@pytest.mark.parametrize(
    ("module", "function", "others"),
    [
        ("pipeline", "Pipeline", ["NoSuchSampleError", "WrongCallError"]),
        ("prefetch", "prefetch", ["Prefetch"]),
        ("resident", "resident", ["Resident"]),
    ],
)
def test_the_releases_import_paths_work(module, function, others):
    path, imported = f"framepipe.pipeline.{module}", {}
    exec(f"from {path} import {', '.join([function, *others])}", imported)
    assert imported[function] is getattr(framepipe, function)
    assert getattr(framepipe.pipeline, module) is import_module(path)
