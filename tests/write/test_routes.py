"""PNG and JPEG through `Writer` and `run`, whichever encodes them."""

import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from PIL import Image

from framepipe import Batch, DeviceError, OutputError
from framepipe.run import run
from framepipe.write import Writer, file_writer, stills, write_image
from framepipe.write.cuda_stills.strips import Strips
from tests.conftest import ROOT
from tests.run.scene import FRAMES, contents
from tests.write.full_disk import fill_disk
from tests.write.routes import GPU, HOST, KERNELS_ON_HOST, pictures, take


@pytest.fixture(params=[HOST, KERNELS_ON_HOST, pytest.param(GPU, marks=pytest.mark.gpu)])
def route(request):
    return request.param


@pytest.fixture
def device(route, monkeypatch):
    if route != HOST:
        for format in (stills.Png, stills.Jpeg):
            monkeypatch.setattr(format, "encode", lambda *_: pytest.fail("the host encoded it"))
    return take(route, monkeypatch.setattr)


def test_run_writer_and_write_image_give_the_same_right_files(device, tmp_path):
    run(pictures(tmp_path / "run", device, 5, stop=7))
    pipe = pictures(tmp_path / "writer", device, 2, stop=7)
    with Writer(pipe.config.output) as writer:
        for batch in pipe:
            writer.write(batch)
    write_image(tmp_path / "one.png", batch.depth[-1], units_per_meter=1000)
    written = contents(tmp_path / "run")
    assert len(written) == 21 and contents(tmp_path / "writer") == written
    assert (tmp_path / "one.png").read_bytes() == written["depth/000006.png"]

    colour, depth = (Image.open(tmp_path / "run" / name) for name in ("000006.png", "depth/000006.png"))
    assert np.array_equal(colour, batch.img[-1].permute(1, 2, 0).cpu())
    assert np.array_equal(depth, (batch.depth[-1, 0] * 1000).round().cpu())
    assert depth.text == {"units_per_meter": "1000"}
    colour.save(tmp_path / "usual.jpg", quality=95)
    assert np.array_equal(Image.open(tmp_path / "run/000006.jpg"), Image.open(tmp_path / "usual.jpg"))


def test_a_kill_then_a_full_disk_then_resuming_give_the_bytes_of_one_run(
    route, device, tmp_path, monkeypatch
):
    run(pictures(tmp_path / "one", device, 8))
    one_run, folder = contents(tmp_path / "one"), tmp_path / "out"
    if (
        route != GPU
    ):  # its files take the same way as those of the kernels on the host, and CUDA starts slowly
        command = [sys.executable, "-m", "tests.write.routes", route, folder]
        killed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert killed.returncode in (-9, signal.SIGTERM), killed.stderr
        assert contents(folder) and contents(folder).items() < one_run.items()

    write_files, calls = file_writer.write_files, []

    def counted(*arguments):
        calls.append(arguments)
        write_files(*arguments)

    with monkeypatch.context() as patch, pytest.raises(OutputError, match="disk is full"):
        patch.setattr(file_writer, "write_files", counted)
        fill_disk(patch, when=lambda _: len(calls) > 4)
        run(pictures(folder, device, 2), resume=True)
    assert contents(folder).items() < one_run.items()

    assert 0 < run(pictures(folder, device, 5), resume=True).samples <= FRAMES
    assert contents(folder) == one_run
    assert not list(folder.rglob("*.part"))


def test_a_filler_is_neither_checked_nor_written_and_a_batch_may_change_at_once(device, tmp_path):
    depth = torch.tensor([1.0, -5.0, 3.0], device=device).view(3, 1, 1, 1).repeat(1, 1, 9, 9)
    with Writer({"img": tmp_path / "{index}.png"}) as writer:
        writer.write(Batch(depth, repeated=torch.tensor([False, True, False])))
        depth.zero_()
    assert {path.name: np.asarray(Image.open(path)).mean() for path in tmp_path.iterdir()} == {
        "0.png": 1,
        "2.png": 3,
    }
    with pytest.raises(OutputError, match=r"value -1, but 16 bits.*\n.*a\.png"):
        write_image(tmp_path / "a.png", depth[0] - 1)


@pytest.mark.parametrize(("name", "width"), [("a.png", 1_000_001), ("a.jpg", 65_501)])
def test_a_picture_that_no_reader_would_take_is_refused(name, width, device, tmp_path):
    with pytest.raises(OutputError, match=f"{width}x1 pixels, which {name[1:]} cannot hold"):
        write_image(tmp_path / name, torch.zeros(1, 1, width, dtype=torch.uint8, device=device))
    assert not list(tmp_path.iterdir())


def test_few_encoded_batches_wait_on_the_gpu(tmp_path, monkeypatch):
    take(KERNELS_ON_HOST, monkeypatch.setattr)
    go_on, files, queued = threading.Event(), Strips.files, []
    monkeypatch.setattr(Strips, "files", lambda *arguments: go_on.wait() and files(*arguments))
    with Writer({"img": tmp_path / "{index}.png"}) as writer:
        for number in range(6):
            if number == 4:
                threading.Timer(0.1, go_on.set).start()
            writer.write(Batch(torch.zeros(1, 3, 4, 4)))
            queued.append(go_on.is_set())
    assert queued == [False] * 4 + [True] * 2 and len(contents(tmp_path)) == 6


def test_a_gpu_that_cannot_run_the_kernels_gets_a_warning(monkeypatch):
    def refuse(*_):
        raise DeviceError("This GPU is too old.")

    monkeypatch.setattr(stills, "load_kernels", refuse)
    with pytest.warns(UserWarning, match="PNG is encoded on the CPU.*too old"):
        assert stills.kernels_for.__wrapped__(stills.png.SOURCE, torch.device("cuda:0")) is None
