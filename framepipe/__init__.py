"""Paired image and depth frames, from folders and videos, as PyTorch batches on the GPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from framepipe.errors import ConfigError, DecodeError, DeviceError, Error, OutputError, PairingError

if TYPE_CHECKING:
    from framepipe.adapters.prefetch import prefetch
    from framepipe.adapters.resident import resident
    from framepipe.batch import Batch
    from framepipe.loader.pipeline import Pipeline

__version__ = "0.2.0"

__all__ = [
    "Batch",
    "ConfigError",
    "DecodeError",
    "DeviceError",
    "Error",
    "OutputError",
    "PairingError",
    "Pipeline",
    "prefetch",
    "resident",
]

# These import torch, which takes seconds that `framepipe --help` should not spend.
_LAZY = {
    "Batch": "framepipe.batch",
    "Pipeline": "framepipe.loader.pipeline",
    "prefetch": "framepipe.adapters.prefetch",
    "resident": "framepipe.adapters.resident",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'framepipe' has no attribute {name!r}")
        return getattr(import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return __all__
