import os
import pickle
import re
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framepipe import ConfigError, DecodeError, PairingError
from framepipe.catalog.build import examine
from framepipe.catalog.files import patterns
from framepipe.catalog.files.names import natural_order, varying_numbers
from framepipe.catalog.source import Media
from framepipe.config.load import load_config
from tests.catalog.folders import catalog_of, files, paired, pairs, touch, write_video


@pytest.mark.parametrize(
    "ordered",
    [
        ["1.png", "2.png", "10.png", "100.png"],
        ["f_08.png", "f_9.png", "f_010.png"],
        ["a2_9.jpg", "A2_10.JPG", "a10_1.jpg", "b1_1.jpg"],
        ["9.75.png", "10.125.png", "10.25.png", "10.5.png"],
        [f"frame_{1700000000 + n}.png" for n in (0.05, 0.1, 0.15, 0.2)],
        ["t0.25_rgb.png", "t0.5_rgb.png", "t0.75_rgb.png", "t1.0_rgb.png"],
        ["l_3.033.png", "l_3.1.png", "r_3.067.png", "r_3.2.png"],
        ["c_1700000000.25.png", "c_1700000000.5.png"],
        ["take1.8.png", "take1.9.png", "take1.10.png", "take2.1.png"],
        ["take1.3.png", "take1.7.png", "take1.11.png"],
        ["2024.1.9.png", "2024.1.15.png", "2024.02.1.png"],
        ["a.png", "a1.png", "a2.png", "ab.png"],
    ],
)
def test_files_sort_as_numbers(tmp_path, ordered):
    touch(tmp_path, "{}", ordered)
    assert files(catalog_of(tmp_path, img=".")) == ordered


@given(
    st.lists(st.tuples(st.integers(0, 10**22), st.integers(0, 120)), unique=True),
    st.integers(0, 4),
    st.booleans(),
)
def test_any_padding_sorts_as_the_numbers_do(numbers, width, two):
    numbers = sorted(numbers if two else {(first, 7) for first, _ in numbers})
    names = [f"cam_{first:0{width}}" + (f"-{second}.png" if two else ".png") for first, second in numbers]
    assert natural_order(names[::-1]) == names


@given(
    st.lists(st.integers(0, 10**20), min_size=2, unique=True), st.sampled_from(["", "v2_", "cam1/2024-01_"])
)
def test_the_first_number_that_varies_is_found(numbers, lead):
    assert varying_numbers([f"{lead}{number}_{n}" for n, number in enumerate(numbers)])[0] == numbers


def test_litter_is_left_out_and_case_is_not_minded(tmp_path):
    touch(
        tmp_path,
        "rgb/{}",
        ["1.PNG", "2.Jpeg", "._1.PNG", "Thumbs.db", ".DS_Store", "notes.txt", "old.png/3.png"],
    )
    catalog = catalog_of(tmp_path, img="rgb")
    assert files(catalog) == ["1.PNG", "2.Jpeg"]
    assert catalog.sources["img"].media.tolist() == [Media.PNG, Media.JPEG]
    assert files(catalog_of(tmp_path, img="rgb/*.png")) == ["1.PNG"]


@pytest.mark.parametrize("folder", ["take [1]", "100%d", "50% {a,b}", "Übung 深度", "[ab]"])
@pytest.mark.parametrize("below", ["", "/*.png", "/%d.png"])
def test_a_folder_that_exists_is_never_a_pattern(tmp_path, folder, below):
    for each in (folder, "take 1", "1007", "a", "50% a"):
        touch(tmp_path / folder / each, "{}.png", [1, 2] if each == folder else [3])
    assert files(catalog_of(tmp_path / folder, img=folder + below)) == ["1.png", "2.png"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("f_%04d.png", ["f_0002.png", "f_0010.png", "f_10000.png", "f_0000020000.png"]),
        ("f_%d.png", ["f_0002.png", "f_3.png", "f_0010.png", "f_10000.png", "f_0000020000.png"]),
        ("f_%010d.png", ["f_0000020000.png"]),
        ("f_?.png", ["f_3.png"]),
        ("f_00[01]?.png", ["f_0002.png", "f_0010.png"]),
        ("g[1]_*.png", ["g[1]_5.png"]),
        ("9%%_%d.png", ["9%_1.png"]),
        ("f_3.{png,jpg}", ["f_3.jpg", "f_3.png"]),
        ("**/deep_*.png", ["deep_1.png", "deep_2.png"]),
        ("a\\b\\*.png", ["deep_2.png"]),
    ],
)
def test_patterns(tmp_path, pattern, expected):
    touch(tmp_path, "f_{}.png", ["0002", "0010", "10000", "3", "0000020000", "0002_depth"])
    touch(tmp_path, "{}", ["f_3.jpg", "g[1]_5.png", "g1_6.png", "9%_1.png", "deep_1.png", "a/b/deep_2.png"])
    assert files(catalog_of(tmp_path, img=pattern)) == expected


def test_globs_ignore_case_where_the_system_does(tmp_path, monkeypatch):
    touch(tmp_path, "{}", ["Take1/IMG_1.png", "Take1/img_2.png"])
    monkeypatch.setattr(patterns, "_IGNORE_CASE", True)
    assert files(catalog_of(tmp_path, img="take*/Img_%d.png")) == ["IMG_1.png", "img_2.png"]


@pytest.mark.parametrize("img", [".", "IMG_*"])
def test_pictures_that_are_not_read_are_warned_of(tmp_path, caplog, img):
    touch(tmp_path, "IMG_{}", ["1.HEIC", "2.JPG", "3.avif", "4.txt"])
    assert files(catalog_of(tmp_path, img=img)) == ["IMG_2.JPG"]
    (warning,) = examine(load_config(None, {"root": tmp_path, "img": img}))[1].warnings
    assert "not read (HEIC, AVIF). Left out: IMG_1.HEIC, IMG_3.avif\n" in warning
    assert warning in caplog.text


def test_a_list_does_not_take_an_unread_picture_for_its_title(tmp_path):
    touch(tmp_path, "{}", ["cat.heic", "dog.jpg"])
    (tmp_path / "rgb.txt").write_text("cat.heic\ndog.jpg\n")
    with pytest.raises(ConfigError, match=r"line 1: 'cat\.heic'"):
        catalog_of(tmp_path, img="rgb.txt")


@pytest.mark.skipif(os.name == "nt", reason="needs links and pipes")
def test_pipes_and_looping_links_are_named(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("framepipe.storage.local._PIPE_WAIT_MS", 1)
    touch(tmp_path, "rgb/1.png")
    (tmp_path / "rgb/rgb").symlink_to("rgb")
    os.mkfifo(tmp_path / "rgb/K.txt")
    assert files(catalog_of(tmp_path, img="rgb")) == files(catalog_of(tmp_path, img="**/*.png")) == ["1.png"]
    assert f"'{tmp_path}/rgb/K.txt', '{tmp_path}/rgb/rgb'" in caplog.text
    for keys in ({"camera": {"intrinsics": "rgb/K.txt"}}, {"pair": {"list": "rgb/K.txt"}}):
        with pytest.raises(ConfigError, match=r"K\.txt' is a pipe"):
            catalog_of(tmp_path, img="rgb", **keys)
    os.mkfifo(tmp_path / "d.npy")
    with pytest.raises(DecodeError, match=r"d\.npy"):
        catalog_of(tmp_path, img="d.npy")


def test_a_list_of_files_keeps_its_order(tmp_path):
    touch(tmp_path, "{}.png", "abc")
    assert files(catalog_of(tmp_path, img=[tmp_path / "c.png", "a.png"])) == ["c.png", "a.png"]
    with pytest.raises(ConfigError, match=r"d\.png' does not exist"):
        catalog_of(tmp_path, img=["a.png", "d.png"])


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_links_are_followed_but_not_in_circles(tmp_path):
    touch(tmp_path, "store/{}.png", [1, 2])
    (tmp_path / "set").mkdir()
    (tmp_path / "set/seq.1").symlink_to(tmp_path / "store")
    (tmp_path / "set/loop").symlink_to(tmp_path / "set")
    (tmp_path / "set/3.png").symlink_to(tmp_path / "store/1.png")
    assert files(catalog_of(tmp_path, img="set/**/*.png")) == ["3.png", "3.png", "1.png", "2.png"]
    assert files(catalog_of(tmp_path / "set/seq*", img="../store")) == ["1.png", "2.png"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"img": "empty"}, "folder '.*empty' is empty"),
        ({"img": "rbg"}, r"img: '.*rbg' does not exist\n  Did you mean '.*rgb'"),
        ({"img": "rgb/*.jpg"}, r"matches nothing\n  .* holds: 1\.png"),
        ({"img": "."}, "holds no frames\n  Its folders: empty, raw, rgb"),
        ({"img": "raw"}, r"Its files: 1 \.cr2"),
        ({"img": "raw/1.cr2"}, "no known kind of frame"),
        ({"img": "r*"}, "matches 2 folders"),
        ({"img": []}, "img"),
        ({"img": ["rgb", "raw"]}, "list them in root"),
        ({"img": "C:\new"}, "control character"),
        ({"img": "a\0b"}, "control character"),
        ({"img": "rgb", "root": "nowhere"}, "root: '.*nowhere' does not exist"),
        ({"img": "rgb", "root": "rgb/1.png"}, "is a file, not a folder"),
        ({"img": "rgb", "extra": {"flow": "flow"}}, "set extra.flow: null"),
        ({"img": "rgb", "start": 1}, "start: 1, stop: null leave none"),
    ],
)
def test_a_wrong_path_names_its_cause(tmp_path, monkeypatch, keys, message):
    touch(tmp_path, "{}", ["rgb/1.png", "raw/1.cr2", "empty/.keep"])
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=message):
        catalog_of(**{"root": ".", **keys})


def test_no_file_is_asked_about(tmp_path, monkeypatch):
    touch(tmp_path, "rgb/{}.png", range(500))
    touch(tmp_path, "depth/{}.png", range(500))
    (tmp_path / "list.txt").write_text("".join(f"rgb/{n}.png depth/{n}.png\n" for n in range(500)))
    calls, stat = [], os.stat
    monkeypatch.setattr(os, "stat", lambda *args, **keys: calls.append(args) or stat(*args, **keys))
    for keys in ({}, {"img": "rgb/*.png"}, {"pair": {"list": "list.txt"}}):
        calls.clear()
        assert len(paired(tmp_path, **keys)) == 500
        assert len(calls) < 250


def test_stacks_are_told_from_single_arrays(tmp_path):
    touch(tmp_path, "rgb/{}.png", range(5))
    np.savez(tmp_path / "clip.npz", depths=np.zeros((5, 8, 8), np.float32))
    assert files(paired(tmp_path, depth="clip.npz"), "depth") == [f"clip.npz#{n}" for n in range(5)]
    touch(tmp_path, "depth/0.npy")  # Damaged, which is for the decoder to say.
    for n in range(1, 5):
        np.save(tmp_path / f"depth/{n}.npy", np.zeros((8, 8)))
    assert files(paired(tmp_path), "depth") == [f"{n}.npy" for n in range(5)]


def test_a_preview_beside_frames_is_left_out_aloud(tmp_path, caplog):
    touch(tmp_path, "{}", ["1.png", "2.png", "preview.mp4"])
    assert files(catalog_of(tmp_path, img=".")) == ["1.png", "2.png"]
    assert "Left out: preview.mp4" in caplog.text


@pytest.fixture
def scenes(tmp_path):
    for scene, count in (("s10", 2), ("s2", 5)):
        touch(tmp_path / "set" / scene, "rgb/{}.png", range(count))
        touch(tmp_path / "set" / scene, "depth/{}.png", range(count))
    touch(tmp_path, "set/README.md")
    return tmp_path / "set"


def test_several_roots_are_several_sequences(scenes):
    catalog = paired(scenes / "*")
    assert catalog.sequence_names == ("s2", "s10")
    assert catalog.sequence_first.tolist() == [0, 5, 7]
    assert catalog.sources["depth"].names(catalog.frames["depth"][5:6]) == [str(scenes / "s10/depth/0.png")]
    assert paired([scenes / "s10", scenes / "s2", scenes / "s10"]).sequence_names == ("s10", "s2", "s10-2")


@pytest.mark.parametrize(
    ("keys", "expected", "sequences"),
    [({"start": 1, "step": 2}, [1, 3, 1], 2), ({"stop": -1}, [0, 1, 2, 3, 0], 2), ({"start": 3}, [3, 4], 1)],
)
def test_each_sequence_is_sliced(scenes, keys, expected, sequences):
    catalog = paired(scenes / "*", **keys)
    assert pairs(catalog) == [(f"{n}.png", f"{n}.png") for n in expected]
    assert len(catalog.sequence_names) == sequences


def test_each_clip_is_a_sequence_and_finds_its_partner(tmp_path):
    for name, count in ((2, 3), (10, 2)):
        write_video(tmp_path / f"rgb/take{name}.mkv", count)
        write_video(tmp_path / f"depth/{name}_depth.mkv", count)
    catalog = paired(tmp_path)
    assert catalog.sequence_names == ("take2", "take10")
    assert pairs(catalog)[2:4] == [("take2.mkv#2", "2_depth.mkv#2"), ("take10.mkv#0", "10_depth.mkv#0")]
    assert catalog.timestamps == pytest.approx([0, 0.1, 0.2, 0, 0.1])
    touch(tmp_path, "frames/{}.png", range(5))
    with pytest.raises(PairingError, match="img names 2 clips"):
        paired(tmp_path, depth="frames")


def test_a_damaged_clip_among_many_is_skipped_only_on_request(tmp_path, caplog):
    write_video(tmp_path / "a.mkv", 2)
    (tmp_path / "b.mkv").write_bytes(b"not a video")
    with pytest.raises(DecodeError, match=r"b\.mkv"):
        catalog_of(tmp_path, img=".")
    assert catalog_of(tmp_path, img=".", on_error="skip").sequence_names == ("a",)
    assert "b.mkv" in caplog.text


def test_two_regions_of_one_track_share_a_source(tmp_path):
    write_video(tmp_path / "both.mkv", 3)
    halves = {
        "img": {"path": "both.mkv", "region": "left"},
        "depth": {"path": "./both.mkv", "region": "right", "track": 0},
    }
    catalog = pickle.loads(pickle.dumps(catalog_of(tmp_path, **halves)))
    assert catalog.sources["img"] is catalog.sources["depth"]


def test_the_fingerprint_follows_the_data_and_not_its_place(scenes, tmp_path):
    before = paired(scenes / "*").fingerprint()
    moved = shutil.copytree(scenes, tmp_path / "elsewhere")
    assert paired(moved / "*").fingerprint() == before
    assert (before["frames"], before["sequences"], before["last"]) == (7, 2, "1.png")
    digests = {before["digest"], paired(moved / "*", step=2).fingerprint()["digest"]}
    (moved / "s2/depth/3.png").rename(moved / "s2/depth/3.tif")
    digests.add(paired(moved / "*").fingerprint()["digest"])
    (moved / "s2/rgb/0.png").write_bytes(b"another scene")
    digests.add(paired(moved / "*").fingerprint()["digest"])
    assert len(digests) == 4


def test_examine_reports_every_fault_and_keeps_what_pairs(scenes):
    (scenes / "s2/depth/1.png").unlink()
    touch(scenes, "s3/rgb/0.png")
    catalog, findings = examine(load_config(None, {"root": scenes / "*", "img": "rgb", "depth": "depth"}))
    assert [type(fault) for fault in findings.faults] == [ConfigError, PairingError]
    assert re.search(r"s3.depth' does not exist", str(findings.faults[0]))
    assert len(catalog) == 6


def test_a_folder_is_not_listed_again_for_each_clip(tmp_path, monkeypatch):
    for n in range(8):
        write_video(tmp_path / f"{n}.mkv", 1)
    listed, scan = [], patterns.scan
    monkeypatch.setattr(patterns, "scan", lambda folder: listed.append(folder) or scan(folder))
    catalog = catalog_of(tmp_path / "*.mkv", img="*.mkv", camera={"path": "*.mkv", "optional": True})
    assert len(catalog) == 8 and len(listed) <= 3
