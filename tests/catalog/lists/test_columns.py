"""A list's sequences and labels."""

from pathlib import Path

import pytest
import torch

from framepipe import ConfigError, Pipeline
from tests.loader import numbered

LINES = [
    "Image,Scene,Focal,Count,Id,Note",
    'a/rgb/0.png,hall,518.5,3,0010,"one, two"',
    "b/rgb/0.png,../yard,,-4,7,=1",
    "a/rgb/2.png,hall,1e3,5,8,",
    "b/rgb/1.png,../yard,2,6,9,été",
    "a/rgb/1.png,hall,3,7,10,x",
]


@pytest.fixture
def listed(tmp_path):
    numbered.write(tmp_path / "a", 3)
    numbered.write(tmp_path / "b", 2, (12, 16))

    def make(lines=LINES, keys=None, **pair):
        (tmp_path / "train.csv").write_text("\r\n".join(lines), "utf-8-sig", newline="")
        common = {"root": tmp_path, "img": ".", "device": "cpu", "transforms": [{"resize": [6, 8]}]}
        return Pipeline(**common | (keys or {}), pair={"list": "train.csv", **pair})

    return make


def stems(batch):
    return ["".join(Path(file).parts[-3][0] + Path(file).stem for file in files) for files in batch.file]


@pytest.mark.parametrize(
    ("sequence", "names"),
    [("scene", ["hall", "yard"]), (2, ["hall", "yard"]), ("folder", ["a/rgb", "b/rgb"])],
)
def test_a_window_stays_in_its_sequence(listed, sequence, names, caplog):
    pipe = listed(keys={"window": 2, "batch_size": 9}, sequence=sequence, labels="count")
    (batch,) = pipe
    assert stems(batch) == ["a0a2", "a2a1", "b0b1"] and not caplog.text
    assert pipe.sampler.sequences == dict(zip(names, [range(2), range(2, 3)], strict=True))
    assert batch.labels["count"].tolist() == [[3, 5], [5, 7], [-4, 6]]


@pytest.mark.parametrize("key", ["window", "views"])
def test_several_frames_of_a_list_without_sequences_are_warned_of(listed, key, caplog):
    listed()
    assert not caplog.text
    listed(keys={key: 2})
    assert "pair.sequence" in caplog.text


def test_numbers_are_tensors_and_text_stays_text(listed):
    labels = listed(labels=["Focal", "count", "id", "note"]).fetch(range(5)).to("cpu").labels
    expected = torch.tensor([518.5, torch.nan, 1000, 2, 3], dtype=torch.float64)
    torch.testing.assert_close(labels["Focal"], expected, equal_nan=True)
    assert labels["count"].dtype == torch.int64
    assert labels["id"] == ["0010", "7", "8", "9", "10"]
    assert labels["note"] == ["one, two", "=1", "", "été", "x"]


def test_columns_go_by_number_or_by_a_comment(listed):
    lines = ["# rgb focal", "a/rgb/0.png 518.85", "a/rgb/9.png 1.5", "a/rgb/1.png 519.5"]
    batch = listed(lines, labels={"f": 2, "g": "focal"}, unmatched="drop").fetch([0, 1])
    assert batch.labels["f"].tolist() == batch.labels["g"].tolist() == [518.85, 519.5]


def test_the_slice_is_of_each_sequence_and_poses_follow(sample_media, tmp_path):
    (tmp_path / "l.txt").write_text("".join(f"rgb/{n:06}.png {n % 2}\n" for n in range(24)))
    shot = {"root": sample_media, "img": "rgb", "camera": {"intrinsics": "K.txt", "poses": "poses.txt"}}
    (batch,) = Pipeline(
        **shot, pair={"list": tmp_path / "l.txt", "sequence": 2}, start=1, stop=3, batch_size=9
    )
    expected = Pipeline(**shot).fetch([2, 4, 3, 5])
    assert batch.file == expected.file and batch.sequence == ["0", "0", "1", "1"]
    assert batch.pose.equal(expected.pose) and batch.intrinsics.equal(expected.intrinsics)


def test_a_clips_frames_share_its_line(sample_media, tmp_path):
    (tmp_path / "l.csv").write_text("img,kind\nrgb.mp4,indoor\n")
    pair = {"list": tmp_path / "l.csv", "sequence": "kind", "labels": ["kind"]}
    batch = Pipeline(root=sample_media, img=".", pair=pair).fetch([0, 5])
    assert batch.labels["kind"] == batch.sequence == ["indoor", "indoor"]


def test_a_set_without_a_label_gets_an_empty_one(listed, tmp_path):
    own = listed(labels=["focal", "count", "note"]).config
    mix = [{"img": ".", "pair": own.pair}, {"img": "a/rgb"}]
    labels = Pipeline(root=tmp_path, mix=mix).fetch([0, 5]).labels
    assert labels["count"].tolist() == [3, -1] and labels["note"] == ["one, two", ""]
    assert labels["focal"].isnan().tolist() == [False, True]


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ({"sequence": "room"}, "no column called 'room'\n.*image, scene"),
        ({"labels": {"x": 7}}, "line 2: there is nothing in column 7"),
        ({"sequence": "focal"}, "line 3: there is nothing in column focal"),
        ({"sequence": "scene", "keys": {"start": 3}}, "leave none of 3"),
        ({"labels": "id", "list": None}, "no list"),
        ({"labels": "id", "keys": {"extra": {"labels": "a/depth"}}}, "rename the stream"),
    ],
)
def test_mistakes_are_named(listed, pair, message):
    with pytest.raises(ConfigError, match=message):
        listed(**pair)


@pytest.mark.parametrize(
    ("cells", "told"),
    [
        (["518,5", "2,25", "3"], "2,25"),
        (["1.5", "\u22122.5", "3"], "\u22122.5"),
        (["1.5", "n/a", "3"], "n/a"),
        (["007", "8", "9"], None),
        (["hall", "yard", "3"], None),
        (["2024-01-01", "2024-01-02", ""], None),
    ],
)
def test_numbers_that_come_as_text_are_warned_of(listed, caplog, cells, told):
    lines = ["image;focal", *(f"a/rgb/{n}.png;{cell}" for n, cell in enumerate(cells))]
    assert listed(lines, labels="focal").catalog.labels["focal"].tolist() == cells
    assert (f"since '{told}' is no plain number" in caplog.text) if told else not caplog.text


def test_a_sequence_that_is_shorter_than_a_window_is_named(listed, caplog):
    assert len(listed(keys={"window": 3}, sequence="scene")) == 1
    assert "1 of 2 sequences are too short for a sample of window, and are left out: yard" in caplog.text
