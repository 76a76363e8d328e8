"""Fingerprints in states that were saved before some times and cameras were read as they now are.

A fingerprint covers those values, though they do not bear on the order of samples. So that such a state still
loads, the data is read once more in the earlier way.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any, TypeGuard

import numpy as np

from framepipe.catalog.build import assemble
from framepipe.catalog.cameras import intrinsics_file, pose_file
from framepipe.catalog.cameras.find import Readers
from framepipe.catalog.catalog import Catalog
from framepipe.catalog.findings import Findings
from framepipe.catalog.sequences import Sequence, find_sequences
from framepipe.catalog.text.table import read_table
from framepipe.config.schema import Config
from framepipe.errors import ConfigError

_TARTANAIR = intrinsics_file.pinhole(320, 320, 320, 320).astype(np.float32)


def is_earlier_fingerprint(
    saved: object, now: dict[str, Any], catalog: Catalog, config: Config
) -> TypeGuard[dict[str, Any]]:
    """Whether `saved` differs from `now` only because it comes from an earlier reading of the same data."""
    if catalog.sets:
        return False
    if not isinstance(saved, dict) or saved == now or saved | {"digest": now["digest"]} != now:
        return False
    return any(each.fingerprint() == saved for each in _readings(catalog, config))


def _readings(catalog: Catalog, config: Config) -> Iterator[Catalog]:
    findings = Findings(keep_going=True)
    sequences = [_with_leading_times(sequence) for sequence in find_sequences(config, findings)]
    plain = assemble(sequences, config, findings, Readers(_intrinsics, _poses))
    if plain is None or len(plain) != len(catalog):
        return
    cameras = [catalog.intrinsics, plain.intrinsics]
    if config.preset == "tartanair" and catalog.intrinsics is not None:
        cameras.append(np.broadcast_to(_TARTANAIR, catalog.intrinsics.shape))
    for times, matrices, poses in product((catalog, plain), cameras, (catalog, plain)):
        yield replace(catalog, timestamps=times.timestamps, intrinsics=matrices, poses=poses.poses)


def _with_leading_times(sequence: Sequence) -> Sequence:
    img = sequence.listings["img"]
    img = img if img.video else replace(img, times=img.leading_times)
    return replace(sequence, listings=sequence.listings | {"img": img})


def _intrinsics(path: str, warn: object, of_depth: bool) -> intrinsics_file.Matrix:
    with suppress(ConfigError):
        return intrinsics_file.by_position(read_table(path))
    matrix = intrinsics_file.read_intrinsics(path)
    matrix[0, 1] = 0
    return matrix


def _poses(path: str) -> pose_file.PoseFile:
    with suppress(ConfigError):
        return pose_file.by_position(read_table(path))
    return pose_file.read_poses(path)
