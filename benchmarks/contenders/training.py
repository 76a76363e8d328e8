"""What loading costs a model that trains on the same GPU."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torchvision

from benchmarks.contenders.pipeline import load
from benchmarks.timing import steady
from benchmarks.trial import Result, Trial
from framepipe import prefetch

FRAME = (3, 480, 640)
Step = Callable[[torch.Tensor], None]


def train(trial: Trial, *, model: str, **keys: Any) -> Result:
    """Steps fed by a `Pipeline`, beside steps on one batch that is already on the GPU."""
    step = _training_step(model, trial)
    ready = torch.randint(256, (trial.batch_size, *FRAME), dtype=torch.uint8, device=trial.device)
    alone = _time(trial, step, itertools.repeat(ready))
    result = load(trial, step=lambda batch: step(batch.img), **keys)
    result.figures["step_alone_rate"] = alone.rate.median
    return result


def hidden_copies(trial: Trial) -> Result:
    """Steps fed float32 batches in ordinary host memory: by `prefetch`, by `.to(device)`, and not at all."""
    step = _training_step("resnet18", trial)
    batches = [torch.rand(trial.batch_size, *FRAME) * 255 for _ in range(2)]
    alone = _time(trial, step, itertools.repeat(batches[0].to(trial.device)))
    plain = _time(trial, step, (batch.to(trial.device) for batch in itertools.cycle(batches)))
    result = _time(trial, step, prefetch(itertools.cycle(batches), device=trial.device))
    result.figures = {"step_alone_rate": alone.rate.median, "plain_copy_rate": plain.rate.median}
    return result


def _time(trial: Trial, step: Step, batches: Iterable[torch.Tensor]) -> Result:
    def train_on(batch: torch.Tensor) -> int:
        step(batch)
        return len(batch)

    return steady(trial, map(train_on, batches))


def _training_step(name: str, trial: Trial) -> Step:
    with torch.device(trial.device):
        model = torchvision.models.get_model(name).to(memory_format=torch.channels_last)
        labels = torch.randint(1000, (trial.batch_size,))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step(img: torch.Tensor) -> None:
        with torch.autocast("cuda", torch.bfloat16):
            scores = model(img.to(torch.bfloat16, memory_format=torch.channels_last) / 255)
            loss = torch.nn.functional.cross_entropy(scores, labels[: len(img)])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step
