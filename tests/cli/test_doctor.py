import sys
from pathlib import Path

import pytest
import torch

from framepipe import DeviceError, extras
from framepipe.decode.choose import DECODERS, decoder_class
from framepipe.survey.machine import PACKAGES
from tests.test_docs import ROOT


def test_every_decoder_is_tried(framepipe):
    result = framepipe("doctor", "--json")
    decoders = result.json["decoders"]
    assert (result.status, list(decoders)) == (0, list(DECODERS))
    assert all(decoders[name]["works"] for name in ("opencv", "pyav", "array"))
    assert all(trial["works"] or trial["why_not"] for trial in decoders.values())
    assert bool(result.json["gpus"]) == torch.cuda.is_available() != bool(result.json["why_no_gpu"])


@pytest.mark.gpu
def test_every_decoder_works_on_a_gpu(framepipe):
    decoders = framepipe("doctor", "--json").json["decoders"]
    expected = set(DECODERS) - (set() if sys.platform == "linux" else {"dali"})
    expected -= set() if extras.is_installed("ros") else {"ros"}
    assert {name for name, trial in decoders.items() if trial["works"]} == expected, decoders


def test_wrong_pixels_are_noticed(framepipe, monkeypatch):
    kind = decoder_class("array")
    decode = kind.decode

    def swap_channels(self, request):
        (frame,) = decoded = decode(self, request)
        frame.block.pixels = frame.block.pixels.flip(1)
        return decoded

    monkeypatch.setattr(kind, "decode", swap_channels)
    result = framepipe("doctor")
    assert result.status == 1
    assert "It decoded a .npy file 110 levels wrong." in result.out
    assert "pyav        works" in result.out


def test_a_missing_decoder_comes_with_its_command(framepipe, monkeypatch):
    def refuse(self, device, threads):
        raise DeviceError("It cannot be imported.", 'pip install "something>=2"')

    monkeypatch.setattr(decoder_class("pyav"), "__init__", refuse)
    trial = framepipe("doctor", "--json").json["decoders"]["pyav"]
    assert (trial["why_not"], trial["install"]) == ("It cannot be imported.", 'pip install "something>=2"')


def test_a_decoder_that_cannot_be_imported_is_reported(framepipe, monkeypatch):
    monkeypatch.setitem(sys.modules, "deflate", None)
    monkeypatch.setitem(DECODERS, "array", "needs_deflate:Arrays")
    Path("needs_deflate.py").write_text("import deflate")
    monkeypatch.syspath_prepend(Path.cwd())
    result = framepipe("doctor", "--json")
    assert (result.status, result.json["decoders"]["array"]["install"]) == (1, "pip install deflate")


@pytest.mark.parametrize("cuda", [12, 13])
def test_the_commands_are_those_of_the_extras(cuda):
    project = (ROOT / "pyproject.toml").read_text("utf-8")
    assert all(f'"{requirement.format(cuda)};' in project for _, requirement, _ in PACKAGES.values())
