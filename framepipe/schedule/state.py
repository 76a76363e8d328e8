"""The saved form of a place in the schedule."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from framepipe.errors import ConfigError

VERSION = 1

_START_AGAIN = "To go on from the start of an epoch instead, call pipe.set_epoch({}) and load no state."


class Place(NamedTuple):
    """Where all ranks go on: `position` samples into the order of `epoch`."""

    epoch: int = 0
    position: int = 0
    digest: str | None = None
    """Of that order, where it came from a user's sampler."""


def save(place: Place, order: Mapping[str, Any], data: Mapping[str, Any]) -> dict[str, Any]:
    """`place`, with the settings and the data that give it its meaning."""
    return {"version": VERSION, **place._asdict(), "order": _plain(order), "data": _plain(data)}


def load(state: object, order: Mapping[str, Any], data: Mapping[str, Any]) -> Place:
    """The place that `state` holds, provided that it means the same for these settings and data."""
    remedy = "Pass what pipe.state_dict() returned, unchanged."
    if not isinstance(state, Mapping) or "version" not in state:
        found = f"the keys {list(state)}" if isinstance(state, Mapping) else f"a {type(state).__name__}"
        raise ConfigError(f"This is not a Pipeline's state: found {found}.", remedy)
    if state["version"] != VERSION:
        raise ConfigError(
            f"The state has version {state['version']!r}, but this framepipe reads version {VERSION}.",
            "Upgrade framepipe to the release that saved it.",
        )
    for key, kind in (("epoch", int), ("position", int), ("order", Mapping), ("data", Mapping)):
        value = state.get(key)
        if not isinstance(value, kind) or (isinstance(value, int) and not 0 <= value < 2**62):
            raise ConfigError(f"The state is damaged: its {key} is {value!r}.", remedy)
    for what, saved, now in (("data", state["data"], data), ("settings", state["order"], order)):
        if changes := _changes(saved, _plain(now)):
            raise ConfigError(
                f"The state was saved with other {what}, so resuming would lose or repeat samples.",
                *changes,
                _START_AGAIN.format(state["epoch"]),
            )
    return Place(state["epoch"], state["position"], state.get("digest"))


def check_digest(place: Place, digest: str | None, key: str) -> None:
    """Refuse to resume in the middle of an order that the sampler did not give again."""
    if place.digest and digest and place.digest != digest:
        raise ConfigError(
            f"{key} gave another order for epoch {place.epoch} than when the state was saved"
            f" (saved {place.digest}, now {digest}), so resuming would lose or repeat samples.",
            "Give it a set_epoch(epoch) method that seeds it, or use shuffle: true",
            _START_AGAIN.format(place.epoch),
        )


def _changes(saved: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [
        f"{key}: saved {json.dumps(saved.get(key), default=repr)}, now {json.dumps(now.get(key))}"
        for key in {**now, **saved}
        if saved.get(key) != now.get(key)
    ]


def _plain(values: Mapping[str, Any]) -> Any:
    """A copy that equals itself after a trip through JSON."""
    return json.loads(json.dumps(values))
