import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framepipe import ConfigError, Error, PairingError
from tests.catalog.folders import catalog_of, files, paired, pairs, touch

EXPECTED = [("2.png", "7.png"), ("1.png", "8.png")]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("lists")
    for folder in ("rgb", "my rgb, 1", "a", "b", "mask"):
        touch(root / folder, "{}.png", [1, 2, 3])
    for folder in ("depth", "my depth, 1"):
        touch(root / folder, "{}.png", [7, 8])
    return root


def listed(root, text, encoding="utf-8", pair=None, **keys):
    (root / "list.txt").write_bytes(text.encode(encoding))
    return paired(root, pair={"list": "list.txt", **(pair or {})}, **keys)


@pytest.mark.parametrize(
    "text",
    [
        "rgb/2.png depth/7.png\nrgb/1.png depth/8.png",
        "depth/7.png rgb/2.png\ndepth/8.png rgb/1.png\n",
        "# made from rgb/9.png\n\nrgb/2.png\tdepth/7.png  # first\n  rgb/1.png\tdepth/8.png\n",
        "Split A\r\nid,first,second\r\n0,rgb/2.png,depth/7.png\r\n1,rgb/1.png,depth/8.png\r\n,,\r\n",
        'sep=;\n"rgb\\2.png";"depth\\7.png"\n"rgb\\1.png";"depth\\8.png"\n',
        "7.png, 2.png\n8.png, 1.png\n",
        "/rgb/2.png /depth/7.png 518.85\n./rgb/1.png ./depth/8.png 518.85\n",
        "{0}/rgb/2.png,{0}/depth/7.png\n{0}/rgb/1.png,{0}/depth/8.png\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_as_people_save_it(root, text, encoding):
    catalog = listed(root, text.format(root), encoding)
    assert pairs(catalog) == EXPECTED
    assert np.isnan(catalog.timestamps).all()


@given(
    st.sampled_from([" ", "\t", ",", ", ", ";"]),
    st.booleans(),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_any_layout_gives_the_same_pairs_and_times(root, separator, swapped, header, awkward, newline):
    quote, img, depth = ('"', "my rgb, 1", "my depth, 1") if awkward else ("", "rgb", "depth")
    rows = [
        ["1.5", f"{img}/2.png", "1.51", f"{depth}/7.png"],
        ["2.5", f"{img}/1.png", "2.49", f"{depth}/8.png"],
    ]
    rows = [["time", "colour", "time", "depth"]] * header + rows
    lines = [
        separator.join(quote + each + quote for each in (row[2:] + row[:2] if swapped else row))
        for row in rows
    ]
    catalog = listed(root, newline.join(lines), img=img, depth=depth)
    assert pairs(catalog) == EXPECTED
    assert catalog.timestamps.tolist() == [1.5, 2.5]


@given(st.lists(st.sampled_from(["rgb/1.png", "depth/7.png", "x.png", "1.5", *" \n\t,;\"#'\\"])).map("".join))
def test_any_text_gives_real_files_or_a_plain_error(root, text):
    try:
        catalog = listed(root, text)
    except Error as error:
        assert "list.txt" in str(error)
    else:
        assert set(pairs(catalog)) == {("1.png", "7.png")}


def test_paths_with_spaces_need_no_quotes(root):
    text = "1.5 my rgb, 1/2.png 1.5 my depth, 1/7.png\n2.5 my rgb, 1/1.png 2.5 my depth, 1/8.png\n"
    catalog = listed(root, text, img="my rgb, 1", depth="my depth, 1")
    assert (pairs(catalog), catalog.timestamps.tolist()) == (EXPECTED, [1.5, 2.5])


def test_a_list_needs_no_stream_paths(root):
    (root / "list.txt").write_text("depth/7.png rgb/2.png\ndepth/8.png rgb/1.png\n")
    assert pairs(catalog_of(root, pair={"list": "list.txt"})) == EXPECTED


def test_columns_that_nothing_tells_apart_are_refused(root):
    text = "1.png 2.png\n2.png 3.png\n"
    with pytest.raises(PairingError, match=r"pair\.columns: \[img, depth\]"):
        listed(root, text, img="a", depth="b")
    expected = [("2.png", "1.png"), ("3.png", "2.png")]
    assert pairs(listed(root, text, img="a", depth="b", pair={"columns": ["depth", "img"]})) == expected
    assert pairs(listed(root, "depth image\n" + text, img="a", depth="b")) == expected


def test_streams_that_the_list_leaves_out_pair_as_usual(root):
    catalog = listed(root, "rgb/2.png depth/7.png\nrgb/1.png depth/8.png", extra={"mask": "mask"})
    assert files(catalog, "mask") == ["2.png", "1.png"]
    assert pairs(listed(root, "a/3.png\na/1.png", img="a", depth="b")) == [
        ("3.png", "3.png"),
        ("1.png", "1.png"),
    ]


def test_a_stream_may_be_a_list_of_its_own(root):
    (root / "rgb.txt").write_text("# time file\n1.0 my rgb, 1/2.png\n2.0 my rgb, 1/1.png\n")
    (root / "depth.txt").write_text("2.01 depth/8.png\n0.99 depth/7.png\n")
    assert pairs(catalog_of(root, img="rgb.txt", depth="depth.txt")) == EXPECTED


def test_a_missing_file_names_its_line(root):
    text = "# pairs\nrgb/2.png depth/7.png\nrgb/3.png depth/9.png\nrgb/1.png depth/8.png\n"
    with pytest.raises(PairingError, match=r"line 3: there is no file 'depth/9\.png'"):
        listed(root, text)
    assert pairs(listed(root, text, pair={"unmatched": "drop"})) == EXPECTED


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("rgb/2.png depth/7.png\nrgb/1.png\n", 2),
        ("rgb/2.png depth/7.png\nrgb/1.png depth/8.pn", 2),
        ("rgb/2 depth/7\nrgb/1.png depth/8.png\n", 1),
        ("# nothing\n", 1),
        ("#N/A,rgb/2.png,depth/7.png\n2.5,rgb/1.png,depth/8.png\n", 1),
    ],
)
def test_a_broken_line_is_named(root, text, line):
    with pytest.raises(ConfigError, match=f"list.txt, line {line}"):
        listed(root, text)


def test_an_offset_beside_a_list_is_warned_of(tmp_path, caplog):
    touch(tmp_path, "{}/1.png", ["rgb", "depth"])
    (tmp_path / "list.txt").write_text("rgb/1.png depth/1.png")
    assert pairs(paired(tmp_path, pair={"list": "list.txt", "offset": 1})) == [("1.png", "1.png")]
    assert "offset in pair is not applied to depth" in caplog.text
