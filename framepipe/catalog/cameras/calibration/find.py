"""From `camera.path` to each sample's cameras."""

import os
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from framepipe import storage
from framepipe.catalog.cameras import rigid
from framepipe.catalog.cameras.calibration import colmap, hypersim, kinect, nerf, recorded
from framepipe.catalog.cameras.calibration.model import Calibrated, Model, Track
from framepipe.catalog.cameras.lenses import Fields
from framepipe.catalog.catalog import ABSENT
from framepipe.catalog.files.patterns import expand, is_pattern, not_found
from framepipe.catalog.findings import Findings
from framepipe.catalog.lists.transforms_json import is_json
from framepipe.catalog.recording import RECORDING_SUFFIXES
from framepipe.catalog.sequences import Sequence
from framepipe.config.layer import absolute
from framepipe.config.schema import Config
from framepipe.errors import ConfigError, PairingError
from framepipe.wording import some

_KINDS = "camera takes a COLMAP model, a transforms.json, Hypersim's table, an Azure Kinect's .mkv, or a bag."
_OTHER_KEYS = "A camera matrix goes in camera.intrinsics, and a trajectory in camera.poses."


class Found(NamedTuple):
    """A sequence's cameras, with a row for each sample."""

    fields: Fields
    """A `Batch`'s, and the `size` and `depth_size` that they are for."""
    poses: rigid.Floats | None


def cameras_of(
    sequences: list[Sequence], taken: list[slice], config: Config, findings: Findings
) -> list[Found] | None:
    """None if there are none, or if a sequence lacks its optional ones."""
    found, lacking, models = [], [], _Models(config, findings.warn)
    for sequence, part in zip(sequences, taken, strict=True):
        with findings.noting():
            if model := models.of(sequence):
                found.append(_rows(model, sequence, part, config, findings))
            else:
                lacking.append(sequence.name)
    if found and lacking:
        findings.warn(f"camera: there is no calibration for {some(lacking)}, so no sequence is given one.")
    return found if len(found) == len(sequences) else None


def refuse_model(key: str, path: str) -> None:
    """Raise if what is given as intrinsics or poses is a whole model, most of which would be passed over."""
    if _is_recording(path) or colmap.cameras_beside(path) or nerf.is_transforms(path):
        raise ConfigError(
            f"{key}: '{path}' holds whole cameras, with lenses and conventions of its own",
            "Give that path to camera itself, as in camera: sparse/0 or camera: transforms.json",
        )


def states_two_cameras(path: str, tracks: list[Track]) -> bool:
    """Whether this is a recording in which the image's track and depth's have cameras of their own."""
    model = _read_recording(path, tracks, lambda warning: None) if _is_recording(path) else None
    return model is not None and model.depth is not None


def _read_recording(path: str, tracks: list[Track], warn: Callable[[str], None]) -> Model | None:
    is_kinect = path.lower().endswith(".mkv")
    return kinect.read_model(path, tracks) if is_kinect else recorded.read_model(path, tracks, warn)


def _is_recording(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in (".mkv", *RECORDING_SUFFIXES)


class _Models:
    """Finds each sequence's. Thousands of sequences may share one folder of recordings, or one model."""

    def __init__(self, config: Config, warn: Callable[[str], None]) -> None:
        self._config, self._warn = config, warn
        self._expand, self._read = lru_cache(1)(expand), lru_cache(1)(partial(_read_file, warn=warn))

    def of(self, sequence: Sequence) -> Model | None:
        keys, img = self._config.camera, sequence.listings["img"]
        pattern = hypersim.outside_archive(absolute(keys.path, sequence.root))
        files, folders = self._expand(pattern)
        if _is_recording(clip := img.paths[0]):
            if clip in files or os.path.dirname(clip) in folders:
                files = [clip]
            elif is_pattern(str(keys.path)):  # It stands for each sequence's own recording, and no other's.
                files, folders = [], []
        if not (paths := files or folders):
            if keys.optional:
                return None
            raise not_found("camera", pattern, "To go without, set camera: null")
        # Where one pattern names the samples too, they are the first file's.
        if len(paths) > 1 and keys.path != self._config.pair.list:
            raise ConfigError(f"camera: '{pattern}' matches {some(paths)}", "Name one.")
        if _is_recording(path := paths[0]):
            return None if keys.intrinsics else _recorded(path, sequence, self._config, self._warn)
        if os.path.basename(path) == hypersim.TABLE:
            return hypersim.read_model(path, img.paths)
        return self._read(path)


def _read_file(path: str, warn: Callable[[str], None]) -> Model:
    if is_json(path):
        return nerf.read_model(path, warn)
    if cameras := colmap.find_model(path, warn):
        return colmap.read_model(cameras)
    fault = "is no kind of file that it reads"
    if storage.is_folder(path):
        fault = "has no cameras.bin or cameras.txt of COLMAP's"
    raise ConfigError(f"camera: '{path}' {fault}", _KINDS, _OTHER_KEYS)


def _recorded(path: str, sequence: Sequence, config: Config, warn: Callable[[str], None]) -> Model | None:
    streams = {name: stream for name, stream in config.streams.items() if name in ("img", "depth")}
    if config.camera.optional and any(stream.region for stream in streams.values()):
        return None  # The calibration is for whole frames.
    is_kinect = path.lower().endswith(".mkv")
    tracks: list[Track] = []
    for name, stream in streams.items():
        if sequence.listings[name].paths[0] == path:
            tracks.append(stream.track)
        elif config.camera.optional:  # What comes from elsewhere may well be registered already.
            break
        elif is_kinect:
            tracks.append("COLOR" if name == "img" else "DEPTH")
        else:
            raise ConfigError(
                f"camera: '{path}' has cameras for its own topics, and {name} is not read from it"
            )
    if not tracks:
        return None
    model = _read_recording(path, tracks, warn)
    if model is None and not config.camera.optional:
        lacks = (
            "an Azure Kinect's calibration.json"
            if is_kinect
            else "a calibrated camera_info beside the image's topic"
        )
        raise ConfigError(f"camera: '{path}' lacks {lacks}", "Give camera.intrinsics by hand.")
    return model


def _rows(model: Model, sequence: Sequence, taken: slice, config: Config, findings: Findings) -> Found:
    frames = sequence.rows["img"][taken]
    entries, poses = np.zeros(len(frames), np.int64), None
    if model.poses is not None:
        entries, img = _entries(model, sequence)[frames], sequence.listings["img"]
        poses = np.where((entries != ABSENT)[:, None, None], model.poses[entries], np.nan)
        if not config.camera.poses and len(lost := frames[np.isnan(poses).any(axis=(1, 2))]):
            names = some([img.name(frame) for frame in lost[:5].tolist()], len(lost))
            findings.warn(f"'{model.path}' has no good pose for {names}. They are flagged in pose_valid.")
    used, places = np.unique(entries, return_inverse=True)
    cameras = [model.commonest if entry == ABSENT else model.cameras[entry] for entry in used.tolist()]
    fields = {name: values[places] for name, values in _fields(cameras).items()}
    if model.depth is not None:
        own = {
            f"depth_{name}": values for name, values in _fields([model.depth]).items() if name != "is_fisheye"
        }
        if model.depth_to_img is not None and config.depth and config.depth.in_meters:
            own["depth_to_img"] = model.depth_to_img[None].astype(np.float32)
        fields |= {name: values[places] for name, values in own.items()}
    return Found(fields, poses)


def _fields(cameras: list[Calibrated]) -> Fields:
    matrices = [[[each.fx, each.skew, each.cx], [0, each.fy, each.cy], [0, 0, 1]] for each in cameras]
    return {
        "intrinsics": np.array(matrices, np.float32),
        "distortion": np.array([each.distortion for each in cameras], np.float32),
        "is_fisheye": np.array([each.is_fisheye for each in cameras]),
        "size": np.array([(each.width, each.height) for each in cameras], np.float32),
    }


def _entries(model: Model, sequence: Sequence) -> NDArray[np.int64]:
    """Each image's place in the model, or `ABSENT`."""
    img, names = sequence.listings["img"], model.names or []
    if img.holds_clips:
        raise PairingError(
            f"camera: '{model.path}' names single images, but img is the clip '{img.where}'",
            "Give img those images.",
        )
    entries = np.array([_entry(model, path) for path in img.paths], np.int64)
    if (entries == ABSENT).all():
        raise PairingError(
            f"camera: no image in '{img.where}' is named in '{model.path}'",
            f"The images: {some(img.names)}",
            f"It names: {some(names) or 'none'}",
        )
    owners: dict[int, str] = {}
    for entry, path in zip(entries.tolist(), img.paths, strict=True):
        other = owners.setdefault(entry, path)
        if entry != ABSENT and os.path.dirname(other) != os.path.dirname(path):
            raise PairingError(
                f"camera: both '{other}' and '{path}' could be {names[entry]} of '{model.path}'",
                "Give img only the folder that the model was made from.",
            )
    return entries


def _entry(model: Model, path: str) -> int:
    assert model.names is not None and model.poses is not None
    entry, *others = model.image_names.entries(path) or [ABSENT]
    for other in others:
        if not np.array_equal(model.poses[entry], model.poses[other], equal_nan=True):
            raise PairingError(
                f"camera: '{model.path}' has two poses for '{path}': "
                f"as {model.names[entry]}, and as {model.names[other]}",
                "Remove one.",
            )
    return entry
