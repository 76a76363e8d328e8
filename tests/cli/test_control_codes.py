import sys

import pytest

from framepipe import DecodeError, Pipeline
from tests.run.project import picture

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no such names")
NAME, SHOWN = "a\x1b[31m\r\x07\x9b\u202eé", r"a\x1b[31m\r\x07\x9b\u202eé"


@pytest.fixture(autouse=True)
def files(tmp_path):
    picture(tmp_path / "rgb/0.png", 0)
    (tmp_path / f"rgb/{NAME}.png").write_bytes(b"x")


@pytest.mark.parametrize(
    "words",
    [
        ["check"],
        ["check", "--depth", NAME],
        ["run"],
        ["run", "--debug"],
        ["run", "--set", "on_error=skip"],
        ["preview", "--set", "stop=1", "-o", f"{NAME}.png"],
    ],
)
def test_a_name_s_control_codes_are_shown_and_not_obeyed(words, framepipe):
    _, out, err = framepipe(*words, "--img", "rgb")
    assert SHOWN in out + err and (out + err).replace("\n", "").isprintable()


def test_so_too_in_a_program_s_errors_and_log_while_data_keeps_the_name(framepipe, caplog):
    with pytest.raises(DecodeError) as raised:
        list(Pipeline(img="rgb"))
    list(Pipeline(img="rgb", on_error="skip"))
    assert SHOWN in str(raised.value) and SHOWN in caplog.text
    assert framepipe("check", "--img", "rgb", "--json").json["faults"][0]["file"].endswith(f"{NAME}.png")
