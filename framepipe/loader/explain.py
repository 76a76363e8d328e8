"""Which decoder each stream gets, and why."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from framepipe.catalog.source import Media
from framepipe.decode.choose import candidates
from framepipe.decode.protocol import Declined, Request
from framepipe.device.transfer import side_stream
from framepipe.loader.supply import Supply

if TYPE_CHECKING:
    from framepipe.loader.engine import Engine


@dataclass(frozen=True)
class Explanation:
    decoder: str
    why: str


class Explanations(dict[str, Explanation]):
    """By stream. Prints as a line for each."""

    def __str__(self) -> str:
        return "\n".join(f"{stream}: {each.decoder}. {each.why}" for stream, each in self.items())


def explain(engine: "Engine") -> Explanations:
    """Found by trying each stream's first frame, since some decoders can only tell by trying."""
    engine.loop_started()
    try:
        found = {
            name: each
            for supply in engine.supplies
            for each in [_explain(engine, supply)]
            for name in supply.streams
        }
    finally:
        engine.loop_ended(complete=True)
    return Explanations({name: found[name] for name in engine.config.streams})


def _explain(engine: "Engine", supply: Supply) -> Explanation:
    source, wanted = supply.source, supply.decoder
    (file,), (number,) = (part.tolist() for part in source.locate(np.asarray(supply.frames[:1])))
    media, stream = Media(source.media[file]), next(iter(supply.streams.values()))
    request = Request([source.paths[file]], [number], media, stream, source.videos.get(file))
    chain, *others = (engine.decoders.chain(wanted, kind) for kind in dict.fromkeys([media, *supply.media]))
    chosen, reasons = chain[0], []
    if len(chain) > 1:
        with side_stream(engine.device):
            (outcome,) = chosen.decode(request)
        if isinstance(outcome, Declined):
            reasons.append(f"{chosen.name} does not take '{request.paths[0]}': {outcome.reason}.")
            chosen = chain[1]
        else:
            shared = "decodes while it keeps ahead of the consumer, and " if media == Media.PNG else ""
            reasons.append(f"It decodes on the GPU; {chain[1].name} {shared}takes any file that it declines.")
    names = candidates(wanted, media)
    missing = [name for name in names[: names.index(chosen.name)] if name in engine.decoders.unavailable]
    reasons += [f"Not {name}: {' '.join(engine.decoders.unavailable[name].split())}" for name in missing]
    if wanted != "auto":
        reasons.insert(0, f"decoder is set to {wanted}.")
    elif len(names) == 1:
        reasons.append("No GPU decoder reads this format.")
    reasons += [
        f"Its other kinds of file go to {other[0].name}." for other in others if other[0] is not chosen
    ]
    return Explanation(chosen.name, " ".join(reasons))
