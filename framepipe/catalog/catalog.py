"""The table of paired frames."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from framepipe import storage
from framepipe.catalog.cameras.lenses import fitted
from framepipe.catalog.files.names import distinctive
from framepipe.catalog.source import Source, firsts, span_of
from framepipe.catalog.units import Meaning
from framepipe.config.schema import Config, Data
from framepipe.errors import ConfigError

ABSENT = -1

_Data = TypeVar("_Data", bound=Data)


def joined_frames(runs: list[NDArray[np.int64]], lengths: list[int]) -> NDArray[np.int64]:
    """Frames of sources of these lengths, numbered as in the one source that they are joined into."""
    starts = zip(runs, firsts(lengths), strict=False)
    return np.concatenate([np.where(run == ABSENT, ABSENT, run + at) for run, at in starts], dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Catalog:
    """A row for each instant at which the streams are paired, sequence after sequence."""

    sources: dict[str, Source]
    """By stream name."""
    frames: dict[str, NDArray[np.int64]]
    """By stream name, each row's frame in that stream's source; `ABSENT` where flow is one short."""
    sequence_names: tuple[str, ...]
    sequence_first: NDArray[np.int64]
    """Sequence `i` holds rows `sequence_first[i]` up to `sequence_first[i + 1]`."""
    timestamps: NDArray[np.float64]
    intrinsics: NDArray[np.float32] | None = None
    """`[sequences,3,3]`, for the image after `upright` and `region`, before any transform."""
    poses: NDArray[np.float32] | None = None
    """`[rows,4,4]`; the identity where `pose_valid` is false."""
    pose_valid: NDArray[np.bool_] | None = None
    frame_intrinsics: NDArray[np.float32] | None = None
    """`[rows,3,3]`, where frames have their own in place of their sequence's."""
    lenses: dict[str, NDArray[Any]] | None = None
    """By the name of a `Batch`'s field, each row's distortion and depth camera.

    Cameras from `camera.path` have `size` and `depth_size` too: the width and height that they are for.
    """
    meanings: dict[str, Meaning] | None = None
    """By name, what each depth stream's values are."""
    labels: dict[str, NDArray[Any]] | None = None
    """By a list's column, each row's number or text."""
    sets: dict[str, "Catalog"] | None = None
    """Of a mix, by name: the catalogs whose rows it has, one after another. They keep the cameras."""

    @cached_property
    def set_first(self) -> NDArray[np.int64]:
        """Set `i` holds rows `set_first[i]` up to `set_first[i + 1]`."""
        return firsts([len(each) for each in (self.sets.values() if self.sets else [self])])

    def __len__(self) -> int:
        return int(self.sequence_first[-1])

    def sequences(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """The number of each row's sequence."""
        return span_of(self.sequence_first, rows)

    def intrinsics_at(self, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        """Each row's camera matrix, provided that there are `intrinsics`."""
        assert self.intrinsics is not None
        own = self.frame_intrinsics
        return self.intrinsics[self.sequences(rows)] if own is None else own[rows]

    def cameras_at(
        self, rows: NDArray[np.int64], sizes: dict[str, tuple[int, int]]
    ) -> dict[str, NDArray[Any]]:
        """Each row's cameras, as a `Batch`'s fields. `sizes` has the streams' widths and heights."""
        fields = {name: values[rows] for name, values in (self.lenses or {}).items()}
        if self.intrinsics is not None:
            fields["intrinsics"] = self.intrinsics_at(rows)
        for stream, own in (("img", ""), ("depth", "depth_")):
            if (stated := fields.pop(f"{own}size", None)) is not None:
                fields[f"{own}intrinsics"], uneven = fitted(fields[f"{own}intrinsics"], stated, sizes[stream])
                if self.pose_valid is not None:  # An image that the model leaves out has borrowed its camera.
                    uneven &= self.pose_valid[rows]
                if uneven.any():
                    raise self._wrong_size(stream, rows[uneven][:1], sizes[stream], stated[uneven][0])
        if self.poses is not None and self.pose_valid is not None:
            fields |= {"pose": self.poses[rows], "pose_valid": self.pose_valid[rows]}
        return fields

    def _wrong_size(
        self, stream: str, row: NDArray[np.int64], size: tuple[int, int], stated: Any
    ) -> ConfigError:
        turned = abs(size[0] * stated[0] / (size[1] * stated[1]) - 1) < 0.01
        return ConfigError(
            f"camera: '{self.sources[stream].names(self.frames[stream][row])[0]}' is {size[0]}x{size[1]}, "
            f"which is no even scaling of its camera's {stated[0]:g}x{stated[1]:g}",
            f"It seems turned on its side: try the other value of {stream}.upright"
            if turned
            else "Use the frames that were calibrated, or resized copies, and crop with transforms.",
        )

    def narrowed(self, config: _Data) -> _Data:
        """`config` without the optional streams that are not there, and with what its files note."""
        if self.sets and isinstance(config, Config):
            return cast(_Data, config.with_sets([self.sets[each.name].narrowed(each) for each in config.mix]))
        for name, meaning in (self.meanings or {}).items():
            stream = config.streams.get(name)
            if stream and meaning.keys and (stream.units_per_meter == "file" or stream.relative):
                stream = stream.model_copy(update=meaning.keys)
                update = {"depth": stream} if name == "depth" else {"extra": config.extra | {name: stream}}
                config = config.model_copy(update=update)
        extra = {
            name: each for name, each in config.extra.items() if name in self.sources or not each.optional
        }
        kept = {"extra": extra, "depth": config.depth if "depth" in self.sources else None}
        return config if len(self.sources) == len(config.streams) else config.model_copy(update=kept)

    def fingerprint(self) -> dict[str, Any]:
        """A small, JSON-safe summary that is the same wherever the data lies, and changes when it does.

        It covers every file's name, the pairing, the timestamps and the cameras. Of the frames it covers
        only the size of each stream's first file, so that a damaged frame can be mended before resuming.
        """
        if self.sets:
            return {f"set {name}": each.fingerprint() for name, each in self.sets.items()}
        digest = hashlib.sha256(self.sequence_first.astype("<i8").tobytes())
        digest.update(np.nan_to_num(self.timestamps).astype("<f8").tobytes())
        # A recording's calibration is part of it, and a model that is made again has other poses.
        for cameras in (None if "size" in (self.lenses or {}) else self.intrinsics, self.poses):
            if cameras is not None:
                # Rounded, because another machine's sines may differ in their last bits.
                digest.update((cameras.astype(np.float64).round(4) + 0).astype("<f8").tobytes())
        for name, source in sorted(self.sources.items()):
            frames = self.frames[name]
            files, numbers = source.locate(frames[frames != ABSENT])
            used, order = np.unique(files, return_inverse=True)
            paths = [source.paths[file] for file in used.tolist()]
            sizes = [str(storage.stat(path).size) for path in paths[:1] if storage.exists(path)]
            digest.update("\0".join([name, *sizes, *distinctive(paths)]).encode(errors="surrogatepass"))
            digest.update(
                np.concatenate([order, numbers, np.flatnonzero(frames == ABSENT)], dtype="<i8").data
            )
        first, last = map(os.path.basename, self.sources["img"].names(self.frames["img"][[0, -1]]))
        return {
            "frames": len(self),
            "sequences": len(self.sequence_names),
            "first": first,
            "last": last,
            "digest": digest.hexdigest()[:16],
        }
