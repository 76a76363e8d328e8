import os
import shutil
import threading

import numpy as np
import pytest
import torch

from framepipe import Batch, OutputError, Pipeline
from framepipe.write import Writer, write_image
from framepipe.write.arrays import Npy
from tests.run.scene import contents
from tests.write.full_disk import fill_disk


def frames(count=2, **fields):
    return Batch(torch.zeros(count, 3, 32, 32, dtype=torch.uint8), **fields)


def test_earlier_output_is_replaced_only_on_request(tmp_path):
    path = tmp_path / "{a}.png"
    path.write_text("mine")
    with pytest.raises(OutputError, match="overwrite=True"):
        write_image(path, frames().img[0])
    assert path.read_text() == "mine"
    write_image(path, frames().img[0], overwrite=True)
    assert path.read_bytes().startswith(b"\x89PNG")


def test_an_input_is_never_replaced(sample_media, tmp_path):
    for name in ("rgb", "depth"):
        shutil.copytree(sample_media / name, tmp_path / name)
    pipe, before = Pipeline(root=tmp_path, img="rgb", depth="depth", device="cpu"), contents(tmp_path)
    for path, source in (("rgb/{name}.png", None), ("rgb/../depth/{name}.png", pipe)):
        writer = Writer({"img": tmp_path / path}, source=source, overwrite=True)
        with pytest.raises(OutputError, match="is an input"), writer:
            writer.write(pipe.fetch([0]))
    assert contents(tmp_path) == before


def test_names_that_clash_or_leave_the_folder(tmp_path):
    with (
        pytest.raises(OutputError, match=r"twice.*a/1\.png.*b/1\.jpg"),
        Writer({"img": tmp_path / "{name}.png"}) as w,
    ):
        w.write(frames(file=["a/1.png", "b/1.jpg"]))
    with (
        pytest.raises(OutputError, match="outside"),
        Writer({"img": tmp_path / "{sequence}/{index}.png"}) as w,
    ):
        w.write(frames(sequence=["fine", ".."]))
    assert not list(tmp_path.iterdir())


def test_fillers_are_left_out(tmp_path):
    with Writer({"img": tmp_path / "{name}.png"}) as writer:
        writer.write(
            frames(3, file=["v.mp4#7", "a.b#1.png", "v.mp4#7"], repeated=torch.tensor([0, 0, 1]).bool())
        )
    assert sorted(os.listdir(tmp_path)) == ["000007.png", "a.b#1.png"]


def test_a_tensor_may_be_reused_at_once_on_a_busy_stream(device, tmp_path):
    values, stream = (
        torch.zeros(2, 1, 64, 64, device=device),
        torch.cuda.Stream() if device.type == "cuda" else None,
    )
    with Writer({"depth": tmp_path / "d.npy"}) as writer, torch.cuda.stream(stream):
        for number in range(20):
            if stream:
                torch.cuda._sleep(10_000_000)
            writer.write(Batch(values, values.fill_(number)))
    assert np.load(tmp_path / "d.npy").mean((1, 2)).tolist() == np.arange(20).repeat(2).tolist()


def test_a_slow_disk_holds_the_loop_back(tmp_path, monkeypatch):
    disk, queued, save = threading.Event(), [], Npy.save
    monkeypatch.setattr(Npy, "save", lambda *arguments: (disk.wait(), save(*arguments)))

    def loop():
        with Writer({"img": tmp_path / "{index}.npy"}, memory_limit=3 << 20) as writer:
            for number in range(10):
                writer.write(Batch(torch.zeros(1, 1, 512, 512)))
                queued.append(number)

    thread = threading.Thread(target=loop)
    thread.start()
    thread.join(0.5)
    held = len(queued)
    disk.set()
    thread.join()
    assert held <= 3
    assert len(os.listdir(tmp_path)) == 10


def test_an_exception_leaves_whole_files_and_no_thread(tmp_path):
    with (
        pytest.raises(ZeroDivisionError),
        Writer({"img": tmp_path / "a.mp4", "x": tmp_path / "{index}.png"}) as w,
    ):
        w.write(frames(), x=frames().img)
        _ = 1 / 0
    assert sorted(os.listdir(tmp_path)) == ["0.png", "1.png"]
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("framepipe-write")]


@pytest.mark.parametrize(
    ("name", "full_at"),
    [(f"{{index}}.{suffix}", 1) for suffix in ("png", "jpg", "exr", "npy", "ply")]
    + [(f"a.{suffix}", draft) for suffix in ("mp4", "mkv", "npy", "ply") for draft in (1, 2)],
)
def test_a_full_disk_is_a_clear_error(name, full_at, tmp_path, monkeypatch):
    fill_disk(monkeypatch, when=lambda drafts: drafts >= full_at)
    with (
        pytest.raises(OutputError, match=f"disk is full.*{name[-4:]}"),
        Writer({"img": tmp_path / name}) as writer,
    ):
        writer.write(frames(1))
    assert not list(tmp_path.iterdir())


def test_two_writers_of_one_video_do_not_lose_the_first(tmp_path):
    first, second = (Writer({"img": tmp_path / "a.mp4"}) for _ in range(2))
    first.write(frames(2))
    second.write(frames(3))
    first.close()
    before = contents(tmp_path)["a.mp4"]
    with pytest.raises(OutputError, match="Another process"):
        second.close()
    assert contents(tmp_path) == {"a.mp4": before}
