"""Three sets with units of their own, drawn by weight, as batches of colour, metres and validity."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import torch
from torch.utils.data import ConcatDataset, DataLoader, Dataset, WeightedRandomSampler

from benchmarks.contenders.dataloader import Sample
from benchmarks.timing import steady, whole_epochs
from benchmarks.trial import Result, Trial, usable_cores
from benchmarks.usage import device_peak
from benchmarks.verify import verify
from framepipe import Batch, Pipeline
from framepipe.config.layer import merge
from framepipe.config.load import parse_settings

SETS = {"a": (4, 1000), "b": (3, 5000), "c": (1, 256)}
"""Each one's weight, and units to a metre. Its share of the files is its weight's, so none is read twice."""
_TOTAL = sum(weight for weight, _ in SETS.values())


def with_framepipe(trial: Trial) -> Result:
    mix = [
        {
            "name": name,
            "weight": weight,
            "depth": {"units_per_meter": unit},
            "start": part.start,
            "stop": part.stop,
        }
        for (name, (weight, unit)), part in zip(SETS.items(), _parts(trial), strict=True)
    ]
    keys = {"root": str(trial.folder), "img": "rgb", "depth": "depth", "mix": mix, "shuffle": True}
    keys |= {"batch_size": trial.batch_size, "device": trial.device}
    pipeline, last, seen = Pipeline(**merge(keys, parse_settings(trial.settings))), list[Batch](), list[str]()

    def epoch() -> Iterator[int]:
        seen.clear()
        for batch in pipeline:
            seen.extend(batch.source)
            yield len(batch.file)
        last[:] = [batch]

    with pipeline, device_peak(trial.device) as memory:
        result = whole_epochs(trial, epoch)
        stats = pipeline.stats()
    if Counter(seen) != {name: len(seen) * weight // _TOTAL for name, (weight, _) in SETS.items()}:
        raise ValueError(f"the sets' shares are {Counter(seen)}")
    result.decoders = stats["frames"]
    result.figures |= memory | {f"{stage}_s": seconds for stage, seconds in stats["seconds"].items()}
    result.checked = verify([_as_stored(batch) for batch in last], trial.folder / "depth")
    return result


def with_dataloader(trial: Trial) -> Result:
    """A worker a core and pinned memory. Depth travels in 16 bits, and becomes metres on the device."""
    cv2.setNumThreads(0)
    img, depth, parts = trial.files("rgb/*"), trial.files("depth/*"), _parts(trial)
    sets = [_Set(img[part], depth[part], unit) for part, (_, unit) in zip(parts, SETS.values(), strict=True)]
    weights = [
        weight / len(each)
        for each, (weight, _) in zip(sets, SETS.values(), strict=True)
        for _ in range(len(each))
    ]
    pinned = trial.device != "cpu"
    torch.empty(1, device=trial.device)  # batches would pile up while CUDA starts
    loader: DataLoader[Sample] = DataLoader(
        ConcatDataset(sets),
        trial.batch_size,
        sampler=WeightedRandomSampler(weights, 1 << 18),
        num_workers=usable_cores(),
        pin_memory=pinned,
    )

    def batches() -> Iterator[int]:
        while True:
            for batch in loader:
                colour, codes, units = (each.to(trial.device, non_blocking=pinned) for each in batch)
                metres = (codes.int() & 0xFFFF) / units[:, None, None]
                delivered = colour.permute(0, 3, 1, 2).flip(1), metres, metres > 0
                yield len(delivered[0])

    return steady(trial, batches(), burst=usable_cores(), ahead=1)


class _Set(Dataset[Sample]):
    def __init__(self, img: list[str], depth: list[str], unit: int) -> None:
        self._pairs, self._unit = list(zip(img, depth, strict=True)), torch.tensor(float(unit))

    def __len__(self) -> int:
        return len(self._pairs)

    def __getitem__(self, index: int) -> Sample:
        colour, codes = (np.asarray(cv2.imread(path, cv2.IMREAD_UNCHANGED)) for path in self._pairs[index])
        return torch.from_numpy(colour), torch.from_numpy(codes.view(np.int16)), self._unit


def _parts(trial: Trial) -> list[slice]:
    edges = np.cumsum([0, *(weight for weight, _ in SETS.values())]) * len(trial.files("rgb/*")) // _TOTAL
    return [slice(*pair) for pair in pairwise(edges.tolist())]


def _as_stored(batch: Batch) -> Batch:
    assert batch.depth is not None
    units = torch.tensor([SETS[name][1] for name in batch.source], device=batch.depth.device)
    return replace(batch, depth=(batch.depth * units[:, None, None, None]).round())
