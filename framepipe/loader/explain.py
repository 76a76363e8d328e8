"""Which decoder each stream gets, and why."""

from dataclasses import dataclass, replace

from framepipe import storage
from framepipe.catalog.source import Media
from framepipe.decode.choose import candidates
from framepipe.decode.protocol import Declined
from framepipe.device.transfer import side_stream
from framepipe.loader.inputs import Input
from framepipe.loader.resources import Resources


@dataclass(frozen=True)
class Explanation:
    decoder: str
    why: str


class Explanations(dict[str, Explanation]):
    """By stream. Prints as a line for each."""

    def __str__(self) -> str:
        return "\n".join(f"{stream}: {each.decoder}. {each.why}" for stream, each in self.items())


def explain(resources: Resources) -> Explanations:
    """Found by trying each stream's first frame, since some decoders can only tell by trying."""
    resources.loop_started()
    try:
        if resources.catalog.sets:
            parts = ((name, part) for input in resources.inputs for name, part in input.sets.items())
            return Explanations(
                {
                    f"{name}.{stream}": _explain(resources, part)
                    for name, part in parts
                    for stream in part.streams
                }
            )
        found = {
            name: each
            for input in resources.inputs
            for each in [_explain(resources, input)]
            for name in input.streams
        }
    finally:
        resources.loop_ended(complete=True)
    return Explanations({name: found[name] for name in resources.config.streams})


def _explain(resources: Resources, input: Input) -> Explanation:
    request, wanted = input.request(input.frames[:1]), input.decoder
    if (media := request.media) < Media.STACK:
        request = replace(request, encoded=next(storage.read_files(request.paths)))
    chain, *others = (resources.decoders.chain(wanted, kind) for kind in dict.fromkeys([media, *input.media]))
    chosen, reasons = chain[0], []
    if len(chain) > 1:
        with side_stream(resources.device):
            (outcome,) = chosen.decode(request)
        if isinstance(outcome, Declined):
            reasons.append(f"{chosen.name} does not take '{request.paths[0]}': {outcome.reason}.")
            chosen = chain[1]
        else:
            reasons.append(f"It decodes on the GPU; {chain[1].name} takes any file that it declines.")
    names = candidates(wanted, media)
    missing = [name for name in names[: names.index(chosen.name)] if name in resources.decoders.unavailable]
    reasons += [f"Not {name}: {' '.join(resources.decoders.unavailable[name].split())}" for name in missing]
    if wanted != "auto":
        reasons.insert(0, f"decoder is set to {wanted}.")
    elif len(names) == 1:
        reasons.append("No GPU decoder reads this format.")
    reasons += [
        f"Its other kinds of file go to {other[0].name}." for other in others if other[0] is not chosen
    ]
    return Explanation(chosen.name, " ".join(reasons))
