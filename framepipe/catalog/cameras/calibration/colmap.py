"""A COLMAP model's cameras and images, as text or binary."""

import io
import os
import re
import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from framepipe import storage
from framepipe.catalog.cameras import rigid
from framepipe.catalog.cameras.calibration.model import Calibrated, Model, from_corner
from framepipe.catalog.files.names import natural_order
from framepipe.catalog.files.patterns import scan
from framepipe.config.text import read_text
from framepipe.errors import ConfigError
from framepipe.storage.paths import join
from framepipe.wording import quoted, some

MAX_CAMERAS_BYTES = 256_000_000

# In the order of their numbers. Those without terms are no case of OpenCV's two models.
_MODELS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "FOV": "",
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "THIN_PRISM_FISHEYE": "",
    "RAD_TAN_THIN_PRISM_FISHEYE": "",
    "SIMPLE_DIVISION": "",
    "DIVISION": "",
    "SIMPLE_FISHEYE": "f cx cy",
    "FISHEYE": "fx fy cx cy",
    "EUCM": "",
    "EQUIRECTANGULAR": "",
}
KNOWN_MODELS = [name for name, terms in _MODELS.items() if terms]
_NUMBERED = dict(enumerate(_MODELS))
_CAMERA_LINE = re.compile(r"^\d+\s+[A-Z][A-Z_]+\s+\d+\s+\d+\s", re.MULTILINE)
_POINT_BYTES, _LONGEST_NAME = 24, 4096
_CUT_SHORT = "Copy or export the model again."

_Image = tuple[str, int, list[float]]
"""Its name, its camera, and qw qx qy qz x y z."""


def find_model(path: str, warn: Callable[[str], None]) -> str | None:
    """The file of cameras in or below a folder, or beside another of a model's files."""
    if not storage.is_folder(path):
        return cameras_beside(path)
    for name in ("cameras.bin", "cameras.txt"):
        if _is_cameras(cameras := join(path, name)):
            return cameras
    folders = scan(path)[1]
    if "sparse" in folders:
        return find_model(join(path, "sparse"), warn)
    numbered = natural_order([name for name in folders if name.isdecimal()])
    found = find_model(join(path, numbered[0]), warn) if numbered else None
    if found and len(numbered) > 1:
        warn(
            f"camera: '{path}' holds the models {some(numbered)}. The first is taken.\n"
            "  To choose, name its folder."
        )
    return found


def cameras_beside(path: str) -> str | None:
    """The file of cameras, if `path` is one of a model's files."""
    folder, name = os.path.split(path)
    stem, suffix = os.path.splitext(name)
    cameras = join(folder, f"cameras{suffix}")
    return (
        cameras
        if stem in ("cameras", "images", "points3D", "frames", "rigs") and _is_cameras(cameras)
        else None
    )


def read_model(path: str) -> Model:
    """`path` is the file of cameras."""
    binary = path.endswith(".bin")
    images_path = join(os.path.dirname(path), f"images{path[-4:]}")
    try:
        cameras: dict[int, Calibrated] = {}
        for number, each in _binary_cameras(path) if binary else _text_cameras(path):
            if cameras.setdefault(number, each) != each:
                raise ConfigError(f"camera: '{path}' has two cameras numbered {number}", "Remove one.")
        if not storage.exists(images_path):
            if len(cameras) == 1:
                return Model(path, list(cameras.values()))
            raise ConfigError(
                f"camera: '{path}' has {len(cameras)} cameras, and no '{images_path}' says whose each is",
                "Add that file, or keep one camera.",
            )
        images = list(_binary_images(images_path) if binary else _text_images(images_path))
    except OSError as error:
        raise ConfigError(f"camera: '{error.filename or path}' can't be read: {error.strerror}") from None
    for name, camera, _ in images:
        if camera not in cameras:
            raise ConfigError(
                f"{images_path}: {name} has camera {camera}, which is not in '{path}'", _CUT_SHORT
            )
    values = np.array([pose for _, _, pose in images], np.float64).reshape(-1, 7)
    poses = rigid.from_quaternions(values[:, [4, 5, 6, 1, 2, 3, 0]])
    known = rigid.are_rigid(poses)
    poses[known], poses[~known] = np.linalg.inv(poses[known]), np.nan
    return Model(
        images_path, [cameras[camera] for _, camera, _ in images], [name for name, _, _ in images], poses
    )


def _is_cameras(path: str) -> bool:
    """Any file of intrinsics may be called cameras.txt, so that goes by its lines."""
    if not storage.is_file(path) or not path.endswith(".txt"):
        return path.endswith(".bin") and storage.is_file(path)
    return bool(_CAMERA_LINE.search(read_text(path, MAX_CAMERAS_BYTES)))


def _terms(where: str, model: str) -> list[str]:
    if not _MODELS.get(model):
        raise ConfigError(
            f"{where}: the camera model {model} is not read",
            f"These are: {', '.join(KNOWN_MODELS)}",
            "`colmap image_undistorter` makes a PINHOLE model of any other, with its images.",
        )
    return _MODELS[model].split()


def _camera(where: str, model: str, width: float, height: float, values: list[float]) -> Calibrated:
    names = _terms(where, model)
    if len(values) != len(names):
        raise ConfigError(f"{where}: found {len(values)} numbers, and {model} has {' '.join(names)}")
    terms = dict(zip(names, values, strict=True)) | {"w": width, "h": height}
    return from_corner(where, {"fx": values[0], "fy": values[0]} | terms, "FISHEYE" in model)


def _text_cameras(path: str) -> Iterator[tuple[int, Calibrated]]:
    for number, line in enumerate(read_text(path, MAX_CAMERAS_BYTES).split("\n"), 1):
        if words := line.partition("#")[0].split():
            try:
                camera, (width, height, *values) = int(words[0]), map(float, words[2:])
            except ValueError:
                raise ConfigError(
                    f"{path}, line {number}: {quoted(line[:200])} is no camera",
                    "Write CAMERA_ID MODEL WIDTH HEIGHT and its numbers.",
                ) from None
            yield camera, _camera(f"{path}, line {number}", words[1], width, height, values)


def _text_images(path: str) -> Iterator[_Image]:
    """Read line by line, since the 2D points between the images may take gigabytes."""
    points_follow = False
    with io.TextIOWrapper(storage.open_file(path), "utf-8-sig", "surrogateescape") as lines:  # type: ignore[type-var]
        for number, line in enumerate(lines, 1):
            words = line.strip().split(maxsplit=9)
            if not words or words[0][0] == "#":
                continue
            # The line of points may be empty or left out. It ends with a number, as no name does.
            if points_follow and words[-1].rpartition(" ")[2].lstrip("-").isdecimal():
                points_follow = False
                continue
            try:
                yield words[9], int(words[8]), [float(word) for word in words[1:8]]
            except (ValueError, IndexError):
                raise ConfigError(
                    f"{path}, line {number}: {quoted(line[:200].strip())} is no image",
                    "Write IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME, and save the file as UTF-8.",
                ) from None
            points_follow = True


def _binary_cameras(path: str) -> Iterator[tuple[int, Calibrated]]:
    with storage.open_file(path) as file:
        for _ in range(_unpack(file, "<Q", path)[0]):
            camera, number, width, height = _unpack(file, "<IiQQ", path)
            where, model = f"{path}, camera {camera}", _NUMBERED.get(number, f"number {number}")
            values = _unpack(file, f"<{len(_terms(where, model))}d", path)
            yield camera, _camera(where, model, width, height, values)


def _binary_images(path: str) -> Iterator[_Image]:
    size = storage.stat(path).size
    with storage.open_file(path) as file:
        for _ in range(_unpack(file, "<Q", path)[0]):
            _, *pose, camera = _unpack(file, "<I7dI", path)
            start = file.tell()
            name = file.read(_LONGEST_NAME).partition(b"\0")[0]
            file.seek(start + len(name) + 1)
            end = _unpack(file, "<Q", path)[0] * _POINT_BYTES + file.tell()
            if end > size:
                raise _damaged(path)
            file.seek(end)
            yield name.decode(errors="surrogateescape"), camera, pose


def _unpack(file: io.BufferedIOBase, layout: str, path: str) -> list[Any]:
    try:
        return list(struct.unpack(layout, file.read(struct.calcsize(layout))))
    except struct.error:
        raise _damaged(path) from None


def _damaged(path: str) -> ConfigError:
    return ConfigError(f"camera: '{path}' is cut short or damaged", _CUT_SHORT)
