import os
import shutil
import subprocess
import sys

import pytest

from framepipe import __version__
from framepipe.cli.options import config_from

COMMANDS = ["init", "check", "preview", "run", "doctor", "preset", "schema"]


def test_help_and_reference_commands_import_no_torch():
    script = f"""
import sys
from framepipe.cli import main
calls = [["--help"], ["--version"], ["preset"], ["schema"], *([each, "--help"] for each in {COMMANDS})]
assert [main(call) for call in calls] == [0] * len(calls)
assert main(["check", "--img", "a", "--set", "bacth_size=2"]) == 2
assert not {{"torch", "av", "cv2"}} & sys.modules.keys()
"""
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert all(f"  {command} " in printed for command in COMMANDS)
    assert f"framepipe {__version__}" in printed


def test_a_name_outside_the_code_page_is_escaped(tmp_path):
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    call = [sys.executable, "-m", "framepipe", "check", "--img", tmp_path / "深度"]
    done = subprocess.run(call, capture_output=True, env=environment)
    assert done.returncode == 2
    assert rb"\u6df1\u5ea6' does not exist" in done.stdout


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["check"], "No pipeline was given"),
        (["check", "--bogus"], "--bogus"),
        (["run", "absent.yaml"], "absent.yaml"),
        (["run", "--img", "a", "--set", "batch_size"], "key=value"),
        (["run", "--img", "a", "--set", "bacth_size=2"], "Did you mean batch_size?"),
        (["preview", "--img", "a"], "--output"),
        (["preset", "tun"], "Did you mean tum?"),
    ],
)
def test_a_wrong_call_exits_with_2(framepipe, words, told):
    result = framepipe(*words)
    assert (result.status, result.out) == (2, "")
    assert told in result.err
    assert "Traceback" not in result.err


def test_a_fault_in_the_data_exits_with_1_and_debug_adds_the_traceback(framepipe, shot):
    (shot / "depth/000007.png").unlink()
    call = ["run", "--root", shot, "--img", "rgb", "--depth", "depth"]
    plain = framepipe(*call)
    assert plain.status == 1
    assert plain.err.startswith("PairingError: 1 of 24 images")
    for debugged in (framepipe("--debug", *call), framepipe(*call, "--debug")):
        assert debugged.status == 1
        assert debugged.err.startswith("Traceback")


@pytest.mark.parametrize(
    ("raised", "status", "told"),
    [
        (ZeroDivisionError("oops"), 1, "ZeroDivisionError: oops\n  Add --debug"),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_the_unforeseen_gets_no_traceback(framepipe, monkeypatch, raised, status, told):
    def fail():
        raise raised

    monkeypatch.setattr("framepipe.config.presets.names", fail)
    result = framepipe("preset")
    assert result.status == status
    assert told in result.err
    assert "Traceback" not in result.err


def test_json_is_alone_on_stdout(framepipe, sample_media, tmp_path):
    (tmp_path / "noisy.py").write_text("def talk(batch):\n    print('chatter')\n    return {}\n")
    result = framepipe("run", "--img", sample_media / "rgb", "--set", "process=noisy.py:talk", "--json")
    assert result.json["samples"] == 24
    assert "chatter" in result.err


def test_warnings_go_to_stderr_and_exit_with_0(framepipe, sample_media, tmp_path):
    for stream, times in {"rgb": (1.0, 2.0, 3.0), "depth": (1.001, 2.001)}.items():
        (tmp_path / stream).mkdir()
        for time in times:
            shutil.copy(sample_media / stream / "000000.png", tmp_path / stream / f"130503122{time:.6f}.png")
    result = framepipe("run", "--img", "rgb", "--depth", "depth", "--json")
    assert (result.status, result.json["samples"]) == (0, 2)
    assert result.err.startswith("Warning: ")


def test_flags_override_the_file_and_set_comes_last(tmp_path):
    file = tmp_path / "a.yaml"
    file.write_text("img: a\ndepth: {path: b, units_per_meter: 5}\nbatch_size: 3\n")
    config = config_from(str(file), "0010", "2011_09_26", None, None, ["depth.invalid=[0, 9]", "seed=4"])
    assert (config.img.path, config.batch_size, config.seed) == ("0010", 3, 4)
    assert (config.depth.path, config.depth.units_per_meter, config.depth.invalid) == (
        "2011_09_26",
        5,
        (0, 9),
    )
    config = config_from(str(file), "flag", "flag", None, None, ["img=*.png", "depth=null"])
    assert (config.img.path, config.depth) == ("*.png", None)
