import json
from pathlib import Path

import pytest
import yaml

from framepipe import ConfigError
from framepipe.config import presets
from framepipe.config.load import load_config
from tests.test_docs import PAGES, ROOT, blocks

Validator = pytest.importorskip("jsonschema").Draft202012Validator
SCHEMA = json.loads((ROOT / "docs/pipeline.schema.json").read_text("utf-8"))


def faults(text):
    return [error.message for error in Validator(SCHEMA).iter_errors(yaml.safe_load(text))]


def facts(schema, at=()):
    """Each key's texts, choices and bounds, without the wrapping that differs between pydantic's versions."""
    if isinstance(schema, list):
        for each in schema:
            yield from facts(each, at)
    elif not isinstance(schema, dict):
        yield at, schema
    else:
        for name, value in schema.items():
            if name in ("anyOf", "allOf"):
                yield from facts(value, at)
            elif name != "type" or not {"enum", "const"} & schema.keys():
                yield from facts(value, (*at, "enum" if name == "const" else name))


def test_presets_are_listed(framepipe):
    assert [line.split()[0] for line in framepipe("preset").out.splitlines()] == presets.names()
    assert framepipe("preset", "--json").json["tum"].startswith("TUM RGB-D")
    assert framepipe("preset", "tum", "--json").json["depth"]["units_per_meter"] == 5000


@pytest.mark.parametrize("name", presets.names())
def test_a_printed_preset_is_the_preset(framepipe, name):
    Path("copy.yaml").write_text(framepipe("preset", name).out, "utf-8")
    assert load_config("copy.yaml", {}) == load_config(None, {"preset": name}).model_copy(
        update={"preset": None}
    )


def test_the_committed_schema_is_current(framepipe):
    Validator.check_schema(SCHEMA)
    assert set(facts(framepipe("schema").json)) == set(facts(SCHEMA)), "run `make schema`"


def test_every_bound_is_in_words_that_editors_know():
    assert not {at for at, _ in facts(SCHEMA) if at[-1] in ("lt", "le", "gt", "ge")}
    assert faults("window: {length: 65536}") and not faults("window: {length: 65535}")


def test_the_schema_takes_every_example():
    texts = [presets.text(name) for name in presets.names()]
    texts += [path.read_text("utf-8") for path in ROOT.glob("pipelines/*.yaml")]
    texts += [text for page in PAGES for _, language, text in blocks(page) if language == "yaml"]
    assert {text: found for text in texts if (found := faults(text))} == {}


@pytest.mark.parametrize(
    ("line", "right"),
    [
        ("depth: [a.png, b.png]", True),
        ("root: 2011_09_26", True),
        ("extra: {flow: flow, gone: null}", True),
        ("depth: {path: d, invalid: 0, encoding: log, units_per_meter: null}", True),
        ("pair: time", True),
        ("window: 4", True),
        ("camera: {intrinsics: [1, 1, 0, 0], poses: p.txt}", True),
        ("memory_limit: 2GB", True),
        ("transforms: [resize: 240, normalize: imagenet]", True),
        ("process: stereo", True),
        ("process: [stereo: {strength: 0.1}, 'my.py:blur']", True),
        ("output: {img: a.mp4, depth: {path: b.mkv, units_per_meter: 1000}}", True),
        ("bacth_size: 2", False),
        ("batch_size: 0", False),
        ("preset: tun", False),
        ("depth: {path: d, scale: 1000}", False),
        ("depth: {path: d, units_per_meter: -1}", False),
        ("decoder: fast", False),
        ("pair: nearest", False),
        ("transforms: [blur: 3]", False),
        ("process: [3]", False),
        ("output: {img: {path: a.mp4, codec: vp9}}", False),
    ],
)
def test_the_schema_agrees_with_the_loader(tmp_path, line, right):
    text = f"img: rgb\n{line}\n"
    (tmp_path / "a.yaml").write_text(text)
    try:
        loads = bool(load_config(tmp_path / "a.yaml", {}))
    except ConfigError:
        loads = False
    assert (loads, not faults(text)) == (right, right)
