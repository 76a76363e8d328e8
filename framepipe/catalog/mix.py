"""The catalogs of several sets as one."""

from collections import ChainMap
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.catalog import ABSENT, Catalog, joined_frames
from framepipe.catalog.findings import Findings
from framepipe.catalog.source import firsts, joined
from framepipe.config.schema import Config
from framepipe.errors import ConfigError, Error, printable


def mix_catalogs(sets: dict[str, Catalog], config: Config, findings: Findings) -> Catalog:
    """The sets' rows, one set after another. A stream that a set lacks is `ABSENT` in its rows."""
    _doubt_units(sets, config, findings)
    _refuse_clashing_cameras(sets, config)
    sets = _with_all_labels(sets)
    catalogs = list(sets.values())
    streams = [name for name in config.streams if any(name in each.sources for each in catalogs)]
    return Catalog(
        sources={
            name: joined([each.sources[name] for each in catalogs if name in each.sources])
            for name in streams
        },
        frames={name: _frames(catalogs, name) for name in streams},
        sequence_names=tuple(f"{name}/{own}" for name, each in sets.items() for own in each.sequence_names),
        sequence_first=firsts(np.concatenate([np.diff(each.sequence_first) for each in catalogs])),
        timestamps=np.concatenate([each.timestamps for each in catalogs]),
        labels={
            column: np.concatenate([(each.labels or {})[column] for each in catalogs])
            for column in catalogs[0].labels or ()
        },
        sets=sets,
    )


def in_set(name: str, error: Error) -> Error:
    """The same error, which now says what set it is about."""
    error.args = (printable(f"Set {name}: {error}"),)
    return error


def _doubt_units(sets: dict[str, Catalog], config: Config, findings: Findings) -> None:
    for name in (name for name, stream in config.streams.items() if stream.kind == "depth"):
        in_meters = {
            each.streams[name].in_meters: each.name for each in config.mix if name in sets[each.name].sources
        }
        if len(in_meters) > 1:
            findings.warn(
                f"{name} is in metres in set {in_meters[True]}, but as stored in set {in_meters[False]}.\n"
                "  Set its units_per_meter there, or tell the two apart by batch.source."
            )


def _refuse_clashing_cameras(sets: dict[str, Catalog], config: Config) -> None:
    """Once one set has a depth camera, a batch has one for all."""
    own = {each.name: each for each in config.mix if "depth_intrinsics" in (sets[each.name].lenses or ())}
    if not own:
        return
    listed = {*(config.camera.depth.streams if config.camera.depth else ())}
    for each in config.mix:
        lenses, streams = (
            sets[each.name].lenses or {},
            {*(each.camera.depth.streams if each.camera.depth else ())},
        )
        if each.name not in own and each.depth and "is_fisheye" in lenses:
            raise ConfigError(
                f"Set {each.name} sees depth through a fisheye; set {next(iter(own))} has a depth camera.",
                "A depth camera cannot be a fisheye, so give the two sets a pipeline each.",
            )
        if odd := sorted((streams ^ listed) & each.extra.keys()) if each.name in own else None:
            raise ConfigError(
                f"{odd[0]} is among camera.depth.streams in some sets with a depth camera, but not in all.",
                "List the same streams in each, or give them different names.",
            )


def _frames(catalogs: list[Catalog], name: str) -> NDArray[np.int64]:
    return joined_frames(
        [each.frames.get(name, np.full(len(each), ABSENT)) for each in catalogs],
        [each.sources[name].first.item(-1) if name in each.sources else 0 for each in catalogs],
    )


def _with_all_labels(sets: dict[str, Catalog]) -> dict[str, Catalog]:
    """Each with every set's columns, in one type. One that it lacks is NaN, -1 or empty text."""
    labels: dict[str, dict[str, NDArray[Any]]] = {name: {} for name in sets}
    for column in ChainMap(*(each.labels or {} for each in sets.values())):
        given = {
            name: each.labels[column] for name, each in sets.items() if each.labels and column in each.labels
        }
        is_text = {values.dtype == object: name for name, values in given.items()}
        if len(is_text) > 1:
            raise ConfigError(
                f"The label {column} is text in set {is_text[True]}, but numbers in set {is_text[False]}.",
                "Give the two columns different titles.",
            )
        dtype = np.result_type(*(values.dtype for values in given.values()))
        nothing = {"O": "", "i": -1, "f": np.nan}[dtype.kind]
        for name, each in sets.items():
            labels[name][column] = (
                given[name].astype(dtype) if name in given else np.full(len(each), nothing, dtype)
            )
    return {name: replace(each, labels=labels[name] or None) for name, each in sets.items()}
