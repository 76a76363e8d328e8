"""What a run keeps beside each output, so that it can be resumed.

.framepipe/<output>/record.json   the pipeline that writes this output
                    *.done        lines of "first end": samples whose final files are in place
                    *.segment     finished parts of a joined file, named by their first sample
                    *.part        drafts
"""

import hashlib
import json
import os
import re
import shutil
import threading
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framepipe.errors import OutputError
from framepipe.write.atomic import draft, explained
from framepipe.write.names import Pattern

VERSION = 1
_RANGE = re.compile(rb"^(\d+) (\d+)\r?\n", re.MULTILINE)  # a line that was cut short does not count


class Record:
    def __init__(self, pattern: Pattern) -> None:
        name = hashlib.sha256(os.fsencode(pattern.tail)).hexdigest()[:12]
        self.folder = os.path.join(pattern.folder, ".framepipe", name)

    def read(self) -> dict[str, Any] | None:
        """The description of the pipeline; None if there is none that can be read."""
        try:
            record = json.loads(Path(self.folder, "record.json").read_bytes())
            version, pipeline = record["version"], dict(record["pipeline"])
        except (OSError, ValueError, KeyError, TypeError):
            return None
        if version != VERSION:
            raise OutputError(
                f"The run record in {self.folder!r} has version {version}; this framepipe reads {VERSION}.",
                "Resume with the framepipe that began the run, or give --overwrite to start again.",
            )
        return pipeline

    def start(self, pipeline: dict[str, Any]) -> None:
        """Forget all earlier work."""
        path = os.path.join(self.folder, "record.json")
        with explained(self.folder):
            # The description goes first, so that what a kill leaves here is never trusted.
            with suppress(FileNotFoundError):
                os.unlink(path)
            with suppress(FileNotFoundError):
                shutil.rmtree(self.folder)
            os.makedirs(self.folder)
        with draft(path, self.folder, durable=True) as name:
            Path(name).write_text(json.dumps({"version": VERSION, "pipeline": pipeline}, indent=2), "ascii")

    def done(self, samples: int) -> NDArray[np.bool_]:
        done = np.zeros(samples, np.bool_)
        for journal in self._files(".done"):
            for first, end in _RANGE.findall(journal.read_bytes()):
                done[int(first) : int(end)] = True
        return done

    def segment(self, first: int) -> str:
        return os.path.join(self.folder, f"{first}.segment")

    def has_segments(self) -> bool:
        return any(file.stat().st_size for file in self._files(".segment"))

    def tidy(self, samples: int) -> None:
        """Leave only the description and one short journal. No one else may be writing."""
        old = [file for suffix in (".done", ".segment", ".part") for file in self._files(suffix)]
        edges = np.flatnonzero(np.diff(self.done(samples), prepend=False, append=False))
        with draft(os.path.join(self.folder, f"{uuid.uuid4().hex[:16]}.done"), self.folder) as name:
            Path(name).write_text("".join(f"{first} {end}\n" for first, end in edges.reshape(-1, 2)), "ascii")
        for file in old:
            file.unlink(missing_ok=True)

    def _files(self, suffix: str) -> list[Path]:
        return list(Path(self.folder).glob(f"*{suffix}")) if os.path.isdir(self.folder) else []


class Journal:
    """Notes finished samples at once. Each has a file of its own, since network drives cannot share one."""

    def __init__(self, record: Record) -> None:
        self._path = os.path.join(record.folder, f"{uuid.uuid4().hex[:16]}.done")
        self._lock = threading.Lock()

    def note(self, first: int, end: int) -> None:
        with self._lock, explained(self._path), open(self._path, "ab", buffering=0) as file:
            file.write(b"%d %d\n" % (first, end))
