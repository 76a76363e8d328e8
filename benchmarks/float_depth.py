"""Float32 depth as a model writes it, in `.npy`, ZIP `.exr` and compressed `.npz` files."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SUFFIXES = (".npy", ".exr", ".npz")
UNITS_PER_METER = 5000


def from_sensor(codes: NDArray[Any]) -> NDArray[np.float32]:
    """Metres, scaled up from a smaller map. That fills the mantissas: a sensor's few values pack too well."""
    metres = Image.fromarray(codes.astype(np.float32) / UNITS_PER_METER)
    small = metres.resize((metres.width * 4 // 5, metres.height * 4 // 5), Image.Resampling.BILINEAR)
    return np.array(small.resize(metres.size, Image.Resampling.BILINEAR))


def encode(depth: NDArray[np.float32], suffix: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"depth{suffix}")
        if suffix == ".npy":
            np.save(path, depth)
        elif suffix == ".npz":
            np.savez_compressed(path, depth=depth)
        else:
            import OpenEXR

            header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}
            OpenEXR.File(header, {"Z": depth}).write(str(path))
        return path.read_bytes()


def read(path: str) -> Any:
    if path.endswith(".npy"):
        return np.load(path)
    if path.endswith(".npz"):
        with np.load(path) as arrays:
            return arrays["depth"]
    import OpenEXR

    return OpenEXR.File(path).channels()["Z"].pixels
