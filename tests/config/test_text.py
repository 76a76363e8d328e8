import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from framepipe import ConfigError
from framepipe.config.load import load_config
from framepipe.config.text import read_text

WORDS = [
    "rgb",
    "größe",
    "€",
    "café",
    "Übung",
    "d\u2019été",
    "°",
    "µm",
    "½",
    "深度",
    "カメラ",
    "глубина",
    "📷",
]
FORMS = [
    "img: {0}\n",
    "# {0}\nimg: {1}\n",
    "#### {0} ####\n# ------\nroot: D:\\{1}\nimg: '*.png'\n",
    "{0}/1.png,{1}/1.png\n{0}/2.png,{1}/2.png\n",
    "# {0}\n525 0 319.5\n0 525 239.5\n0 0 1\n",
    "525 525 319.5 239.5\n",
]


def read(folder, data):
    (path := folder.getbasetemp() / "text.txt").write_bytes(data)
    return read_text(str(path), 1 << 20)


@settings(max_examples=300)
@given(
    st.builds(str.format, st.sampled_from(FORMS), st.sampled_from(WORDS), st.sampled_from(WORDS)),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]),
)
@example("img: €\n", "utf-8-sig")
@example("img: €\n", "utf-16-le")
@example("img: €\n", "cp1252")
@example("img: ½\n", "utf-8")
@example("", "utf-8")
def test_short_texts_read_back_in_each_encoding(tmp_path_factory, text, encoding):
    assume(text.encode(encoding, "ignore").decode(encoding) == text)
    assert read(tmp_path_factory, text.encode(encoding)) == text


@settings(max_examples=200)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\x1a\xa0\ufeff`")))
def test_valid_utf8_is_always_utf8(tmp_path_factory, text):
    assert read(tmp_path_factory, text.encode()) == text


def test_a_comment_in_another_code_page_does_no_harm(tmp_path):
    (tmp_path / "p.yaml").write_bytes("# 深度、カメラ\nimg: rgb\n".encode("shift_jis"))
    assert load_config(tmp_path / "p.yaml", {}).img.path == "rgb"


@pytest.mark.parametrize("text", ["D:\\takes\\new\n", "img: rgb\nbatch_size: D:\\takes\\new\n"])
def test_messages_show_single_backslashes(tmp_path, text):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(ConfigError) as refusal:
        load_config(tmp_path / "p.yaml", {})
    assert "'D:\\takes\\new'" in str(refusal.value)


def test_a_frame_rate_may_be_a_ratio(tmp_path):
    (tmp_path / "p.yaml").write_text("img: rgb\noutput: {img: {path: a.mp4, fps: 30000/1001}}\n")
    assert load_config(tmp_path / "p.yaml", {}).output["img"].fps == 30000 / 1001
    for wrong in ("30/0", "0/1", "30000/1"):
        with pytest.raises(ConfigError, match=r"output\.img\.fps"):
            load_config(tmp_path / "p.yaml", {"output": {"img": {"fps": wrong}}})
