"""The packages that only some inputs and features need."""

from importlib.util import find_spec

from framepipe.errors import ConfigError

EXTRAS = {
    "cloud": ("buckets and other URLs", ("obstore", "fsspec")),
    "hdf5": ("HDF5 files", ("h5py",)),
    "ros": ("ROS bags and MCAP", ("rosbags", "lz4", "apsw")),
    "models": ("depth models", ("transformers", "torchvision", "PIL")),
    "torchvision": ("torchvision's transforms", ("torchvision",)),
    "ray": ("runs on Ray", ("ray",)),
}
"""What each extra is for, and the modules that it brings."""


class MissingExtraError(ConfigError):
    """The input may be sound, but a package that reads it is not installed."""


def is_installed(extra: str) -> bool:
    return all(map(find_spec, EXTRAS[extra][1]))


def install_command(extra: str) -> str:
    return f'pip install "framepipe[{extra}]"'


def require(extra: str, path: str) -> None:
    if not is_installed(extra):
        raise MissingExtraError(
            f"'{path}' cannot be read: {EXTRAS[extra][0]} need the {extra} extra.", install_command(extra)
        )
