"""Each message that heads a section of docs/dataloader.md, and its answer."""

import gc
import multiprocessing
import traceback

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset, default_collate

from framepipe import ConfigError, DeviceError, Pipeline, prefetch, resident
from tests.training.datasets import Batches, Prefetched, Rows, ShardedByHand, holds_cuda_context
from tests.training.samples import RANDOM, flat

CAN_FORK = "fork" in multiprocessing.get_all_start_methods()
QUICKEST = "fork" if CAN_FORK else "spawn"
METHODS = ["fork", "spawn"] if CAN_FORK else ["spawn"]
needs_fork = pytest.mark.skipif(not CAN_FORK, reason="this system has no fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork", "ignore:This DataLoader will create")


@pytest.fixture(autouse=True)
def no_inherited_garbage():
    """A fork that collected earlier tests' CUDA objects would crash as it freed them."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def cuda():
    """CUDA is running, as it is once a model has been moved to the GPU."""
    return torch.zeros(1, device="cuda").device


def loader(dataset, method=QUICKEST, workers=1, batch_size=None, **options):
    return DataLoader(
        dataset, batch_size, num_workers=workers, multiprocessing_context=method, timeout=120, **options
    )


def failure(batches):
    with pytest.raises(RuntimeError) as caught:
        list(batches)
    traceback.clear_frames(caught.tb)  # or the workers would live on until a garbage collection
    return str(caught.value)


@pytest.mark.gpu
@needs_fork
@pytest.mark.parametrize("in_collate", [False, True])
@pytest.mark.parametrize("finish", ["cuda", "pin_memory"])
def test_plain_torch_fails_with_cuda_in_a_forked_worker(finish, in_collate, cuda):
    def collate(rows):
        return getattr(default_collate(rows)["x"], finish)()

    rows = loader(Rows(), batch_size=4, collate_fn=collate) if in_collate else loader(Rows(finish))
    assert ("Cannot re-initialize CUDA" if finish == "cuda" else "initialization error") in failure(rows)


@pytest.mark.gpu
def test_plain_torch_gives_a_spawned_worker_a_context_of_its_own(cuda):
    assert all(row["context"] for row in loader(Rows("pin_memory"), "spawn"))


@pytest.mark.parametrize("method", METHODS)
def test_prefetch_delivers_a_loaders_batches_and_no_worker_has_a_context(method, device):
    torch.zeros(1, device=device)
    batches = prefetch(loader(Rows(), method, batch_size=4, persistent_workers=True), device)
    next(iter(batches))
    first, second = batches
    assert first["x"].device == device
    assert first["x"].tolist() + second["x"].tolist() == list(range(8))
    assert not first["context"].any() and not second["context"].any()
    assert device.type == "cpu" or holds_cuda_context()


def test_a_break_ends_the_loaders_workers():
    before = set(multiprocessing.active_children())
    batches = prefetch(loader(Rows()), "cpu")
    for _ in batches:
        assert set(multiprocessing.active_children()) - before
        break
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.gpu
def test_plain_torch_now_pins_slices_but_not_overlapping_views(cuda):
    frames = torch.rand(4, 3, 8, 8)
    sliced, expanded = frames[1:, :, 2:6, ::2], frames[:1].expand(4, 3, 8, 8)
    assert torch.equal(sliced.pin_memory(), sliced)
    with pytest.raises(RuntimeError, match="more than one element of the written-to tensor"):
        expanded.pin_memory()
    for result, view in zip(prefetch([sliced, expanded]), (sliced, expanded), strict=True):
        assert torch.equal(result, view.to(cuda))


@pytest.mark.gpu
@needs_fork
def test_resident_batches_the_gpu_tensors_that_plain_torch_cannot(cuda):
    dataset = TensorDataset(torch.arange(8, device=cuda))
    assert "initialization error" in failure(loader(dataset, batch_size=4))
    assert "only dense CPU tensors can be pinned" in failure(DataLoader(dataset, pin_memory=True))
    batches = [x for (x,) in resident(*dataset.tensors, batch_size=4)]
    assert torch.equal(torch.cat(batches), dataset.tensors[0])


@pytest.mark.parametrize("kind", ["pipeline", "prefetch"])
def test_cuda_in_a_worker_gets_a_plain_error(kind, shot):
    dataset = Batches(Pipeline(**shot, device="cuda")) if kind == "pipeline" else Prefetched([1])
    (error,) = loader(dataset)
    assert isinstance(error, DeviceError)
    assert "DataLoader worker" in str(error) and "prefetch(loader)" in str(error)


@pytest.mark.gpu
@needs_fork
@pytest.mark.parametrize("kind", ["pipeline", "prefetch", "resident"])
def test_cuda_in_a_fork_gets_a_plain_error(kind, shot, cuda):
    source = {"pipeline": Pipeline(**shot), "prefetch": prefetch([1]), "resident": resident(torch.ones(2))}[
        kind
    ]
    list(source)
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(next(iter(Batches(source)))))
    child.start()
    assert ours.poll(60)
    error = ours.recv()
    child.join()
    assert isinstance(error, DeviceError) and "spawn" in str(error)


@pytest.mark.parametrize(("method", "count"), [(QUICKEST, 2), ("spawn", 1)])
def test_workers_share_a_cpu_pipeline_in_its_own_order_without_a_context(method, count, shot, device):
    torch.zeros(1, device=device)
    keys = {**shot, "batch_size": 4, "shuffle": True, "transforms": RANDOM, "device": "cpu"}
    workers = loader(Batches(Pipeline(**keys, shard="auto")), method, workers=count)
    batches, contexts = zip(*prefetch(workers, device), strict=True)
    assert flat(batches) == flat(Pipeline(**keys))
    assert batches[0].img.device == device
    assert not any(contexts)


def test_workers_neither_repeat_nor_lose_data_unasked(shot):
    def numbers(dataset):
        return sorted(index for batch, _ in loader(dataset, workers=2) for index in batch.index.tolist())

    keys = {**shot, "batch_size": 4, "device": "cpu"}
    error, _ = loader(Batches(Pipeline(**keys)), workers=2)
    assert isinstance(error, ConfigError) and "2 DataLoader workers" in str(error)
    assert numbers(ShardedByHand(keys)) == list(range(23))
    assert numbers(Batches(Pipeline(**keys, shard={"rank": 0, "world_size": 2}))) == list(range(0, 23, 2))
    assert numbers(Batches(Pipeline(**keys, shard="none"))) == sorted([*range(23)] * 2)
