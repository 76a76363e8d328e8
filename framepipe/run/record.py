"""What a run keeps beside each output, so that it can be resumed.

.framepipe/<output>/record.json   the `Basis`: what this output is written from
                    *.done        the `Written`, in lines:
                                    "first end"      these samples' final files are in place
                                    "size first n"   the file that starts with this sample has n bytes
                                    "segment first n"  the same, of a segment
                                    "skip n"         this sample is left out of a joined file
                                    "calibrated"     a processor has measured the calibration samples
                    *.stamps      lines of JSON, with stamps that record.json lacks so far
                    *.fits        lines of "window scale shift", as `merge_windows` aligned each
                    *.segment     finished parts of a joined file, named by their first sample
                    *.part        drafts
"""

import base64
import json
import os
import re
import shutil
import threading
import uuid
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from framepipe.errors import OutputError
from framepipe.run.inputs import Signatures
from framepipe.run.stamps import Stamp
from framepipe.write.atomic import draft, explained, patiently

VERSION = 1
_LINE = re.compile(rb"^(?:([a-z]+) ?)?(\d*) ?(\d*)\r?\n", re.MULTILINE)  # one cut short does not count
_FIT = re.compile(rb"^(\d+) (-?\d+\.\d+e[-+]\d+) (-?\d+\.\d+e[-+]\d+)\r?\n", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Basis:
    """Release 0.1.0 recorded `pipeline` alone."""

    pipeline: dict[str, Any]
    files: list[str] = field(default_factory=list)
    edges: list[int] = field(default_factory=list)
    """Chunk `i` holds samples `edges[i]` up to `edges[i + 1]`."""
    signatures: Signatures = field(default_factory=dict)
    stamps: dict[str, Stamp] = field(default_factory=dict)
    """By name, of the files that have been read."""
    encoders: str = ""
    """PyAV's version."""


@dataclass(eq=False)
class Written:
    done: NDArray[np.bool_]
    skipped: NDArray[np.bool_]
    sizes: dict[int, int] = field(default_factory=dict)
    calibrated: bool = False
    segment_sizes: dict[int, int] = field(default_factory=dict)


class Record:
    def __init__(self, folder: str) -> None:
        self.folder, self._path = folder, os.path.join(folder, "record.json")

    def read(self) -> Basis | None:
        """None if there is none that can be read."""
        try:
            record = json.loads(Path(self._path).read_bytes())
            if (version := record["version"]) != VERSION:
                raise OutputError(
                    f"The run record in '{self.folder}' has version {version};"
                    f" this framepipe reads {VERSION}.",
                    "Resume with the framepipe that began the run, or give --overwrite to start again.",
                )
            stamps = record.get("stamps", {})
            for journal in self._files(".stamps"):
                for line in journal.read_bytes().splitlines():
                    with suppress(ValueError):  # cut short, so nothing was written from its files
                        stamps |= json.loads(line)
            signatures = record.get("signatures", {})
            return Basis(
                dict(record["pipeline"]),
                record.get("files", []),
                record.get("edges", []),
                {name: np.frombuffer(base64.b64decode(text), "<u8") for name, text in signatures.items()},
                {name: Stamp(*stamp) for name, stamp in stamps.items()},
                record.get("encoders", ""),
            )
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def start(self, basis: Basis) -> None:
        """Forget all earlier work."""
        with explained(self.folder):
            # The basis goes first, so that what a kill leaves here is never trusted.
            with suppress(FileNotFoundError):
                patiently(os.unlink, self._path)
            with suppress(FileNotFoundError):
                patiently(shutil.rmtree, self.folder)
            os.makedirs(self.folder)
        self.write(basis)

    def write(self, basis: Basis) -> None:
        """No one else may be writing."""
        signatures = {
            name: base64.b64encode(hashes.astype("<u8").tobytes()).decode()
            for name, hashes in basis.signatures.items()
        }
        text = json.dumps({"version": VERSION, **vars(basis), "signatures": signatures})
        with draft(self._path, self.folder, durable=True) as name:
            Path(name).write_text(text, "ascii")
        self._remove(self._files(".stamps"))

    def written(self, samples: int) -> Written:
        written = Written(np.zeros(samples, np.bool_), np.zeros(samples, np.bool_))
        for journal in self._files(".done"):
            for word, first, second in _LINE.findall(journal.read_bytes()):
                if second and not word:
                    written.done[int(first) : int(second)] = True
                elif second and word == b"size":
                    written.sizes[int(first)] = int(second)
                elif second and word == b"segment":
                    written.segment_sizes[int(first)] = int(second)
                elif first and word == b"skip":
                    written.skipped[int(first) : int(first) + 1] = True
                written.calibrated |= word == b"calibrated"
        return written

    def keep(self, written: Written, segments: Collection[int] = ()) -> None:
        """Leave one journal, which says this, and these segments. No one else may be writing."""
        kept = {Path(self.segment(first)) for first in segments}
        old = [file for suffix in (".segment", ".part", ".done") for file in self._files(suffix)]
        edges = np.flatnonzero(np.diff(written.done, prepend=False, append=False)).reshape(-1, 2)
        sizes = written.segment_sizes
        lines = [
            *(f"{first} {end}\n" for first, end in edges.tolist()),
            *(f"size {first} {size}\n" for first, size in written.sizes.items()),
            *(f"segment {first} {sizes[first]}\n" for first in segments if first in sizes),
            *(f"skip {sample}\n" for sample in np.flatnonzero(written.skipped & written.done).tolist()),
            "calibrated\n" * written.calibrated,
        ]
        with draft(self.new_name(".done"), self.folder) as name:
            Path(name).write_text("".join(lines), "ascii")
        old += [] if written.done.any() or kept else self._files(".fits")
        self._remove(file for file in old if file not in kept)

    def fits(self) -> dict[int, tuple[float, float]]:
        """By window, the scale and shift that `merge_windows` has found."""
        lines = (line for journal in self._files(".fits") for line in _FIT.findall(journal.read_bytes()))
        return {int(window): (float(scale), float(shift)) for window, scale, shift in lines}

    def segment(self, first: int) -> str:
        return os.path.join(self.folder, f"{first}.segment")

    def segments(self) -> set[int]:
        """The first sample of each segment that holds something."""
        files = self._files(".segment")
        return {int(file.stem) for file in files if file.stem.isdecimal() and file.stat().st_size}

    def new_name(self, suffix: str) -> str:
        return os.path.join(self.folder, uuid.uuid4().hex[:16] + suffix)

    def _files(self, suffix: str) -> list[Path]:
        return list(Path(self.folder).glob(f"*{suffix}")) if os.path.isdir(self.folder) else []

    def _remove(self, files: Iterable[Path]) -> None:
        for file in files:
            with explained(str(file)), suppress(FileNotFoundError):
                patiently(os.unlink, file)


class Journal:
    """Notes work at once. Each has files of its own, since network drives cannot share one."""

    def __init__(self, record: Record) -> None:
        self._name = record.new_name("")
        self._lock = threading.Lock()
        self._open: dict[str, BinaryIO] = {}

    def finished(self, sizes: dict[range, int]) -> None:
        """The files of these samples are in place, and have these sizes."""
        lines = (f"size {each.start} {size}\n{each.start} {each.stop}\n" for each, size in sizes.items())
        self._append(".done", "".join(lines))

    def segment_finished(self, first: int, size: int) -> None:
        self._append(".done", f"segment {first} {size}\n")

    def fitted(self, window: int, fit: tuple[float, float]) -> None:
        self._append(".fits", f"{window} {fit[0]:.17e} {fit[1]:.17e}\n")

    def skipped(self, samples: list[int]) -> None:
        self._append(".done", "".join(f"skip {sample}\n" for sample in samples))

    def calibrated(self) -> None:
        self._append(".done", "calibrated\n")

    def stamped(self, stamps: dict[str, Stamp]) -> None:
        self._append(".stamps", f"{json.dumps(stamps)}\n" if stamps else "")

    def close(self) -> None:
        """A later note opens the files again."""
        while self._open:
            with suppress(OSError):  # what it could not write was reported when that was noted
                self._open.popitem()[1].close()

    def _append(self, suffix: str, text: str) -> None:
        if text:
            with self._lock, explained(self._name + suffix):
                if suffix not in self._open:
                    self._open[suffix] = open(self._name + suffix, "ab")  # noqa: SIM115
                self._open[suffix].write(text.encode())
                self._open[suffix].flush()
