import logging
import pickle
import random
import shutil
import sqlite3
import sys
import tracemalloc
from contextlib import closing

import numpy as np
import pytest
import torch

from framepipe import ConfigError, DecodeError, Error, PairingError, Pipeline
from framepipe.catalog.recording import cache
from tests.catalog.recording.bags import (
    COLOUR,
    CONTAINERS,
    DEPTH,
    FOREIGN,
    START_NS,
    STEP_NS,
    Bag,
    colour,
    depth,
    png,
    streams,
)


def numbers_in(pipe):
    """Each sample's number, once its pixels are seen to be that sample's."""
    found = []
    for batch in pipe:
        for img, values, time in zip(
            batch.img.cpu(), batch.depth.cpu(), batch.timestamp.tolist(), strict=True
        ):
            found.append(n := round((time - START_NS / 1e9) * 10))
            assert np.array_equal(img.permute(1, 2, 0), colour(n)) and np.array_equal(values[0], depth(n))
    return found


@pytest.mark.parametrize("container", CONTAINERS + FOREIGN)
def test_every_container_gives_its_frames_in_any_order(tmp_path, container, caplog):
    path = Bag(container).pairs(12).save(tmp_path)
    with Pipeline(**streams(path), batch_size=5, device="cpu") as pipe:
        assert numbers_in(pipe) == list(range(12))
        batch = pipe.fetch([11, 0, 7])
        assert batch.file == [f"{path}#{n}" for n in (11, 0, 7)]
        assert np.array_equal(batch.depth[:, 0], [depth(n) for n in (11, 0, 7)])
    shuffled = numbers_in(pickle.loads(pickle.dumps(Pipeline(**streams(path), shuffle=True, device="cpu"))))
    assert shuffled != sorted(shuffled) == list(range(12))
    assert not caplog.records


def test_on_each_device(tmp_path, device):
    with Pipeline(**streams(Bag("bag-lz4").pairs(5).save(tmp_path)), batch_size=2, device=device) as pipe:
        assert numbers_in(pipe) == list(range(5))
        assert pipe.fetch([0]).img.device == device


def test_frames_pair_and_sort_by_their_stamps(tmp_path, caplog):
    bag = Bag("mcap", big_endian_cdr=True)
    for n in (3, 0, 4, 1, 2):
        bag.image(COLOUR, colour(n), "rgb8", START_NS + n * STEP_NS)
    for n in (4, 3, 9, 1, 0):
        bag.image(DEPTH, depth(n), "16UC1", START_NS + n * STEP_NS - 5 * 10**6)
    assert numbers_in(Pipeline(**streams(bag.save(tmp_path)))) == [0, 1, 3, 4]
    assert "1 of 5 images" in caplog.text


def test_a_topic_pairs_with_files_that_are_named_by_time(tmp_path):
    path = Bag().pairs(4).save(tmp_path)
    (tmp_path / "depth").mkdir()
    for n in (1, 3):
        (tmp_path / f"depth/{START_NS / 1e9 + n / 10:.6f}.png").write_bytes(png(depth(n)))
    assert numbers_in(Pipeline(img=streams(path)["img"], depth=tmp_path / "depth")) == [1, 3]


def test_without_stamps_the_times_of_recording_serve(tmp_path, caplog):
    bag = Bag()
    for n in range(3):
        bag.image(COLOUR, colour(n), "rgb8", 0)
    batch = Pipeline(img=streams(bag.save(tmp_path))["img"]).fetch(range(3))
    assert batch.timestamp.tolist() == pytest.approx([1, 1.000001, 1.000002], abs=1e-9)
    assert "no stamps of their own" in caplog.text


def test_a_ros_2_folder_and_a_glob_of_bags(tmp_path):
    assert numbers_in(Pipeline(**streams(Bag("db3").pairs(2).save(tmp_path).parent))) == [0, 1]
    for name, count in (("a", 2), ("b", 3)):
        Bag().pairs(count).save(tmp_path, name)
    for root in (tmp_path, tmp_path / "*.bag"):
        pipe = Pipeline(root=root, **streams("*.bag"))
        assert (numbers_in(pipe), pipe.catalog.sequence_names) == ([0, 1, 0, 1, 2], ("a", "b"))


def test_a_bag_beside_its_extracted_frames_is_left_out(tmp_path):
    Bag().pairs(2).save(tmp_path)
    (tmp_path / "0.png").write_bytes(png(colour(0)))
    assert [batch.file for batch in Pipeline(img=tmp_path)] == [[str(tmp_path / "0.png")]]


@pytest.mark.parametrize(
    ("track", "fault"),
    [
        (None, "img.track must name a topic"),
        ("/rgb", "matches no image"),
        (0, "no image"),
        ("*", "matches 2"),
    ],
)
def test_the_error_lists_the_image_topics(tmp_path, track, fault):
    path = Bag().pairs(3).static("a", "b", (0, 0, 0)).save(tmp_path)
    with pytest.raises(ConfigError, match=fault) as raised:
        Pipeline(img={"path": path, "track": track})
    assert str(raised.value).endswith(f"{COLOUR} (3 x rgb8)\n    {DEPTH} (3 x 16UC1)")


@pytest.mark.parametrize("track", [COLOUR[1:], "*/color/*"])
def test_other_ways_to_name_a_topic(tmp_path, track):
    batch = Pipeline(img={"path": Bag().pairs(1).save(tmp_path), "track": track}, device="cpu").fetch([0])
    assert np.array_equal(batch.img[0].permute(1, 2, 0), colour(0))


@pytest.mark.parametrize("container", ["bag", "bag-lz4", "foreign-lz4", "foreign-unchunked"])
def test_a_cut_recording_gives_what_it_has_with_a_warning(tmp_path, container, caplog):
    path = Bag(container).pairs(40).save(tmp_path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    found = numbers_in(Pipeline(**streams(path)))
    assert 5 < len(found) < 40 and found == list(range(len(found)))
    assert caplog.text.count("cut short") == 1


@pytest.mark.parametrize("container", ["bag-bz2", "foreign-crc"])
def test_a_damaged_chunk_costs_only_its_frames(tmp_path, container, caplog):
    path = Bag(container).pairs(20).save(tmp_path)
    chunk = cache.load_recording(str(path)).topic(COLOUR).place(10).chunk
    data = bytearray(path.read_bytes())
    data[chunk.start + chunk.stored_bytes // 2] ^= 255
    (tmp_path / f"hurt{path.suffix}").write_bytes(data)
    found = numbers_in(Pipeline(**streams(tmp_path / f"hurt{path.suffix}")))
    assert 10 not in found and len(found) > 15 and found[-1] == 19
    assert "that is left out" in caplog.text


@pytest.mark.parametrize("container", ["bag", "bag-lz4", "db3", "mcap", "mcap-message", "foreign-lz4"])
def test_any_damage_is_a_clear_error_or_none(tmp_path, container, caplog):
    caplog.set_level(logging.ERROR)
    path, draw = Bag(container).pairs(3).save(tmp_path), random.Random(1)
    whole = path.read_bytes()
    telling = [at for at, byte in enumerate(whole) if byte != 32 and any(whole[max(at - 3, 0) : at + 1])]
    for trial in range(25):
        data = bytearray(whole)
        for at in draw.sample(telling, 12):
            data[at] = draw.choice([0, 255, draw.randrange(256)])
        (hurt := tmp_path / f"{trial}{path.suffix}").write_bytes(data)
        try:
            assert len(list(Pipeline(**streams(hurt), device="cpu", threads=1))) <= 3
        except Error as error:
            assert hurt.name in str(error)


def test_messages_that_are_still_in_the_write_ahead_log_are_warned_of(tmp_path, caplog):
    path = Bag("db3").pairs(2).save(tmp_path)
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode=WAL")
        database.execute("INSERT INTO messages SELECT id + 9, topic_id, timestamp, data FROM messages")
        database.commit()
        assert numbers_in(Pipeline(**streams(path))) == [0, 1]
    assert "-wal file is not read" in caplog.text
    assert numbers_in(Pipeline(**streams(path))) == [0, 0, 1, 1]


def test_what_is_no_recording_is_named(tmp_path):
    (tmp_path / "a.bag").write_text("#ROSRECORD V1.2\n")
    with pytest.raises(DecodeError, match=r"a\.bag.*no ROS 1 bag"):
        Pipeline(img=tmp_path / "a.bag")
    with pytest.raises(ConfigError, match="holds no images"):
        Pipeline(img=Bag().static("a", "b", (0, 0, 0)).save(tmp_path))
    with pytest.raises(ConfigError, match="zstd -d"):
        Pipeline(**streams(Bag("db3-file").pairs(1).save(tmp_path, "whole").parent))


def test_a_recording_that_is_swapped_is_noticed(tmp_path):
    path = Bag().pairs(6).save(tmp_path)
    pipe = Pipeline(**streams(path))
    shutil.copy(Bag("bag-lz4").pairs(2).save(tmp_path, "other"), path)
    with pytest.raises(DecodeError, match="has changed"):
        list(pipe)
    assert numbers_in(Pipeline(**streams(path))) == [0, 1]


def test_the_index_is_made_once(tmp_path, monkeypatch):
    path = Bag("db3").pairs(3).save(tmp_path)
    Pipeline(**streams(path))
    cache._load.cache_clear()
    monkeypatch.delattr(cache, "scan")
    assert numbers_in(Pipeline(**streams(path))) == [0, 1, 2]


@pytest.mark.parametrize("container", ["bag-lz4", "db3", "mcap"])
def test_indexing_and_reading_hold_little_of_the_file(tmp_path, container):
    bag = Bag(container)
    for n in range(100):
        bag.image(COLOUR, np.full((256, 256, 3), n, np.uint8), "rgb8", START_NS + n)
    path = bag.save(tmp_path)
    pipe = Pipeline(img=streams(path)["img"], device="cpu")
    pipe.fetch([0])  # a decoder takes some memory as it starts
    tracemalloc.start()
    try:
        assert len(cache.scan(str(path)).topic(COLOUR)) == 100
        assert pipe.fetch([99, 3]).img[:, 0, 0, 0].tolist() == [99, 3]
        assert tracemalloc.get_traced_memory()[1] < 4 << 20  # of 20 MB
    finally:
        tracemalloc.stop()


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    path = Bag().pairs(1).save(tmp_path)
    monkeypatch.setitem(sys.modules, "rosbags", None)
    with pytest.raises(ConfigError, match=r'pip install "framepipe\[ros\]"'):
        Pipeline(**streams(path))


def test_a_real_realsense_bag(data):
    root = data / "realsense_bag"
    with pytest.raises(PairingError, match=r"pair\.tolerance_s"):  # its two cameras ran 0.1 s apart
        Pipeline(preset="realsense", root=root)
    (batch,) = Pipeline(preset="realsense", root=root, pair={"tolerance_s": 0.11}, device="cpu")
    assert batch.img[0, :, 0, 0].tolist() == [172, 150, 115]
    assert batch.depth[0, 0, 240, 320] == torch.tensor(1.536)
    assert batch.timestamp.item() == pytest.approx(360.713523, abs=1e-9)
