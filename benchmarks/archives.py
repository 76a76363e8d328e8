"""Packs a workload's pairs as WebDataset shards, and as one stored zip."""

import tarfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

SHARDS = 8


def pack_shards(colour: Sequence[Path], depth: Sequence[Path], folder: Path) -> None:
    size = -(-len(colour) // SHARDS)
    for shard, first in enumerate(range(0, len(colour), size)):
        with tarfile.TarFile(folder / f"{shard:03d}.tar", "w", copybufsize=1 << 20) as tar:
            for one, other in zip(colour[first : first + size], depth[first : first + size], strict=True):
                for path, name in ((one, one.name), (other, f"{one.stem}.depth.png")):
                    info = tarfile.TarInfo(name)
                    info.size = path.stat().st_size
                    with path.open("rb") as file:
                        tar.addfile(info, file)


def pack_zip(files: Sequence[Path], path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for file in files:
            archive.writestr(f"{file.parent.name}/{file.name}", file.read_bytes())
