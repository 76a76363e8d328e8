"""Two Ray Train workers on loopback take a few steps: `ray_train.py KEYS_AS_JSON FOLDER`."""

import json
import sys
from itertools import islice
from pathlib import Path

from framepipe.run.on_ray import connected


def work(config):
    import ray.train.torch
    import torch

    from framepipe import Pipeline

    pipe, seen = Pipeline(**config["keys"], shard="auto", device=ray.train.torch.get_device()), []
    model = ray.train.torch.prepare_model(torch.nn.Conv2d(3, 1, 1))
    for batch in islice(pipe, 3):
        (model(batch.img) - batch.depth).abs().mean().backward()  # waits for the other rank
        seen += batch.index.tolist()
    own = config["folder"] / f"rank{ray.train.get_context().get_world_rank()}"
    own.mkdir()
    result = {"seen": seen, "state": pipe.state_dict(), "address": ray.util.get_node_ip_address()}
    (own / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    keys, folder = json.loads(sys.argv[1]), Path(sys.argv[2])
    with connected(None):
        from ray.train import RunConfig, ScalingConfig
        from ray.train.torch import TorchTrainer

        TorchTrainer(
            work,
            train_loop_config={"keys": keys, "folder": folder},
            scaling_config=ScalingConfig(num_workers=2, resources_per_worker={"CPU": 0.25}),
            run_config=RunConfig(storage_path=str(folder / "runs")),
        ).fit()
