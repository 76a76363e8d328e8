import gc
import itertools
import subprocess
import sys
import threading
import time
import weakref
from collections import OrderedDict, UserDict, defaultdict, namedtuple
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import DataLoader, TensorDataset

from framepipe import Batch, ConfigError, DeviceError, prefetch
from framepipe.adapters.copier import fill

Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True, slots=True)
class Frozen:
    value: object
    note: str = "kept"


class Graph:
    def __init__(self, edges):
        self.edges = edges

    def to(self, device):
        self.edges = self.edges.to(device, torch.float64)
        return self


def through(item, device):
    (result,) = prefetch([item], device)
    return result


def readers():
    return [thread for thread in threading.enumerate() if thread.name == "framepipe-prefetch"]


def numbers(count=None):
    return (torch.tensor(number) for number in itertools.islice(itertools.count(), count))


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda x: [1, x], lambda y: y[1]),
        (lambda x: (x,), lambda y: y[0]),
        (lambda x: Pair("a", x), lambda y: y.right),
        (lambda x: {"a": [{"b": (None, x)}]}, lambda y: y["a"][0]["b"][1]),
        (lambda x: OrderedDict(a=x), lambda y: y["a"]),
        (lambda x: defaultdict(list, a=x), lambda y: y["a"]),
        (lambda x: UserDict(a=x), lambda y: y["a"]),
        (lambda x: MappingProxyType({"a": x}), lambda y: y["a"]),
        (lambda x: SimpleNamespace(a=x), lambda y: y.a),
        (Frozen, lambda y: y.value),
    ],
)
def test_containers_keep_their_type_and_the_source_is_untouched(wrap, unwrap, device):
    array = np.arange(6).reshape(2, 3)
    item = wrap(array)
    result = through(item, device)
    assert type(result) is type(item)
    assert unwrap(result).device == device
    assert unwrap(result).tolist() == array.tolist()
    assert unwrap(item) is array


def test_what_is_no_tensor_is_left_as_it_is(device):
    plain = ["name", b"bytes", 3, None, np.float32(2), torch.Size([2, 3]), Frozen, range(3)]
    *same, names = through([*plain, np.array(["a", "b"])], device)
    assert same == plain
    assert list(map(type, same)) == list(map(type, plain))
    assert names.tolist() == ["a", "b"]


def test_fields_that_belong_on_the_host_stay_there(device):
    batch = Batch(torch.ones(2, 3, 4, 4), index=torch.arange(2), extra={"flow": torch.ones(2)})
    batch, packed = through((batch, pack_sequence([torch.ones(2), torch.ones(1)])), device)
    assert batch.img.device == batch.flow.device == packed.data.device == device
    assert batch.index.is_cpu and packed.batch_sizes.is_cpu


def test_an_unknown_object_moves_by_its_own_to(device):
    graph = Graph(torch.ones(2))
    moved = through(graph, device)
    assert (moved.edges.device, moved.edges.dtype) == (device, torch.float64)
    assert graph.edges.dtype == torch.float32


@given(
    order=st.permutations(range(3)),
    cuts=st.tuples(*[st.slices(4)] * 3),
    dtype=st.sampled_from(["?", "u1", "<u2", ">u2", "i4", "q", "Q", "f2", ">f4", "f8", "c8"]),
    repeat=st.booleans(),
)
def test_arrays_of_any_strides_arrive_whole(order, cuts, dtype, repeat, device):
    array = np.arange(64).astype(dtype).reshape(4, 4, 4).transpose(order)[cuts]
    if repeat:
        array = np.broadcast_to(array, (2, *array.shape))
    result = through(array, device)
    assert result.device == device
    assert (result.shape, result.itemsize, result.tolist()) == (array.shape, array.itemsize, array.tolist())


def test_tensors_of_any_layout_arrive_whole(device):
    base = torch.arange(120.0).reshape(2, 3, 4, 5)
    bases = [base, base.to(device), *([base.pin_memory()] if device.type == "cuda" else [])]
    views = [view for x in bases for view in (x[:, 1:, ::2], x.mT, x[:1].expand(3, 3, 4, 5), x[0, 0, 0, 1])]
    views += [base[:0], base.bfloat16(), base.to_sparse(), torch.nn.Parameter(base)]
    for result, view in zip(through(views, device), views, strict=True):
        assert result.device == device
        assert torch.equal(result.to_dense().cpu(), view.to_dense().cpu())
    last = through(base.contiguous(memory_format=torch.channels_last), device)
    assert last.is_contiguous(memory_format=torch.channels_last)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=3))
def test_a_copy_split_among_threads_is_whole(monkeypatch, shape):
    monkeypatch.setattr("framepipe.adapters.copier._WORTH_SPLITTING", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    source = torch.rand(shape).transpose(0, -1)
    assert torch.equal(fill(torch.zeros(source.shape), source), source)


@pytest.mark.parametrize("where", ["pageable", "pinned", "device"])
def test_a_source_may_refill_its_buffer(where, device):
    pinned = where == "pinned" and device.type == "cuda"
    buffer = torch.empty(1 << 20, pin_memory=pinned, device=device if where == "device" else "cpu")
    kept = list(prefetch((buffer.fill_(number) for number in range(12)), device))
    assert [batch.unique().tolist() for batch in kept] == [[number] for number in range(12)]


@pytest.mark.gpu
@pytest.mark.parametrize("made_on", ["cpu", "cuda"])
def test_a_backlogged_consumer_on_its_own_stream_reads_the_right_batches(made_on):
    source = (torch.full((1 << 20,), number, device=made_on) for number in range(40))
    with torch.cuda.stream(torch.cuda.Stream()):
        seen = []
        for batch in prefetch(source, "cuda"):
            torch.cuda._sleep(10_000_000)  # the batch is dropped long before the GPU gets to read it
            seen.append(torch.stack(batch.aminmax()))
        assert torch.stack(seen).tolist() == [[number, number] for number in range(40)]


@pytest.mark.gpu
def test_a_consumer_that_never_synchronises_holds_few_batches():
    host = torch.ones(32 << 20, dtype=torch.uint8)
    before = torch.cuda.memory_reserved()
    for _ in prefetch([host] * 60, "cuda"):
        torch.cuda._sleep(20_000_000)
    torch.cuda.synchronize()
    assert torch.cuda.memory_reserved() - before <= 12 * host.nbytes


def test_a_loader_keeps_its_length_attributes_and_epochs(device):
    loader = DataLoader(TensorDataset(torch.arange(10)), batch_size=4)
    batches = prefetch(loader, device)
    assert (len(batches), batches.dataset, batches.sampler) == (3, loader.dataset, loader.sampler)
    for _ in range(2):
        assert torch.cat([x for (x,) in batches]).tolist() == list(range(10))
    assert not readers()


def test_a_generator_has_no_length():
    batches = prefetch(numbers(0))
    with pytest.raises(TypeError, match="generator"):
        len(batches)
    assert batches and list(batches) == []


@pytest.mark.parametrize("error", [ValueError("bad row"), KeyboardInterrupt()])
def test_the_sources_error_comes_after_the_items_before_it(error, device):
    def failing():
        yield from numbers(3)
        raise error

    seen = []
    with pytest.raises(type(error)) as caught:
        for number in prefetch(failing(), device):
            seen.append(int(number))
    assert seen == [0, 1, 2]
    assert caught.value is error
    assert not readers()


def test_it_reads_ahead_and_no_further():
    read = threading.Semaphore(0)
    loop = iter(prefetch((read.release() for _ in itertools.count()), "cpu", ahead=3))
    assert not readers()
    next(loop)
    assert all(read.acquire(timeout=30) for _ in range(4))
    assert not read.acquire(timeout=0.1)
    del loop
    assert not readers()


def test_break_ends_the_thread_and_loses_nothing_of_a_generator(device):
    batches, seen = prefetch(numbers(), device), []
    for _ in range(3):
        seen += [int(number) for number in itertools.islice(batches, 4)]
        assert not readers()
    assert seen == list(range(12))


def test_break_does_not_wait_for_a_stuck_source_but_the_next_loop_does(monkeypatch):
    monkeypatch.setattr("framepipe.adapters.prefetch._PATIENCE_S", 0.01)
    stuck, freed, events = threading.Event(), threading.Event(), []

    class Source:
        def __iter__(self):
            events.append("start")
            yield 0
            stuck.set()
            freed.wait(30)
            time.sleep(0.05)
            events.append("read")
            yield 1

    source = Source()
    for _ in prefetch(source, "cpu"):
        stuck.wait(30)
        break
    assert events == ["start"]
    freed.set()
    assert list(prefetch(source, "cpu")) == [0, 1]
    assert events == ["start", "read", "start", "read"]
    assert not readers()


def test_batches_and_the_source_are_freed_without_the_garbage_collector(device):
    gc.disable()
    try:
        source = DataLoader(torch.arange(4), collate_fn=lambda rows: {"x": rows})
        held = [weakref.ref(batch["x"][0]) for batch in prefetch(source, device)] + [weakref.ref(source)]
        del source
        assert [each() for each in held] == [None] * 5
    finally:
        gc.enable()


def test_the_source_runs_in_the_consumers_grad_mode():
    with torch.no_grad():
        assert list(prefetch((torch.is_grad_enabled() for _ in range(1)), "cpu")) == [False]


def test_a_program_may_end_in_the_middle_of_a_loop(device):
    program = f"""
import torch, framepipe
loop = iter(framepipe.prefetch((torch.rand(600, 600).inverse() for _ in range(1000)), "{device}"))
print(next(loop).device)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout.strip()) == (0, str(device)), done.stderr


ENDINGS = """
import queue, threading, time, torch, framepipe
from framepipe.adapters import prefetch, source_thread

prefetch._PATIENCE_S, source_thread._IDLE_S = 0.01, 0.5
reached, left = threading.Semaphore(0), threading.Event()

def compute(seconds):
    reached.release()
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        torch.rand(200, 200).inverse()

def source(then):
    yield 0
    then()
    yield 1

def block():
    reached.release()
    queue.Queue().get()

def outlast_the_interruption():
    try:
        compute(1e9)
    finally:
        compute(2.5)

class SlowToFree:
    def __iter__(self):
        return source(lambda: (reached.release(), left.wait()))

    def __del__(self):
        compute(2.5)

def enter(items):
    loop = iter(framepipe.prefetch(items, "cpu"))
    next(loop)
    reached.acquire()
    return loop
"""


@pytest.mark.parametrize(
    "ending",
    [
        "loops = [enter(source(then)) for then in (block, lambda: compute(1e9), outlast_the_interruption)]",
        "enter(SlowToFree()).close(); left.set(); reached.acquire()",
    ],
    ids=["in the source", "freeing the source"],
)
def test_a_program_ends_cleanly_whatever_its_reader_is_doing(ending):
    program = f"{ENDINGS}\n{ending}\nraise SystemExit(7)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=50)
    assert (done.returncode, done.stderr) == (7, "")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: prefetch(numbers), "generator function must be called"),
        (lambda: prefetch([], "gpu"), "device is 'gpu'"),
        (lambda: prefetch([], ahead=0), "ahead is 0"),
    ],
)
def test_a_wrong_call_is_refused_at_once(call, message):
    with pytest.raises(ConfigError, match=message):
        call()


def test_a_missing_gpu_is_named():
    with pytest.raises(DeviceError, match="cuda:99"):
        list(prefetch([1], "cuda:99"))
