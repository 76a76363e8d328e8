"""What the keys of `camera` give, put together for all sequences."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.cameras.calibration.find import cameras_of
from framepipe.catalog.cameras.find import Posed, Readers, intrinsics_of, poses_of
from framepipe.catalog.cameras.lenses import Fields, given_lenses, joined, without_needless
from framepipe.catalog.cameras.rigid import unknown
from framepipe.catalog.findings import Findings
from framepipe.catalog.sequences import Sequence
from framepipe.catalog.source import firsts
from framepipe.config.schema import Config
from framepipe.errors import ConfigError


def camera_fields(
    sequences: list[Sequence], taken: list[slice], config: Config, findings: Findings, read: Readers
) -> dict[str, Any]:
    """A `Catalog`'s fields for the cameras of each sequence's slice."""
    sizes = [len(each.rows["img"][part]) for each, part in zip(sequences, taken, strict=True)]
    found = cameras_of(sequences, taken, config, findings) if config.camera.path else None
    posed: list[Posed | None] = [None] * len(sequences)
    if config.camera.poses:
        read = read._replace(poses=lru_cache(1)(read.poses))  # One file may serve every sequence.
        for n, sequence in enumerate(sequences):
            with findings.noting():
                posed[n] = poses_of(sequence, taken[n], config.camera.poses, config.pair, findings, read)
    elif found:
        posed = [None if each.poses is None else Posed(each.poses, None) for each in found]
    poses, pose_valid = _poses(posed, sizes)

    intrinsics, frame_intrinsics, lenses = None, None, {}
    if given := config.camera.intrinsics:
        with findings.noting():
            intrinsics = intrinsics_of(sequences, config.camera, findings, read)
        frame_intrinsics = _frame_intrinsics(intrinsics, posed, sizes) if given.per_frame else None
    elif found:
        lenses = joined([each.fields for each in found])
        frame_intrinsics = lenses.pop("intrinsics")
        intrinsics = frame_intrinsics[firsts(sizes)[:-1]]
    if intrinsics is not None:
        with findings.noting():
            lenses = _with_given(lenses, sequences, sizes, config, findings, read)
            _check_boxes(lenses, config)
    _check_rays(config, intrinsics is not None, findings)
    return {
        "intrinsics": intrinsics,
        "frame_intrinsics": frame_intrinsics,
        "lenses": without_needless(lenses),
        "poses": poses,
        "pose_valid": pose_valid,
    }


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
        own = intrinsics_of(sequences, depth, findings, read)
        assert own is not None
        given["depth_intrinsics"] = np.repeat(own, sizes, axis=0)
        lenses = {name: values for name, values in lenses.items() if not name.startswith("depth_")}
    return {
        name: values
        for name, values in (lenses | given).items()
        if config.depth or not name.startswith("depth_")
    }


def _check_boxes(lenses: Fields, config: Config) -> None:
    """A box cut from a frame would pass for a smaller copy of it."""
    for name, key in (("img", "size"), ("depth", "depth_size")):
        box = config.streams[name].region if key in lenses else None
        if isinstance(box, tuple) and (np.abs(lenses[key] - box[2:]) > 0).any():
            raise ConfigError(
                f"{name}.region is {list(box)}, but '{config.camera.path}' has cameras for another size",
                "Crop with transforms, which move the camera too, or give the region's intrinsics by hand.",
            )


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
    for first, each in zip(firsts(sizes), posed, strict=False):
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
