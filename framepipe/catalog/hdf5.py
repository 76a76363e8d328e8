"""The data sets of an HDF5 file, read through a file object so that it may lie anywhere."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from typing import Any

from framepipe import extras

HDF5_SUFFIXES = frozenset({".h5", ".hdf5"})

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_STARTS = (0, 512, 1024, 2048, 4096)
"""A file may begin with a block of its user's own."""
LEAD = _STARTS[-1] + len(_SIGNATURE)


def is_hdf5(lead: bytes | memoryview) -> bool:
    """Going by a file's first `LEAD` bytes."""
    if lead[:2] == b"PK" or lead[:2] == b"\x93N":  # NumPy's files may hold any bytes
        return False
    return any(lead[at : at + len(_SIGNATURE)] == _SIGNATURE for at in _STARTS)


@contextmanager
def open_hdf5(file: BufferedIOBase) -> Iterator[Any]:
    """An `h5py.File`. Whatever its damage, the error is an `OSError`, `RuntimeError` or `ValueError`."""
    if not extras.is_installed("hdf5"):  # a listing has said so, unless the file has another kind's name
        raise ValueError(f"it is an HDF5 file, which needs an extra: {extras.install_command('hdf5')}")
    import h5py

    try:
        with h5py.File(file, "r") as opened:
            yield opened
    except (KeyError, TypeError, OverflowError) as error:
        raise ValueError(f"it is damaged ({error})") from None


def picture_keys(opened: Any) -> list[str]:
    """The data sets that have the axes of a frame or a stack."""
    keys: list[str] = []
    opened.visititems(lambda key, node: keys.append(str(key)) if 2 <= getattr(node, "ndim", 0) <= 4 else None)
    return keys


def dataset_at(opened: Any, key: str) -> Any | None:
    """None if there is none. One whose values lie in other files, or cannot be unpacked, is refused."""
    import h5py

    node, elsewhere = opened, f"{key!r} lies in another file, which is not followed; name that file"
    for part in filter(None, key.split("/")):
        link = node.get(part, getlink=True) if isinstance(node, h5py.Group) else None
        if isinstance(link, h5py.ExternalLink):
            raise ValueError(elsewhere)
        node = link and node.get(part)
    if not isinstance(node, h5py.Dataset):
        return None
    if node.is_virtual or node.external:
        raise ValueError(elsewhere)
    properties = node.id.get_create_plist()
    for code, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            raise ValueError(
                f"{key!r} is packed with filter {code} ({name.decode(errors='replace')}), which h5py lacks; "
                "pip install hdf5plugin, and import it first"
            )
    return node
