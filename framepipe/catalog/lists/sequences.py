"""A list's samples, sorted into the sequences that it names, with their labels."""

import os
import re
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.catalog import Catalog
from framepipe.catalog.findings import Findings
from framepipe.catalog.lists.columns import as_labels
from framepipe.catalog.sequences import Sequence
from framepipe.catalog.source import firsts
from framepipe.config.pair import FOLDER, Column
from framepipe.config.schema import Config
from framepipe.errors import ConfigError

_Rows = TypeVar("_Rows", bound=NDArray[Any] | None)


def labels_of(
    sequences: list[Sequence], config: Config, findings: Findings
) -> dict[str, NDArray[Any]] | None:
    columns = config.pair.label_columns.items()
    return {
        name: as_labels(name, np.concatenate([_cells(each, column) for each in sequences]), findings.warn)
        for name, column in columns
    } or None


def doubt_one_sequence(sequences: list[Sequence], config: Config, findings: Findings) -> None:
    """Nothing tells whether a list's neighbouring lines are of one scene."""
    if not sequences or not config.sample_frames or config.pair.sequence or not config.pair.list:
        return
    if not config.pair.list.lower().endswith(".json") and sequences[0].listings["img"].clip_length is None:
        findings.warn(
            f"{config.pair.list} is one sequence, so a sample of {'window' if config.window else 'views'} "
            "may run from one scene into the next.\n"
            "  Set pair.sequence to the column that names the scene, or to folder."
        )


def named_rows(sequences: list[Sequence], column: Column) -> list[tuple[str, list[int]]]:
    """Each name's rows, in the list's order. No name joins two roots or clips."""
    found, before = [], 0
    for sequence in sequences:
        rows: dict[str, list[int]] = {}
        for row, cell in enumerate(_cells(sequence, column).tolist(), before):
            rows.setdefault(cell, []).append(row)
        before += len(sequence.rows["img"])
        above = [sequence.name] if len(sequences) > 1 and sequence.alone else []
        for cell, own in rows.items():
            # Outputs are named after sequences, so a name must not lead out of their folder.
            parts = [part for part in re.split(r"[/\\:]", cell) if part.strip(".")]
            found.append(("/".join([*above, *parts]) or sequence.name, own))
    return found


def regrouped(catalog: Catalog, names: tuple[str, ...], groups: list[list[int]]) -> Catalog:
    """The catalog with these rows as its sequences."""
    rows, first = np.concatenate(groups, dtype=np.int64), firsts([*map(len, groups)])

    def taken(values: _Rows) -> _Rows:
        return values if values is None else values[rows]  # type: ignore[return-value, unused-ignore]

    return replace(
        catalog,
        frames={name: frames[rows] for name, frames in catalog.frames.items()},
        sequence_names=names,
        sequence_first=first,
        timestamps=catalog.timestamps[rows],
        intrinsics=None if catalog.intrinsics is None else catalog.intrinsics_at(rows[first[:-1]]),
        poses=taken(catalog.poses),
        pose_valid=taken(catalog.pose_valid),
        frame_intrinsics=taken(catalog.frame_intrinsics),
        lenses=catalog.lenses and {name: values[rows] for name, values in catalog.lenses.items()},
        labels=catalog.labels and {name: values[rows] for name, values in catalog.labels.items()},
    )


def _cells(sequence: Sequence, column: Column) -> NDArray[np.object_]:
    """For each sample. A clip's frames share its line."""
    img, frames = sequence.listings["img"], sequence.rows["img"]
    cells = (img.cells or {}).get(column)
    if cells is None and column == FOLDER:
        folders = [os.path.dirname(path) for path in img.paths]
        cells = np.array([each.removeprefix(sequence.root) for each in folders], object)
    if cells is None:
        raise ConfigError(
            f"pair names the column {column!r}, but '{img.where}' is no list with columns",
            "Give pair.list a text or CSV file, or set pair.sequence: folder",
        )
    return cells[frames if img.clip_length is None else frames * 0]
