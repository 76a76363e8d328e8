"""Depth from pictures alone, with a model from transformers."""

import inspect
import os
from dataclasses import InitVar, dataclass
from itertools import groupby
from typing import Any, Literal

import torch
from torch import Tensor

from framepipe import extras
from framepipe.batch import Batch
from framepipe.config.output import DEFAULT_MODEL
from framepipe.convert.tone_map import tone_map
from framepipe.device.resolve import resolve_device
from framepipe.errors import ConfigError
from framepipe.process.fields import mask_name
from framepipe.process.pictures import colours, refuse_normalized

_GIVE_DISTANCES = ("depth_pro", "glpn", "zoedepth")
_DEPTH_CAMERA = ("depth_intrinsics", "depth_distortion", "depth_to_img")
_NO_CODE = {"trust_remote_code": False}


class ModelError(ConfigError):
    """The model cannot be used, whatever the frames."""


@dataclass(kw_only=True)
class EstimateDepth:
    """Adds `depth`, at the size that the model works in. The model is loaded when this is made."""

    model: str = DEFAULT_MODEL
    """A name on the Hugging Face Hub, or a folder that `save_pretrained` wrote."""
    relative: bool | None = None
    """Whether larger values are nearer. By default the model's configuration decides."""
    dtype: Literal["float16", "bfloat16", "float32"] | None = None
    """What the model computes in: by default float16 on a GPU, and float32 on the CPU."""
    field: str = "depth"
    device: InitVar[torch.device | str] = "auto"

    def __post_init__(self, device: torch.device | str) -> None:
        if not extras.is_installed("models"):
            raise extras.MissingExtraError(
                "estimate_depth needs the models extra.",
                extras.install_command("models"),
                "If you have depth already, give it as the depth stream (--depth) instead.",
            )
        self.model = os.path.expanduser(self.model)
        config = self._load("AutoConfig")
        self._check_kind(config)
        if self.relative is None:
            self.relative = self._gives_relative(config)
        self._device = resolve_device(str(device))
        self._dtype = getattr(torch, self.dtype or ("float16" if self._device.type == "cuda" else "float32"))
        self._processor = self._load("AutoImageProcessor")
        network, found = self._load(
            "AutoModelForDepthEstimation", dtype=self._dtype, output_loading_info=True
        )
        # Published checkpoints lack some layers that never run, but none of those is in the head.
        if untrained := sorted(key for key in found["missing_keys"] if "head." in key):
            raise ModelError(
                f"The model '{self.model}' has no weights for {untrained[0]}, so its depth would be noise.",
                "Name a model that was trained for depth.",
            )
        self.network = network.to(self._device).eval()
        for module in network.modules():
            if type(module).__name__ == "Dinov2Embeddings":
                module.interpolate_pos_encoding = _LastPositions(module)

    @torch.no_grad()
    def __call__(self, batch: Batch) -> dict[str, Any]:
        pictures = _as_displayed(batch).flatten(0, -4).to(self._device)
        pixels = self._processor(images=pictures, return_tensors="pt", input_data_format="channels_first")
        outputs = self.network(pixel_values=pixels["pixel_values"].to(self._dtype))
        depth = self._finished(outputs, pictures).unflatten(0, batch.img.shape[:-3]).unsqueeze(-3)
        valid = depth.isfinite() if self.relative else depth.isfinite() & (depth > 0)
        return {
            self.field: depth.where(valid, 0),
            mask_name(self.field): valid,
            "depth_kinds": {**batch.depth_kinds, self.field: "relative" if self.relative else "distance"},
            **dict.fromkeys(_DEPTH_CAMERA if self.field == "depth" else ()),
        }

    def _finished(self, outputs: Any, pictures: Tensor) -> Tensor:
        """Some models leave work to their processor: cutting off padding, or scaling by the field of view."""
        finish, sizes = self._processor.post_process_depth_estimation, {}
        outputs.predicted_depth = outputs.predicted_depth.float()
        if "source_sizes" in inspect.signature(finish).parameters:
            sizes["source_sizes"] = [pictures.shape[-2:]] * len(pictures)
        if getattr(outputs, "field_of_view", None) is not None:
            sizes["target_sizes"] = [outputs.predicted_depth.shape[-2:]] * len(pictures)
        return torch.stack([each["predicted_depth"] for each in finish(outputs, **sizes)])

    def _load(self, auto_class: str, **keys: Any) -> Any:
        import transformers

        try:
            return getattr(transformers, auto_class).from_pretrained(self.model, **_NO_CODE, **keys)
        except Exception as error:  # the hub, its HTTP client and each file's reader have their own
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            if "trust_remote_code" in str(error):
                raise ModelError(
                    f"The model '{self.model}' needs code of its own, which estimate_depth never runs.",
                    "If you trust it, load it in a processor of your own.",
                ) from error
            if os.path.isdir(self.model):
                raise ModelError(
                    f"The model in '{self.model}' cannot be loaded: {cause}",
                    "The folder needs config.json, preprocessor_config.json and the whole weights.",
                ) from error
            raise ModelError(
                f"The model '{self.model}' is no folder here, and could not be downloaded: {cause}",
                "Check its name and the network; or download it elsewhere, and name its folder.",
            ) from error

    def _check_kind(self, config: Any) -> None:
        from transformers import MODEL_FOR_DEPTH_ESTIMATION_MAPPING as DEPTH_MODELS

        others = [name for name in config.architectures or () if not name.endswith("ForDepthEstimation")]
        if others or type(config) not in DEPTH_MODELS:
            raise ModelError(
                f"The model '{self.model}' is a {[*others, config.model_type][0]}, which gives no depth.",
                f"Name a transformers model for depth estimation, such as {DEFAULT_MODEL}",
            )

    def _gives_relative(self, config: Any) -> bool:
        if stated := getattr(config, "depth_estimation_type", None):
            return bool(stated == "relative")
        if config.model_type == "dpt":  # MiDaS, but for the heads that were trained on DINOv2 in metres
            return getattr(getattr(config, "backbone_config", None), "model_type", None) != "dinov2"
        if config.model_type in _GIVE_DISTANCES:
            return False
        raise ModelError(
            f"The model '{self.model}' does not say whether it gives metres or relative depth.",
            "Set the option relative of estimate_depth: true if larger values are nearer.",
        )


class _LastPositions:
    """DINOv2 resizes its position embeddings for every batch, which takes a GPU as long as a frame does."""

    def __init__(self, embeddings: Any) -> None:
        self._embeddings = embeddings
        self._last: tuple[object, Tensor] | None = None
        embeddings.register_load_state_dict_post_hook(self._forget)

    def _forget(self, *_: object) -> None:
        self._last = None

    def __call__(self, tokens: Tensor, *size: int) -> Tensor:
        key, last = (size, tokens.dtype, tokens.device), self._last
        if last is None or last[0] != key or torch.is_grad_enabled():
            last = key, type(self._embeddings).interpolate_pos_encoding(self._embeddings, tokens, *size)
        self._last = None if torch.is_grad_enabled() else last  # training changes them
        return last[1]


def _as_displayed(batch: Batch) -> Tensor:
    """The uint8 pictures that a model was trained on: HDR as stored looks grey and flat."""
    if batch.hdr is None:
        return colours(batch.img, "estimate_depth")
    refuse_normalized(batch.img, "estimate_depth")
    runs = [(hdr, len(list(run))) for hdr, run in groupby(batch.hdr)]
    parts = []
    for (hdr, _), part in zip(runs, batch.img.split([length for _, length in runs]), strict=True):
        if hdr is None:
            parts.append(colours(part, "estimate_depth"))
            continue
        codes = part.int() * 257 if part.dtype == torch.uint8 else (part.float() * 65535).round_().int()
        parts.append(tone_map(codes.clamp_(0, 65535).flatten(0, -4), 16, hdr, 8).view(part.shape))
    return torch.cat(parts)
