"""Following, through a run's processors, which depth is a distance and which is relative."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from framepipe.batch import Batch
from framepipe.pixel_meaning import DepthKind
from framepipe.process.depth import Ranged
from framepipe.process.fields import value_of
from framepipe.process.geometry import Points


class Kinds:
    def __init__(self) -> None:
        self._lost: dict[str, tuple[DepthKind, str]] = {}
        """By field, its last known kind, and the processor that then replaced it without saying."""
        self._warned_of_points = False

    @contextmanager
    def following(self, batch: Batch, processor: Any, name: str) -> Iterator[None]:
        """Around a processor's call: bring `depth_kinds` up to date with what it has replaced."""
        relative, own = getattr(processor, "relative", None), getattr(processor, "field", "depth")
        kinds, own = batch.depth_kinds, own if isinstance(own, str) else "depth"
        before = {field: value_of(batch, field) for field in (*kinds, own)}
        yield
        if batch.depth_kinds is not kinds:  # it has returned them itself
            return
        for field in (field for field, value in before.items() if value_of(batch, field) is not value):
            if field == own and isinstance(relative, bool):
                batch.depth_kinds = {**batch.depth_kinds, field: "relative" if relative else "distance"}
            elif field in kinds:
                self._lost[field] = kinds[field], name
                batch.depth_kinds = {key: kind for key, kind in batch.depth_kinds.items() if key != field}

    def tell(self, processor: Any, name: str, batch: Batch) -> None:
        """Before a built-in processor's call: guess aloud what neither its options nor the batch say."""
        if isinstance(processor, Ranged) and processor.relative is None:
            known = processor.field in batch.depth_kinds or value_of(batch, processor.field) is None
            processor.settle(batch, False if known else self._guess(processor, name))
        if isinstance(processor, Points) and not self._warned_of_points:
            known = processor.field in batch.depth_kinds
            if not known and self._lost.get(processor.field, ("",))[0] != "distance":
                _warn("points takes depth as metres, since no units_per_meter is set.")
            self._warned_of_points = True

    def _guess(self, processor: Ranged, name: str) -> bool:
        kind, replacer = self._lost.get(processor.field, (None, ""))
        if getattr(processor, "baseline", None) is not None:
            return False
        if processor.near is not None and processor.far is not None:
            return kind != "distance" and processor.near > processor.far
        if kind is None:
            _warn(
                f"Depth has no unit, so {name} takes it as relative: larger is nearer. If it is a distance,"
                f" set depth.units_per_meter; or state depth.relative, or the option relative of {name}."
            )
            return True
        _warn(
            f"Processor {replacer} has replaced {processor.field} without saying whether it is relative, so"
            f" {name} takes it as before: {'smaller' if kind == 'distance' else 'larger'} is nearer. Give the"
            f" processor an attribute relative, True or False; or state the option relative of {name}."
        )
        return kind != "distance"


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)
