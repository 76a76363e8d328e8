import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from framepipe import ConfigError
from framepipe.config.load import load_config, parse_settings
from framepipe.config.vocabulary import known_keys
from framepipe.config.yaml_keys import parse_yaml

CLEAN = "# Übung\nimg: größe\ndepth:\n  path: depth\n  units_per_meter: 5000\n"


def load(folder, text, encoding="utf-8", **keys):
    (folder / "p.yaml").write_bytes(text.encode(encoding))
    return load_config(folder / "p.yaml", keys)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_however_it_was_saved(tmp_path, encoding, newline):
    assert load(tmp_path, CLEAN.replace("\n", newline), encoding) == load(tmp_path, CLEAN)


def test_as_copied_from_a_web_page(tmp_path):
    copied = "```yaml\n" + CLEAN.replace(" ", "\xa0") + "```\n"
    assert load(tmp_path, copied) == load(tmp_path, CLEAN)


@pytest.mark.parametrize(
    "path", ["2011_09_26", "0010", "1.50", "2024-01-31", "12:30", "no", "1e3", "D:\\new\\take"]
)
def test_paths_are_text(tmp_path, path):
    config = load(
        tmp_path, f"img: {path}\ndepth:\n  path:\n  - {path}\nextra:\n  m: {path}\ncamera:\n  poses: {path}"
    )
    assert (config.img.path, config.depth.path, config.extra["m"].path) == (path, (path,), path)
    assert config.camera.poses.path == path


def test_other_values_are_numbers(tmp_path):
    config = load(
        tmp_path, "root: 0010\nimg: a\ndepth: {path: d, invalid: [1e10, .inf]}\nstart: 010\nstop: 1_000"
    )
    assert (config.root, config.start, config.stop) == (str(tmp_path / "0010"), 10, 1000)
    assert config.depth.invalid == (1e10, float("inf"))


def test_anchors_and_merge_keys(tmp_path):
    config = load(tmp_path, "img: &clip {path: 007, range: full}\ndepth: {<<: *clip, region: right}")
    assert (config.depth.path, config.depth.range, config.depth.region) == ("007", "full", "right")


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("img: a\n\ndepth:\n  path: d\n  unit_per_meter: 5", 5, "Did you mean depth.units_per_meter?"),
        ("img: a\ntransforms:\n- flip: vertical\n- random_flip: 2", 4, "random_flip: 2 should be at most 1"),
        ("img: a\nseed: 1\nimg: b", 3, "img is already set on line 1"),
        ("img: a\npreset: tun", 2, "Did you mean tum?"),
        ("depth: d\nimg: *.png", 2, "single quotes"),
        ("img: %06d.png", 1, "single quotes"),
        ("img: a\noutput: {depth: out/{name}.npy}", 2, "single quotes"),
        ("img: a\noutput:\n  depth: {name}.npy", 3, "single quotes"),
        ('img: a\nroot: "C:\\Users\\me"', 2, "backslash"),
        ('img: a\nroot: "C:\\new\\take"', 2, "backslash"),
        ("img: a\ndepth:\n\tpath: d", 3, "not tabs"),
        ("img: a\ndepth: {path: d\nseed: 1\n", 2, "brackets"),
        ("img: a\ndepth: {path:d}", 2, "space after the colon"),
        ("img:a", 1, "space after its colon"),
        ("- img: a", 1, "in place of keys"),
        ("img: a\n---\nimg: b", 2, "second document"),
        ("img: a\ndepth.path: d", 2, "depth: {path: ...}"),
        ("img: !!python/name:os.getcwd", 1, "not supported"),
        ("img: a\nseed: \x07", 2, "control character"),
        ("img: \u201crgb\u201d", 1, "curly quotes"),
    ],
)
def test_a_fault_names_its_line(tmp_path, text, line, words):
    with pytest.raises(ConfigError) as refusal:
        load(tmp_path, text)
    assert f"p.yaml, line {line}: " in str(refusal.value)
    assert words in str(refusal.value)


def test_every_fault_is_told_and_keywords_blame_no_line(tmp_path):
    with pytest.raises(ConfigError) as refusal:
        load(tmp_path, "img: a\nbatch_size: 4\nstep: 0", batch_size=-1)
    faults = str(refusal.value).split("\n  ")
    assert faults == [
        f"{tmp_path / 'p.yaml'}, line 3: step: 0 should be at least 1",
        "batch_size: -1 should be at least 1",
    ]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    "text",
    [BOMB, "img: &a [*a]", "img: &a {<<: *a}", "img: " + "[" * 10**5, "- " * 10**5, "#" * 17_000_000],
    ids=["doubling", "circle", "merge", "brackets", "dashes", "size"],
)
def test_yaml_without_bound_is_refused(tmp_path, text):
    with pytest.raises(ConfigError, match=r"without bound|nests over|bytes"):
        load(tmp_path, text)


def test_a_file_that_is_not_there_or_not_text(tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0")
    for name, message in (
        ("no.yaml", "does not exist"),
        ("", "it is a folder"),
        ("a.png", "this is not text"),
    ):
        with pytest.raises(ConfigError, match=message):
            load_config(tmp_path / name, {})


words = st.sampled_from(sorted({path[-1] for path in known_keys()}))
scalars = st.none() | st.booleans() | st.integers(-9, 10**20) | st.floats(allow_nan=False) | words
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(words, inner, max_size=3),
    max_leaves=8,
)


@given(values, st.booleans())
def test_what_pyyaml_writes_reads_back(value, flow):
    assert parse_yaml(yaml.safe_dump(value, default_flow_style=flow), "t", ("other",))[0] == value


@given(st.dictionaries(st.sampled_from([path[0] for path in known_keys()]), values, max_size=2))
def test_any_keys_load_or_are_refused_by_line(tmp_path_factory, keys):
    try:
        assert load(tmp_path_factory.getbasetemp(), yaml.safe_dump({"img": "a", **keys})).img.kind == "image"
    except ConfigError as error:
        assert "p.yaml, line" in str(error) or "img is not set" in str(error)


@given(
    st.lists(st.sampled_from(["img", ": ", "a", "<<", "&x ", "*x", "1", *"\n \t-[]{},'\"\\#!?|%"])).map(
        "".join
    )
)
def test_any_text_loads_or_is_refused_by_line(tmp_path_factory, text):
    try:
        assert load(tmp_path_factory.getbasetemp(), text).img.path
    except ConfigError as error:
        assert "p.yaml, line" in str(error) or "img is not set" in str(error)


@pytest.mark.parametrize("path", ["2011_09_26", "0010", "1.50", "no"])
def test_a_sets_paths_and_name_are_text(tmp_path, path):
    (own,) = load(tmp_path, f"mix: [{{name: {path}, root: {path}, img: {path}, camera: {path}}}]").mix
    assert (own.name, own.root, own.img.path, own.camera.path) == (path, str(tmp_path / path), path, path)
    changed = load_config(tmp_path / "p.yaml", parse_settings([f"mix.0.depth={path}"]))
    assert changed.mix[0].depth.path == path
    with pytest.raises(ConfigError, match="backslash is an escape"):
        load(tmp_path, 'mix: [{root: "D:\\new", img: rgb}]')


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        ("depth: {path: d, max: off}", "max is false"),
        ("depth: {path: d, invalid: no}", "invalid is false"),
        ("depth: {path: d, units_per_meter: yes}", "units_per_meter is true"),
        ("depth: {path: d, channel: false}", "channel is false"),
        ("transforms: [random_flip: true]", "p is true"),
        ("transforms: [color_jitter: {brightness: true}]", "brightness is true"),
        ("stop_s: true", "stop_s is true"),
    ],
)
def test_true_or_false_for_a_number_is_warned_of(tmp_path, caplog, keys, told):
    load(tmp_path, f"img: rgb\n{keys}")
    (warning,) = caplog.messages
    assert warning.startswith(f"{told}, but takes a number, so it is read as {int('true' in told)}.")


def test_false_is_no_chance(tmp_path):
    assert load(tmp_path, "img: rgb\ntransforms: [random_flip: false]").transforms[0].random_flip.p == 0
