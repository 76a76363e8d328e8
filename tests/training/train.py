"""Trains a small depth model, alone or under torchrun, and goes on from a checkpoint if there is one.

Usage: train.py DATA FOLDER [STEP], where the last rank kills itself at STEP.
"""

import json
import os
import signal
import sys
from pathlib import Path

import torch
from torch import distributed

from framepipe import Pipeline

EPOCHS, GLOBAL_BATCH, SAVE_EVERY = 3, 4, 4


def train(data, folder, fatal_step=None):
    joined = distributed.is_initialized()
    rank, world_size = (distributed.get_rank(), distributed.get_world_size()) if joined else (0, 1)
    pipe = Pipeline(
        root=data,
        img={"path": "rgb", "dtype": "float32"},
        depth={"path": "depth", "units_per_meter": 1000},
        transforms=[{"random_crop": [16, 16]}, {"random_flip": 0.5}],
        batch_size=GLOBAL_BATCH // world_size,
        shuffle=True,
        shard="auto",
        device="cpu",
    )
    torch.manual_seed(0)
    model = torch.nn.Conv2d(3, 1, 3, padding=1)
    checkpoint, step = folder / "checkpoint.pt", 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        model.load_state_dict(saved["model"])
        pipe.load_state_dict(saved["data"])
        step = saved["step"]
    network = torch.nn.parallel.DistributedDataParallel(model) if joined else model
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
    with (folder / f"from{step}-rank{rank}.log").open("w", buffering=1) as log:
        for epoch in range(pipe.sampler.epoch, EPOCHS):
            pipe.set_epoch(epoch)
            for batch in pipe:
                step += 1
                if step == fatal_step and rank == world_size - 1:
                    os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
                errors = (network(batch.img) - batch.depth).square().mean((1, 2, 3))
                optimizer.zero_grad()
                (errors[~batch.repeated].sum() / pipe.config.batch_size).backward()
                optimizer.step()
                print(json.dumps([step, epoch, batch.index[~batch.repeated].tolist()]), file=log)
                if rank == 0 and step % SAVE_EVERY == 0:
                    torch.save(
                        {"model": model.state_dict(), "data": pipe.state_dict(), "step": step}, checkpoint
                    )
    if rank == 0:
        torch.save(model.state_dict(), folder / "final.pt")


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    train(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:]))
    distributed.destroy_process_group()
