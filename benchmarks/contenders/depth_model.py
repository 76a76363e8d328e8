"""A 1080p clip through a depth model and `stereo` to PNG frames, beside that model alone.

The model is Depth Anything V2 Small's architecture with seeded weights, which cost what trained ones do.
"""

import tempfile
from pathlib import Path
from typing import Any

import cv2
import torch

from benchmarks.contenders.pipeline import open_pipeline
from benchmarks.timing import clock, repeated
from benchmarks.trial import Result, Trial
from framepipe.process import EstimateDepth
from framepipe.run import run

FRAMES = 2048
MODEL_BATCHES = 16


def to_stereo_frames(trial: Trial) -> Result:
    """Whole runs, from listing the clip to the last file, with the model loaded beforehand."""
    with tempfile.TemporaryDirectory() as folder:
        save_seeded_model(Path(folder, "model"))
        estimate = EstimateDepth(model=str(Path(folder, "model")), device=trial.device)
        reports: list[Any] = []
        process = [estimate, {"stereo": {"range": "shot"}}]  # as the stereo command has it

        def whole_run(frames: int = FRAMES) -> int:
            output = {"stereo": Path(folder, str(len(reports)), "{name}.png")}
            keys: dict[str, Any] = {"stop": frames, "process": process, "output": output}
            reports.append(run(open_pipeline(trial, img="rgb.mp4", depth=None, **keys)))
            return int(reports[-1].samples)

        shapes = []
        with estimate.network.register_forward_pre_hook(
            lambda _, __, keys: shapes.append(keys["pixel_values"].shape), with_kwargs=True
        ):
            whole_run(2 * trial.batch_size)
        result = repeated(trial, whole_run)
        files = sorted(Path(folder, str(len(reports) - 1)).glob("*.png"))
        assert len(files) == reports[-1].samples
        last = cv2.imread(str(files[-1]))
        assert last is not None and last.shape == (trial.sizes.hd_height, 2 * trial.sizes.hd_width, 3)
        result.decoders = reports[-1].decoders
        result.figures["model_alone_rate"] = _alone(estimate.network, max(shapes))
    return result


@torch.no_grad()
def _alone(network: Any, shape: torch.Size) -> float:
    """On one batch that is already resized, normalised and on the device."""
    pixels = torch.randn(shape, device=network.device, dtype=network.dtype)
    network(pixel_values=pixels)
    start = clock()
    for _ in range(MODEL_BATCHES):
        network(pixel_values=pixels)
    return MODEL_BATCHES * shape[0] / (clock() - start)


def save_seeded_model(folder: Path, *, size: int = 518, tiny: bool = False, **keys: Any) -> None:
    """As the Hub's repository has it. `keys` change the configuration."""
    from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation, Dinov2Config
    from transformers import DPTImageProcessor as Processor

    width, layers = (12, 4) if tiny else (384, 12)
    backbone = Dinov2Config(
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=6,
        image_size=size,
        patch_size=14,
        out_indices=[layers * quarter // 4 for quarter in (1, 2, 3, 4)],
        reshape_hidden_states=False,
    )
    if tiny:
        keys = {"neck_hidden_sizes": [4] * 4, "fusion_hidden_size": 8, "head_hidden_size": 8, **keys}
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        config = DepthAnythingConfig(backbone_config=backbone, reassemble_hidden_size=width, **keys)
        model = DepthAnythingForDepthEstimation(config)
        # The usual small weights would leave a depth that rounds to nothing in half precision.
        for layer in model.modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d):
                layer.reset_parameters()
        model.head.conv3.weight.data.abs_().mul_(20)
        model.head.conv3.bias.data.fill_(0.1)
    model.save_pretrained(folder)
    Processor(
        size={"height": size, "width": size},
        keep_aspect_ratio=True,
        ensure_multiple_of=14,
        image_mean=[0.485, 0.456, 0.406],
        image_std=[0.229, 0.224, 0.225],
    ).save_pretrained(folder)
