"""A `Config` into its `Catalog`."""

import logging
import re
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from framepipe import storage
from framepipe.catalog.cameras.calibration.find import cameras_of
from framepipe.catalog.cameras.find import Posed, Readers, intrinsics_of, poses_of
from framepipe.catalog.cameras.lenses import Fields, given_lenses, joined, without_needless
from framepipe.catalog.cameras.rigid import unknown
from framepipe.catalog.catalog import ABSENT, Catalog
from framepipe.catalog.files import further_frames
from framepipe.catalog.files.listing import Listing
from framepipe.catalog.findings import Findings
from framepipe.catalog.lists.sequences import doubt_one_sequence, labels_of, named_rows, regrouped
from framepipe.catalog.mix import in_set, mix_catalogs
from framepipe.catalog.pairing.match import own_times
from framepipe.catalog.sequences import Sequence, find_sequences, without_absent
from framepipe.catalog.source import Source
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
    found = cameras_of(sequences, taken, config, findings) if config.camera.path else None
    posed: list[Posed | None] = [None] * len(sequences)
    if found and not config.camera.poses:
        posed = [None if each.poses is None else Posed(each.poses, None) for each in found]
    if config.camera.poses:
        for n, sequence in enumerate(sequences):
            with findings.noting():
                posed[n] = poses_of(sequence, taken[n], config.camera.poses, config.pair, findings, read)
    sequences = [
        replace(sequence, rows={name: frames[part] for name, frames in sequence.rows.items()})
        for sequence, part in zip(sequences, taken, strict=True)
    ]
    sizes = [len(sequence.rows["img"]) for sequence in sequences]
    poses, pose_valid = _poses(posed, sizes)
    intrinsics, frame_intrinsics, lenses = None, None, {}
    if given := config.camera.intrinsics:
        with findings.noting():
            intrinsics = intrinsics_of(sequences, given, findings, read, config.camera.distortion is not None)
        frame_intrinsics = _frame_intrinsics(intrinsics, posed, sizes) if given.per_frame else None
    elif found:
        lenses = joined([each.fields for each in found])
        frame_intrinsics = lenses.pop("intrinsics")
        intrinsics = frame_intrinsics[_firsts(sizes)[:-1]]
    if intrinsics is not None:
        with findings.noting():
            lenses = _with_given(lenses, sequences, sizes, config, findings, read)
    _check_rays(config, intrinsics is not None, findings)
    labels = None
    with findings.noting():
        labels = labels_of(sequences, config)
    return Catalog(
        sources=_sources(sequences, config),
        frames={name: _frames(sequences, name) for name in config.streams},
        sequence_names=_distinct([sequence.name for sequence in sequences]),
        sequence_first=_firsts(sizes),
        timestamps=np.concatenate([_timestamps(sequence, config) for sequence in sequences]),
        intrinsics=intrinsics,
        poses=poses,
        pose_valid=pose_valid,
        meanings=meanings,
        labels=labels,
        frame_intrinsics=frame_intrinsics,
        lenses=without_needless(lenses),
    )


def _with_given(
    lenses: Fields,
    sequences: list[Sequence],
    sizes: list[int],
    config: Config,
    findings: Findings,
    read: Readers,
) -> Fields:
    """The keys' own lens and depth camera, in place of a file's."""
    depth, given = config.camera.depth, given_lenses(config.camera, sum(sizes))
    if depth and depth.intrinsics:
        own = intrinsics_of(sequences, depth.intrinsics, findings, read, depth.distortion is not None)
        assert own is not None
        given["depth_intrinsics"] = np.repeat(own, sizes, axis=0)
        lenses = {name: values for name, values in lenses.items() if not name.startswith("depth_")}
    return {
        name: values
        for name, values in (lenses | given).items()
        if config.depth or not name.startswith("depth_")
    }


def _check_rays(config: Config, has_intrinsics: bool, findings: Findings) -> None:
    for name, stream in config.streams.items():
        if stream.measures == "ray" and not has_intrinsics and not findings.faults:
            findings.fault(
                ConfigError(
                    f"{name} measures ray, which takes intrinsics to become z, but there are none",
                    "Set camera.intrinsics. For the distances as they are stored, set measures: z",
                )
            )


def _frame_intrinsics(
    intrinsics: NDArray[np.float32] | None, posed: list[Posed | None], sizes: list[int]
) -> NDArray[np.float32] | None:
    """A frame that states none keeps its sequence's."""
    if intrinsics is None or all(each is None or each.pinholes is None for each in posed):
        return None
    matrices = np.repeat(intrinsics, sizes, axis=0)
    for first, each in zip(_firsts(sizes), posed, strict=False):
        if each is not None and each.pinholes is not None:
            rows = np.flatnonzero(
                np.isfinite(each.pinholes).all(axis=1) & (each.pinholes[:, :2] > 0).all(axis=1)
            )
            matrices[first + rows[:, None], [0, 1, 0, 1], [0, 1, 2, 2]] = each.pinholes[rows]
    return matrices


def _poses(
    posed: list[Posed | None], sizes: list[int]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]] | tuple[None, None]:
    if all(each is None for each in posed):
        return None, None
    runs = zip(posed, sizes, strict=True)
    poses = np.concatenate([unknown(size) if each is None else each.poses for each, size in runs])
    valid = np.asarray(np.isfinite(poses).all(axis=(1, 2)))
    poses[~valid] = np.eye(4)
    return poses.astype(np.float32), valid


def _sources(sequences: list[Sequence], config: Config) -> dict[str, Source]:
    sources = {}
    by_tracks: dict[object, Source] = {}
    for name, stream in config.streams.items():
        listings = [sequence.listings[name] for sequence in sequences]
        sources[name] = _source(listings)
        tracks = tuple((each.paths[0], each.video.stream) for each in listings if each.video is not None)
        if len(tracks) == len(listings):
            sources[name] = by_tracks.setdefault((tracks, stream.decoder or config.decoder), sources[name])
    return sources


def _source(listings: list[Listing]) -> Source:
    files = _firsts([len(listing.paths) for listing in listings]).tolist()
    lengths = [np.full(len(listing.paths), len(listing) // len(listing.paths)) for listing in listings]
    return Source(
        paths=[path for listing in listings for path in listing.paths],
        media=np.concatenate([listing.media for listing in listings]),
        first=_firsts(np.concatenate(lengths)),
        videos={
            file: each.video for file, each in zip(files, listings, strict=False) if each.video is not None
        },
        stacks={each.paths[0]: each.stack for each in listings if each.stack is not None},
    )


def _frames(sequences: list[Sequence], name: str) -> NDArray[np.int64]:
    firsts = _firsts([len(sequence.listings[name]) for sequence in sequences])
    runs = [sequence.rows[name] for sequence in sequences]
    return np.concatenate(
        [np.where(run == ABSENT, ABSENT, run + first) for run, first in zip(runs, firsts, strict=False)],
        dtype=np.int64,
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


def _firsts(lengths: list[int] | NDArray[np.int64]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)], dtype=np.int64)


def _distinct(names: list[str]) -> tuple[str, ...]:
    """Outputs are named after sequences, so a name that comes again gets a number."""
    taken: dict[str, None] = {}
    for n, name in enumerate(names):
        while name in taken:
            name = f"{name}-{n}"
        taken[name] = None
    return tuple(taken)
