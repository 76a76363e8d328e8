"""How a loop ends, and what it does about damaged files."""

import gc
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
import torch

from framepipe import DecodeError, Error, Pipeline
from framepipe.decode.block import Block
from tests.loader import numbered
from tests.loader.numbered import assert_right, delivered


def resources(device):
    process = psutil.Process()
    return {
        "threads": sorted(thread.name for thread in threading.enumerate()),
        "files": sorted(file.path for file in process.open_files() if "sample_media" in file.path),
        "blocks": sum(type(each) is Block for each in gc.get_objects()),
        "device bytes": torch.cuda.memory_allocated() // 2**20 if device.type == "cuda" else 0,
    }


def by_finishing(pipe):
    for _ in pipe:
        pass


def by_break(pipe):
    for batch in pipe:
        if batch.index[0] == 2:
            break


def by_exception(pipe):
    with pytest.raises(KeyboardInterrupt):
        for _ in pipe:
            raise KeyboardInterrupt


def by_dropping(pipe):
    next(iter(pipe))


def by_closing(pipe):
    batches = iter(pipe)
    next(batches)
    pipe.close()
    with pytest.raises(Error, match="closed"):
        next(batches)


@pytest.mark.parametrize("end", [by_finishing, by_break, by_exception, by_dropping, by_closing])
@pytest.mark.parametrize(("img", "depth"), [("rgb", "depth"), ("jpeg", "depth"), ("rgb.mp4", "depth.mkv")])
def test_every_end_leaves_nothing_behind(sample_media, device, end, img, depth):
    pipe = Pipeline(root=sample_media, img=img, depth=depth, device=device, threads=2)
    pipe.fetch([0])
    pipe.close()
    gc.collect()
    gc.disable()  # what only the cycle collector frees is not freed promptly
    try:
        before = resources(device)
        end(pipe)
        assert resources(device) == before
    finally:
        gc.enable()
    assert sum(len(batch.file) for batch in pipe) == 24


@pytest.mark.parametrize("ending", ["exit", "interrupt"])
def test_a_process_ends_cleanly_in_the_middle_of_a_loop(sample_media, device, ending):
    if ending == "interrupt" and sys.platform == "win32":
        pytest.skip("Windows cannot send Ctrl-C to one process")
    script = (
        "import sys, framepipe\n"
        "pipe = framepipe.Pipeline(root=sys.argv[1], img='rgb.mp4', depth='depth', device=sys.argv[2])\n"
        "batches = iter(pipe)\n"
        "print(next(batches).index, flush=True)\n"
        "while sys.argv[3] == 'interrupt':\n"
        "    list(pipe)\n"
    )
    command = [sys.executable, "-c", script, sample_media, str(device), ending]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        assert child.stdout.readline() == "tensor([0])\n"
        if ending == "interrupt":
            time.sleep(0.2)
            child.send_signal(signal.SIGINT)
        errors = child.communicate(timeout=60)[1]
    if ending == "exit":
        assert (child.returncode, errors) == (0, "")
    else:
        assert (child.returncode, errors.splitlines()[-1]) == (-signal.SIGINT, "KeyboardInterrupt")


def test_read_ahead_stays_within_the_memory_limit(tmp_path, route):
    frame_bytes = 100 * 100 * 5
    pipe = Pipeline(
        **numbered.write(tmp_path, 60, (100, 100)), **route, memory_limit=12 * frame_bytes, threads=16
    )
    for count, _ in enumerate(pipe, 1):
        if count % 20 == 0:
            time.sleep(0.2)
        assert sum(pipe.stats()["frames"]["img"].values()) <= count + 12


# Twice the lanes' work with its scratch, which is under twice these frames' size; or 24 frames with theirs.
@pytest.mark.parametrize(("output", "most"), [({}, 2 * 2 * 16 * 3), ({"img": "a.mp4"}, 24 * 3)])
def test_a_long_epoch_reads_no_further_ahead_than_its_decoders_or_encoder_need(tmp_path, output, most):
    pipe = Pipeline(**numbered.write(tmp_path, 400, (100, 100)), device="cpu", threads=2, output=output)
    for count, _ in enumerate(pipe, 1):
        if count % 50 == 0:
            time.sleep(0.05)
        assert sum(pipe.stats()["frames"]["img"].values()) <= count + most


def test_windows_in_a_samplers_order_stay_within_the_memory_limit(fifty):
    order = [(7 * step) % 20 for step in range(20)]
    pipe = Pipeline(**fifty, device="cpu", window={"length": 5, "dilation": 7}, sampler=order, memory_limit=1)
    next(iter(pipe))
    assert pipe.stats()["frames"]["img"] == {"opencv": 5}


def test_an_error_or_a_close_frees_the_frames_at_once(tmp_path):
    keys = numbered.write(tmp_path, 30) | {"device": "cpu"}
    damage(tmp_path, 10)
    gc.collect()
    before = resources(torch.device("cpu"))["blocks"]
    with pytest.raises(DecodeError) as caught:
        list(Pipeline(**keys))
    pipe = Pipeline(**keys, cache="host")
    next(batches := iter(pipe))
    pipe.close()
    assert caught.value and batches
    assert resources(torch.device("cpu"))["blocks"] <= before + 2  # the failed batch's own


def test_the_collector_may_end_a_loop_while_a_lock_is_held(fifty):
    pipe = Pipeline(**fifty, device="cpu")
    cycle = [iter(pipe)]
    cycle.append(cycle)
    next(cycle[0])
    with pipe._stats._lock:
        del cycle
        gc.collect()
    assert delivered(pipe) == list(range(50))


IN_A_LOOP = """
import faulthandler, os, signal, sys, threading, framepipe
from framepipe.loader.progress import Progress
faulthandler.dump_traceback_later(100, exit=True)
pipe = framepipe.Pipeline(img=sys.argv[1], device="cpu", memory_limit="1MB")
"""


@pytest.mark.parametrize("lock", ["self._changed", "pipe._stats._lock"])
def test_a_signal_handler_may_close_the_pipeline_while_the_loop_holds_a_lock(sample_media, lock):
    program = f"""{IN_A_LOOP}
signal.signal(signal.SIGTERM, lambda *_: pipe.close())
def interrupted(self, position, release=Progress.release):
    with {lock}:
        signal.raise_signal(signal.SIGTERM)
    for thread in threading.enumerate():
        if thread.name == "framepipe-read":
            thread.join()
    release(self, position)
Progress.release = interrupted
try:
    list(pipe)
except framepipe.Error as error:
    print(error)
"""
    run = subprocess.run(
        [sys.executable, "-c", program, sample_media / "rgb"], capture_output=True, text=True
    )
    assert (run.returncode, run.stderr) == (0, "")
    assert "closed during this loop" in run.stdout


def test_a_signal_handler_may_count_and_close_while_a_lock_of_all_pipelines_is_held(sample_media):
    program = f"""{IN_A_LOOP}
from framepipe.loader import pipeline, stats
pipeline._CLOSE_PATIENCE_S, counting, held = 0.01, threading.Event(), threading.Event()
next(batches := iter(pipe))
def count(*arguments, count=stats.Stats.count):
    counting.set(), held.wait(), count(*arguments)
stats.Stats.count = count
threading.Thread(target=list, args=[batches]).start()
threading.excepthook = lambda failure: None
signal.signal(signal.SIGTERM, lambda *_: (pipe.stats(), pipe.close()))
counting.wait()
with stats.Stats._lock:
    held.set()
    signal.raise_signal(signal.SIGTERM)
"""
    run = subprocess.run(
        [sys.executable, "-c", program, sample_media / "rgb"], capture_output=True, text=True
    )
    assert (run.returncode, run.stderr) == (0, "")


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_fork_goes_on_though_a_thread_was_counting(sample_media):
    program = f"""{IN_A_LOOP}
pipe._stats._lock.acquire()
if not os.fork():
    signal.alarm(100)
    print(len(list(pipe)) == pipe.stats()["batches"] == len(pipe), flush=True)
    os._exit(0)
os.wait()
"""
    run = subprocess.run(
        [sys.executable, "-c", program, sample_media / "rgb"], capture_output=True, text=True
    )
    assert run.stdout == "True\n"


def damage(folder, *numbers):
    for number in numbers:
        path = folder / "depth" / f"{number}.png"
        path.write_bytes(path.read_bytes()[:-30])


@pytest.mark.parametrize("harm", [damage, lambda folder, number: (folder / f"depth/{number}.png").unlink()])
def test_a_damaged_file_is_named_after_the_batches_before_it(tmp_path, route, harm):
    pipe = Pipeline(**numbered.write(tmp_path, 30), **route, batch_size=4)
    harm(tmp_path, 21)
    seen = []
    with pytest.raises(DecodeError, match=r"depth.21\.png"):
        for batch in pipe:
            assert_right(batch)
            seen += batch.index.tolist()
    assert seen == list(range(20))
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("framepipe")]


def test_skip_drops_whole_samples_and_reports_them(tmp_path, route, caplog):
    keys = numbered.write(tmp_path, 12) | route | {"batch_size": 2, "on_error": "skip"}
    damage(tmp_path, 3, 10, 11)
    pipe = Pipeline(**keys, max_skipped=3)
    assert delivered(pipe) == delivered(pipe) == [0, 1, 2, 4, 5, 6, 7, 8, 9]
    first = pipe.stats()["skipped"][0]
    assert (first["index"], first["file"]) == (3, str(tmp_path / "rgb" / "3.png"))
    assert str(tmp_path / "depth" / "3.png") in first["error"] and "Skipped sample 11" in caplog.text
    with pytest.raises(DecodeError, match=r"(?s)max_skipped \(2\).*11\.png"):
        list(Pipeline(**keys, max_skipped=2))
    with pytest.raises(DecodeError, match=r"3\.png"):
        pipe.fetch([3])


def test_skip_keeps_ranks_in_step(tmp_path, route):
    keys = numbered.write(tmp_path, 12) | route | {"batch_size": 2, "on_error": "skip"}
    damage(tmp_path, 0, 4, 6)
    batches = list(Pipeline(**keys, shard={"rank": 0, "world_size": 2}))
    assert [batch.repeated.tolist() for batch in batches] == [[False, True], [True, True], [False, False]]
    for batch in batches:
        assert_right(batch)


def test_frames_read_ahead_give_the_garbage_collector_no_object_each(tmp_path):
    pipe = Pipeline(**numbered.write(tmp_path, 400), device="cpu", threads=16, batch_size=16)
    delivered(pipe)
    gc.collect()
    before, batches = len(gc.get_objects()), iter(pipe)
    next(batches)
    while any(sum(counts.values()) < 800 for counts in pipe.stats()["frames"].values()):
        time.sleep(0.01)
    gc.collect()
    assert (
        len(gc.get_objects()) - before < 2000
    )  # tasks and threads, of which there are far fewer than frames


def test_importing_and_looping_install_no_hook_in_the_collector(fifty):
    delivered(Pipeline(**fifty, device="cpu"))
    assert not [hook for hook in gc.callbacks if getattr(hook, "__module__", "").startswith("framepipe")]
