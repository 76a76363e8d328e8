"""Shuffled batches of a small table that is already on the device."""

import itertools

import torch
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.timing import steady, whole_epochs
from benchmarks.trial import Result, Trial
from framepipe import resident

FEATURES = 128


def with_resident(trial: Trial) -> Result:
    loader = resident(*_table(trial), batch_size=trial.batch_size, shuffle=True, device=trial.device)
    return whole_epochs(trial, lambda: (len(labels) for _, labels in loader))


def with_dataloader(trial: Trial) -> Result:
    loader = DataLoader(TensorDataset(*_table(trial)), trial.batch_size, shuffle=True)
    return steady(trial, (len(labels) for _ in itertools.count() for _, labels in loader))


def _table(trial: Trial) -> tuple[torch.Tensor, torch.Tensor]:
    with torch.device(trial.device):
        return torch.randn(trial.sizes.many, FEATURES), torch.randint(10, (trial.sizes.many,))
