"""Checks for the arguments of `prefetch` and `resident`, which take no schema."""

from numbers import Integral

import torch

from framepipe.errors import ConfigError


def check_count(name: str, value: object, least: int = 1) -> int:
    """`value` as a whole number of at least `least`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ConfigError(f"{name} is {value!r}.", f"Use a whole number, from {least}.")
    return int(value)


def check_device(device: str | int | torch.device) -> str:
    """The name of `device`, or "auto". A bare number is a GPU's, as in torch."""
    name = f"cuda:{device}" if isinstance(device, int) else str(device)
    try:
        return name if name == "auto" else str(torch.device(name))
    except RuntimeError:
        raise ConfigError(f"device is {device!r}.", "Use auto, cpu, cuda or cuda:N.") from None
