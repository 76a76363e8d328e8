"""Tasks that take turns, fail or cannot start, and how far a reader runs ahead."""

import threading
import time
from concurrent.futures import Future

import numpy as np
import pytest

from framepipe import Pipeline
from framepipe.decode.arrays.decoder import Arrays
from framepipe.decode.stills.opencv import OpenCv
from framepipe.loader import progress, source_reader
from tests.loader.numbered import delivered


def within_seconds(pipe, work):
    """What `work` gives or raises. A hang is a `TimeoutError`."""
    future = Future()

    def run():
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    with pipe:
        return future.result(20)


def stack(folder, count):
    np.save(path := folder / "stack.npy", np.arange(count, dtype=np.uint8).repeat(64).reshape(count, 8, 8))
    return {"img": path, "device": "cpu", "threads": 2}


def test_a_failed_task_does_not_hold_up_the_earlier_samples_of_its_clip(tmp_path, monkeypatch):
    decode = Arrays.decode

    def failing(self, request):
        if 0 in request.numbers:
            raise MemoryError("no room")
        return decode(self, request)

    monkeypatch.setattr(Arrays, "decode", failing)
    pipe, seen = Pipeline(**stack(tmp_path, 64), shuffle=True, seed=1), []
    with pytest.raises(MemoryError, match="no room"):
        within_seconds(pipe, lambda: seen.extend(batch.index.item() for batch in pipe))
    assert seen and 0 not in seen


def test_many_cached_frames_may_follow_one_that_is_being_decoded(tmp_path, monkeypatch):
    np.save(path := tmp_path / "stack.npy", np.zeros((1200, 8, 8), np.uint8))
    pipe = Pipeline(img=path, device="cpu", threads=2, cache="host")
    pipe.fetch(range(2, 1200))
    decode, start, all_started = Arrays.decode, progress.Progress.start, threading.Event()

    def starting(self, task, started, turn):
        start(self, task, started, turn)
        if started == 1200:
            all_started.set()

    monkeypatch.setattr(progress.Progress, "start", starting)
    monkeypatch.setattr(Arrays, "decode", lambda *given: all_started.wait(10) and decode(*given))
    assert within_seconds(pipe, lambda: pipe.fetch(range(1200))).index.tolist() == [*range(1200)]


def refuse_threads(monkeypatch, name, allowed):
    start, started = threading.Thread.start, []

    def limited(thread):
        if thread.name == name:
            started.append(thread)
            if len(started) > allowed:
                raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", limited)


def test_a_decoder_makes_do_with_the_threads_that_the_system_allows(fifty, monkeypatch):
    refuse_threads(monkeypatch, "framepipe-opencv", 1)
    pipe = Pipeline(**fifty, device="cpu", threads=8, batch_size=16)
    assert within_seconds(pipe, lambda: delivered(pipe)) == [*range(50)]


def test_a_decoder_that_gets_no_thread_is_an_error(fifty, monkeypatch):
    refuse_threads(monkeypatch, "framepipe-opencv", 0)
    pipe = Pipeline(**fifty, device="cpu")
    with pytest.raises(RuntimeError, match="new thread"):
        within_seconds(pipe, lambda: delivered(pipe))


def test_a_reader_of_cached_frames_does_not_lay_out_the_whole_epoch(fifty, monkeypatch):
    monkeypatch.setattr(source_reader, "_SPAN_USES", 5)
    with Pipeline(**fifty, device="cpu", cache="host") as pipe:
        delivered(pipe)
        for count, _ in enumerate(pipe, 1):
            time.sleep(0.2 * (count == 1))
            assert pipe.stats()["frames"]["img"]["cache"] <= count + 3 * 5


def test_blocks_that_share_their_memory_are_charged_for_it_once(fifty, monkeypatch):
    """As the GPU's JPEG decoders give frames of mixed sizes."""
    decode, finish, charged = OpenCv.decode, progress.Progress.finish, []

    def frame_by_frame(self, request):
        decoded = decode(self, request)
        decoded.blocks = [
            (block.rows(at, at + 1), [row]) for block, rows in decoded.blocks for at, row in enumerate(rows)
        ]
        return decoded

    def finishing(self, task):
        charged.append(task.held)
        finish(self, task)

    monkeypatch.setattr(OpenCv, "decode", frame_by_frame)
    monkeypatch.setattr(progress.Progress, "finish", finishing)
    assert delivered(Pipeline(**fifty, device="cpu", threads=1, batch_size=10)) == [*range(50)]
    assert sum(charged) == 50 * 24 * 32 * 5


def test_a_large_clip_is_charged_in_full_after_cached_frames_of_a_small_one(tmp_path, monkeypatch):
    for name, side in (("a", 8), ("b", 400)):
        np.save(tmp_path / f"{name}.npy", np.zeros((4, side, side), np.uint8))
    pipe = Pipeline(img=[tmp_path / "a.npy", tmp_path / "b.npy"], device="cpu", cache="host")
    pipe.fetch(range(4))
    finish, short = progress.Progress.finish, []

    def finishing(self, task):
        short.append(task.held > task.reserved)
        finish(self, task)

    monkeypatch.setattr(progress.Progress, "finish", finishing)
    assert [batch.img.shape[-1] for batch in pipe.batches([4, 0, 5, 1])] == [400, 8, 400, 8]
    assert short == [False] * 4
