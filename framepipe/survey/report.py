"""What `check` found, for people and for scripts."""

from dataclasses import asdict, dataclass, field
from typing import Any

from framepipe.catalog.mix import in_set
from framepipe.errors import Error, printable
from framepipe.survey.depth_health import DepthSummary
from framepipe.wording import counted, some


@dataclass
class StreamReport:
    frames: int
    """In its files, paired or not."""
    format: str | None = None
    """Of the first frame that could be read."""
    sizes: dict[str, int] = field(default_factory=dict)
    """How many of the frames read have each `WIDTHxHEIGHT`."""
    decoder: str | None = None
    why: str | None = None
    depth: DepthSummary | None = None


@dataclass
class Fault:
    error: Error
    file: str | None = None
    """The frame at fault, if it is one frame."""


@dataclass
class Report:
    samples: int = 0
    sequences: int = 0
    samples_read: int = 0
    device: str | None = None
    streams: dict[str, StreamReport] = field(default_factory=dict)
    intrinsics: list[list[float]] | None = None
    distortion: list[float] | None = None
    """Both of the first sample."""
    poses: int | None = None
    """How many samples have one."""
    warnings: list[str] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    sets: dict[str, "Report"] = field(default_factory=dict)
    """Of a mix, by name."""
    share: float | None = None
    """Of a set: its part of an epoch's samples."""

    def add_set(self, name: str, found: "Report") -> None:
        self.sets[name], self.device = found, self.device or found.device
        self.samples += found.samples
        self.sequences += found.sequences
        self.samples_read += found.samples_read
        self.warnings += [f"Set {name}: {warning}" for warning in found.warnings]
        self.faults += [Fault(in_set(name, each.error), each.file) for each in found.faults]

    def as_dict(self) -> dict[str, Any]:
        faults = [
            {"type": type(each.error).__name__, "file": each.file, "message": str(each.error)}
            for each in self.faults
        ]
        streams = {name: asdict(stream) for name, stream in self.streams.items()}
        sets = {name: each.as_dict() for name, each in self.sets.items()}
        return {"ok": not faults, **vars(self), "streams": streams, "faults": faults, "sets": sets}

    def __str__(self) -> str:
        verdict = (
            f"{counted(len(self.faults), 'fault')}, {counted(len(self.warnings), 'warning')}.".capitalize()
        )
        if 0 < self.samples_read < self.samples:
            verdict += f" {self.samples_read:,} of {self.samples:,} samples were decoded; --deep decodes all."
        warnings = [f"Warning: {warning}" for warning in self.warnings]
        tables = [each._table(name) for name, each in self.sets.items()] or [self._table()]
        return "\n\n".join(filter(None, [*tables, *warnings, *self._faults(), verdict]))

    def _table(self, set_name: str | None = None) -> str:
        if not self.samples:
            return ""
        rows = [("samples", f"{self.samples:,} in {counted(self.sequences, 'sequence')}")]
        if set_name:
            rows.insert(
                0, ("set", set_name if self.share is None else f"{set_name}, {self.share:.1%} of an epoch")
            )
        for name, stream in self.streams.items():
            parts = (counted(stream.frames, "frame"), some(list(stream.sizes)), stream.format)
            rows.append((name, ", ".join(filter(None, parts))))
            if stream.depth:
                rows.append(("", str(stream.depth)))
            if stream.decoder:
                why = "" if self.device == "cpu" else f". {stream.why}"
                rows.append(("", f"decoder {stream.decoder}{why}"))
        if self.intrinsics:
            (fx, _, cx), (_, fy, cy), _ = self.intrinsics
            rows.append(("intrinsics", f"fx {fx:g}, fy {fy:g}, cx {cx:g}, cy {cy:g}"))
        if self.distortion:
            rows.append(("distortion", " ".join(f"{term:.4g}" for term in self.distortion)))
        if self.poses is not None:
            rows.append(("poses", f"{self.poses:,} of {self.samples:,}"))
        if self.device:
            rows.append(("device", self.device))
        width = max(len(name) for name, _ in rows)
        return "\n".join(f"{name:{width}}  {text}" for name, text in rows)

    def _faults(self) -> list[str]:
        """Files with the same fault share one message."""
        alike: dict[str, list[Fault]] = {}
        for fault in self.faults:
            alike.setdefault(str(fault.error).replace(printable(fault.file or ""), ""), []).append(fault)
        texts = []
        for first, *others in alike.values():
            files = [each.file for each in others if each.file]
            likewise = f"\n  Likewise: {some(files)}" if files else ""
            listed = " (--json lists them)" if files and files[-1] not in likewise else ""
            texts.append(f"{type(first.error).__name__}: {first.error}{likewise}{listed}")
        return texts
