"""Reading a pipeline's frames one by one, to look at them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from framepipe.config.schema import Config, Data

Progress = Callable[[int], AbstractContextManager[Callable[[int], None]]]
"""Takes the number of samples to come, and yields a function that counts some as done."""


def no_progress(total: int) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda samples: None)


def spread(total: int, count: int) -> list[int]:
    """Up to `count` of `range(total)`, evenly spaced from the first to the last."""
    return [round(each) for each in np.linspace(0, total - 1, min(count, total)).tolist()]


def frame_by_frame(config: Config, **keys: Any) -> Config:
    """`config` with a catalog row a batch, in order, on this process alone and in the default dtypes."""
    plain = {
        **_in_default_dtypes(config),
        "mix": tuple(
            each.model_copy(update=_in_default_dtypes(each) | {"weight": None}) for each in config.mix
        ),
        "epoch_samples": None,
        "window": None,
        "views": None,
        "batch_size": 1,
        "shuffle": False,
        "drop_last": False,
        "shard": "none",
        "cache": "none",
    }
    return config.model_copy(update=plain | keys)


def _in_default_dtypes(data: Data) -> dict[str, Any]:
    streams = {name: stream.model_copy(update={"dtype": None}) for name, stream in data.streams.items()}
    return {"img": streams.pop("img"), "depth": streams.pop("depth", None), "extra": streams}
