"""Before a run writes: refusing what would lose something, locking the outputs, and readying the records."""

import json
import os
from contextlib import ExitStack
from pathlib import Path

import av

from framepipe.catalog.files import own_output
from framepipe.config.output import record_folder
from framepipe.errors import OutputError
from framepipe.run.description import describe
from framepipe.run.inputs import Inputs
from framepipe.run.lock import locked
from framepipe.run.record import Basis
from framepipe.run.resume import Resumption
from framepipe.run.targets import Target
from framepipe.write.atomic import draft
from framepipe.write.names import Guard

_BOTH_WAYS = "Give --resume to finish the run that wrote it, or --overwrite to start again."


def start(
    inputs: Inputs, targets: list[Target], locks: ExitStack, *, resume: bool, overwrite: bool
) -> set[int]:
    """No record changes until every output has passed. Returns the skipped samples that stay left out."""
    guard = Guard(inputs.pipeline)
    paths = {target: _claim(target, guard) for target in targets}
    within_reach = {target: guard.within_reach(paths[target]) for target in targets}
    for target in targets:
        # The second lock is shared with other patterns that give the same files.
        first = os.path.relpath(paths[target][0], folder := target.output.folder)
        for name in sorted({target.record.folder, record_folder(folder, first)}):
            locks.enter_context(locked(f"{name}.lock", target.output.path))
        _list_as_own(target, within_reach[target])

    edges = [0, *(chunk.stop for chunk in inputs.samples.chunks)]
    now, resumed = (
        Basis(describe(inputs.pipeline), inputs.names, edges, inputs.signatures, encoders=av.__version__),
        {},
    )
    for target in () if overwrite else targets:
        if before := _earlier_run(target, paths[target], resume=resume):
            resumed[target] = Resumption(target, before, now, inputs)

    for target in targets:
        if target in resumed:
            resumed[target].apply()
        else:
            target.record.start(now)
    if len(resumed) == len(targets):
        inputs.stamped[:] = [all(name in each.stamps for each in resumed.values()) for name in inputs.names]
    return {sample for each in resumed.values() for sample in each.skipped}


def _claim(target: Target, guard: Guard) -> list[str]:
    paths = []
    for path, _, file in target.files():
        guard.claim(path, target.key, file)
        paths.append(path)
    return paths


def _earlier_run(target: Target, paths: list[str], *, resume: bool) -> Basis | None:
    """The basis of the run to resume; None if no run has left anything."""
    existing = list(filter(os.path.lexists, paths))
    if not (existing or target.record.segments()):
        return None
    more = f", with {len(existing) - 1} more files" if len(existing) > 1 else ""
    found = (
        f"'{existing[0]}' exists already{more}" if existing else f"'{target.output.path}' is partly written"
    )
    if not resume:
        raise OutputError(f"{found}.", _BOTH_WAYS)
    if (before := target.record.read()) is None:
        raise OutputError(
            f"{found}, but there is no record of a run to --resume.", "Give --overwrite to replace it."
        )
    return before


def _list_as_own(target: Target, paths: list[str]) -> None:
    output = target.output
    if paths:
        names = {*own_output.listed(output), *(os.path.relpath(path, output.folder) for path in paths)}
        with draft(path := own_output.list_path(output), os.path.dirname(path), durable=True) as name:
            Path(name).write_text(json.dumps(sorted(names)), "ascii")
