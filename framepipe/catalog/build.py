"""A `Config` into its `Catalog`."""

import logging
import re
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from framepipe import storage
from framepipe.catalog.cameras.assemble import camera_fields
from framepipe.catalog.cameras.find import Readers
from framepipe.catalog.catalog import Catalog, joined_frames
from framepipe.catalog.files import further_frames
from framepipe.catalog.files.listing import Listing
from framepipe.catalog.findings import Findings
from framepipe.catalog.lists.sequences import doubt_one_sequence, labels_of, named_rows, regrouped
from framepipe.catalog.mix import in_set, mix_catalogs
from framepipe.catalog.pairing.match import own_times
from framepipe.catalog.sequences import Sequence, find_sequences, without_absent
from framepipe.catalog.source import Source, firsts, joined
from framepipe.catalog.units import meaning_of
from framepipe.config.schema import Config
from framepipe.errors import ConfigError, Error, PairingError

MAX_WARNINGS = 5

_NOT_A_PICTURE = re.compile(r"(?<![a-z])(depth|disp(arity)?|conf(idence)?|flow|mask|seg|label)s?(?![a-z])")
_log = logging.getLogger("framepipe")


def build_catalog(config: Config) -> Catalog:
    """List and pair the streams' frames. Raises the first fault, and logs warnings."""
    findings = Findings()
    with storage.remembering():
        catalog = _build_mix(config, findings) if config.mix else _build(config, findings)
        assert catalog is not None
        for name, source in catalog.sources.items():
            findings.warnings += further_frames.warnings_of(name, further_frames.spread_of(source))
    for warning in findings.warnings[:MAX_WARNINGS]:
        _log.warning("%s", warning)
    if (more := len(findings.warnings) - MAX_WARNINGS) > 0:
        _log.warning("There are %d more warnings, which `framepipe check` lists.", more)
    return catalog


def examine(config: Config) -> tuple[Catalog | None, Findings]:
    """Every fault and warning, none raised or logged, and the catalog of what could be paired, if any."""
    findings = Findings(keep_going=True)
    with storage.remembering():
        return _build(config, findings), findings


def _build_mix(config: Config, findings: Findings) -> Catalog:
    sets = {}
    for name, own in config.sets.items():
        try:
            catalog = _build(own, noted := Findings())
        except Error as error:
            raise in_set(name, error) from None
        assert catalog is not None
        sets[name] = catalog
        findings.warnings += [f"Set {name}: {warning}" for warning in noted.warnings]
    return mix_catalogs(sets, config, findings)


def _doubt_kinds(config: Config, findings: Findings) -> None:
    for name, stream in config.extra.items():
        if "kind" not in stream.model_fields_set and _NOT_A_PICTURE.search(name.lower()):
            findings.warn(
                f"extra.{name} has no kind, so it is read as a picture: 8-bit RGB, blended by a resize.\n"
                "  To keep its values, set its kind: depth, flow or mask. For a picture, set kind: image"
            )


def _build(config: Config, findings: Findings) -> Catalog | None:
    _doubt_kinds(config, findings)
    config = without_absent(config)
    sequences = list(find_sequences(config, findings))
    if sequences and config.pair.sequence:
        return _in_named_sequences(sequences, config, findings)
    doubt_one_sequence(sequences, config, findings)
    return assemble(sequences, config, findings, Readers())


def _in_named_sequences(sequences: list[Sequence], config: Config, findings: Findings) -> Catalog | None:
    """Cameras go by the whole list, and the slice by each sequence that it names."""
    assert config.pair.sequence
    sequences = [each for each in sequences if len(each.rows["img"])] or sequences
    whole = config.model_copy(update={"step": 1} | dict.fromkeys(("start", "stop", "start_s", "stop_s")))
    if (catalog := assemble(sequences, whole, findings, Readers())) is None:
        return None
    with findings.noting():
        named = named_rows(sequences, config.pair.sequence)
        sliced = [
            (name, rows[_taken(name, catalog.timestamps[rows], config, findings)]) for name, rows in named
        ]
        if not (kept := [(name, rows) for name, rows in sliced if rows]):
            raise _empty_slice(config, max(len(rows) for _, rows in named))
        return regrouped(catalog, _distinct([name for name, _ in kept]), [rows for _, rows in kept])
    return None


def _empty_slice(config: Config, longest: int) -> ConfigError:
    names = (f"{key}_s" if getattr(config, f"{key}_s") is not None else key for key in ("start", "stop"))
    keys = ", ".join(f"{name}: {getattr(config, name)}" for name in names).replace("None", "null")
    return ConfigError(f"{keys} leave none of {longest:,} samples", "Widen the slice.")


def assemble(sequences: list[Sequence], config: Config, findings: Findings, read: Readers) -> Catalog | None:
    """The sequences' slices as one table, with their cameras."""
    taken = [_taken(each.name, _timestamps(each, config), config, findings) for each in sequences]
    sizes = [len(sequence.rows["img"]) for sequence in sequences]
    kept = [n for n, size in enumerate(sizes) if range(size)[taken[n]]]
    if not kept:
        if any(sizes):
            findings.fault(_empty_slice(config, max(sizes)))
        elif not findings.faults:
            findings.fault(PairingError("No image has a frame in every stream", *findings.warnings[:3]))
        return None
    sequences, taken = [sequences[n] for n in kept], [taken[n] for n in kept]
    meanings = {}
    for name, stream in config.streams.items():
        if stream.kind == "depth":
            try:
                meanings[name] = meaning_of([each.listings[name] for each in sequences], stream, findings)
            except Error as error:
                findings.fault(error)
                return None
    cameras = camera_fields(sequences, taken, config, findings, read)
    sequences = [
        replace(sequence, rows={name: frames[part] for name, frames in sequence.rows.items()})
        for sequence, part in zip(sequences, taken, strict=True)
    ]
    labels = None
    with findings.noting():
        labels = labels_of(sequences, config, findings)
    return Catalog(
        sources=_sources(sequences, config),
        frames={name: _frames(sequences, name) for name in config.streams},
        sequence_names=_distinct([sequence.name for sequence in sequences]),
        sequence_first=firsts([len(sequence.rows["img"]) for sequence in sequences]),
        timestamps=np.concatenate([_timestamps(sequence, config) for sequence in sequences]),
        meanings=meanings,
        labels=labels,
        **cameras,
    )


def _sources(sequences: list[Sequence], config: Config) -> dict[str, Source]:
    sources = {}
    by_tracks: dict[object, Source] = {}
    for name, stream in config.streams.items():
        listings = [sequence.listings[name] for sequence in sequences]
        sources[name] = joined([_source(each) for each in listings])
        tracks = tuple((each.paths[0], each.video.stream) for each in listings if each.video is not None)
        if len(tracks) == len(listings):
            sources[name] = by_tracks.setdefault((tracks, stream.decoder or config.decoder), sources[name])
    return sources


def _source(listing: Listing) -> Source:
    return Source(
        paths=listing.paths,
        media=listing.media,
        first=np.arange(len(listing.paths) + 1) * (len(listing) // len(listing.paths)),
        videos={} if listing.video is None else {0: listing.video},
        stacks={} if listing.stack is None else {listing.paths[0]: listing.stack},
    )


def _frames(sequences: list[Sequence], name: str) -> NDArray[np.int64]:
    return joined_frames(
        [each.rows[name] for each in sequences], [len(each.listings[name]) for each in sequences]
    )


def _taken(name: str, times: NDArray[np.float64], config: Config, findings: Findings) -> slice:
    start, stop = config.start, config.stop
    if (config.start_s is not None or config.stop_s is not None) and len(times):
        if np.isnan(times).any():
            fault = f"A time range is set, but the frames of '{name}' have no timestamps."
            findings.fault(ConfigError(fault, "Count frames with the keys start and stop instead."))
            return slice(None)
        # A clock that jumps back stands still. Matroska rounds times to milliseconds.
        elapsed = np.diff(times, prepend=times[0]).clip(0).cumsum() + 0.0005
        start = start if config.start_s is None else int(elapsed.searchsorted(config.start_s))
        stop = stop if config.stop_s is None else int(elapsed.searchsorted(config.stop_s))
    return slice(start, stop, config.step)


def _timestamps(sequence: Sequence, config: Config) -> NDArray[np.float64]:
    times, frames = own_times(sequence.listings["img"], config.pair), sequence.rows["img"]
    return np.full(len(frames), np.nan) if times is None else times[frames]


def _distinct(names: list[str]) -> tuple[str, ...]:
    """Outputs are named after sequences, so a name that comes again gets a number."""
    taken: dict[str, None] = {}
    for n, name in enumerate(names):
        while name in taken:
            name = f"{name}-{n}"
        taken[name] = None
    return tuple(taken)
