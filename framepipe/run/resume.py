"""Which of an earlier run's work still holds.

Finished work is done again only after a repair: a change to a file that the run had not got through.
Any other change behind finished work is refused, since the old results may be the ones that are wanted.
"""

import logging
import os
import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.earlier import is_earlier_fingerprint
from framepipe.config.output import VIDEO_SUFFIXES
from framepipe.errors import DecodeError, OutputError
from framepipe.run.description import differences
from framepipe.run.inputs import Inputs
from framepipe.run.record import Basis, Written
from framepipe.run.stamps import Stamp
from framepipe.run.targets import Target
from framepipe.wording import some

Flags = NDArray[np.bool_]
"""One for each sample."""

# These keys may change, since the files and samples that they lead to are compared instead.
_PLACE = re.compile(r"(root|pair\.list|(img|depth|(extra|camera)\.\w+)\.path)(\.\d+)?")
_EXTENT = re.compile(r"stop|data\..*")
_log = logging.getLogger("framepipe")


class Resumption:
    """For one output. Making it refuses what cannot be resumed, and writes nothing."""

    def __init__(self, target: Target, before: Basis, now: Basis, inputs: Inputs) -> None:
        self._target, self._before, self._now, self._inputs = target, before, now, inputs
        self._shown, self._count = f"'{target.output.path}'", inputs.samples.count
        self._notices: list[str] = []
        self._keys = differences(before.pipeline, now.pipeline, target.key)
        corrected = self._is_read_otherwise_now()
        self._all_again = corrected or self._is_repair_without_stamps()
        self._check_keys()
        if not before.signatures:
            self._before = before = replace(now, pipeline=before.pipeline)

        # Until `same` has said where they agree, the old samples' numbers mean nothing to this run.
        self._old = old = target.record.written(before.edges[-1])
        firsts = target.record.segments()
        segments = [range(first, end) for first, end in pairwise(before.edges) if first in firsts]
        made = _with(old.done, segments) & ~old.skipped
        self._alike = {name: _equal(before.signatures[name], each) for name, each in now.signatures.items()}
        same = np.all(list(self._alike.values()), axis=0)
        files, lost = self._files_in_place(self._resized(old.done) & same)

        self.stamps: dict[str, Stamp] = {}
        rewritten, grown = self._changed_files(self._resized(made) & same & ~lost)
        self._check_samples(made & ~_resized(same, len(made)), rewritten + grown)
        valid = self._valid(same, self._resized(made), rewritten, grown)
        if ((made | old.done) & ~_resized(valid, len(made))).any():
            cause = self._listed(rewritten + grown) or (
                "how cameras and times are read" if corrected else "the inputs"
            )
            self._notices.append(f"After the change to {cause}, earlier work on {self._shown} is done again.")

        self._segments = self._kept_segments(segments, valid)
        self._kept = self._kept_files(files, valid)
        self.skipped: list[int] = np.flatnonzero(self._kept.skipped).tolist()
        """The samples that finished files lack, and will go on lacking."""
        self._check_skipped()

    def apply(self) -> None:
        """Forget the work that no longer holds, and only then the basis that shows it."""
        for notice in self._notices:
            _log.warning("%s", notice)
        self._target.record.keep(self._kept, self._segments)
        self._target.record.write(replace(self._now, stamps=self.stamps))

    def _is_read_otherwise_now(self) -> bool:
        """Whether release 0.1.0 began on the same data, but had its cameras or times wrong."""
        others = self._keys.keys() - {
            "framepipe",
            "data.digest",
            "camera.intrinsics.cx",
            "camera.intrinsics.cy",
        }
        pipeline, was, now = (
            self._inputs.pipeline,
            self._before.pipeline.get("data"),
            self._now.pipeline["data"],
        )
        unchanged = not (self._before.signatures or others)
        return unchanged and is_earlier_fingerprint(was, now, pipeline.catalog, pipeline.config)

    def _is_repair_without_stamps(self) -> bool:
        """Whether release 0.1.0 stopped within a lone clip, of which it can only say that it has changed."""
        if self._before.signatures or self._keys.keys() - {"framepipe"} != {"data.digest"}:
            return False
        lone_clip = self._inputs.clips and len(self._inputs.pipeline.catalog.sequence_names) == 1
        return bool(lone_clip) and not self._target.record.written(self._count).done.all()

    def _check_keys(self) -> None:
        upgraded, detailed = self._keys.pop("framepipe", None), bool(self._before.signatures)
        if self._all_again:
            return
        if not all(detailed and (_PLACE.fullmatch(key) or _EXTENT.fullmatch(key)) for key in self._keys):
            raise self._refusal()
        if upgraded or not detailed:
            self._notices.append(
                f"{self._shown} was begun by another version of framepipe"
                f" ({self._before.pipeline.get('framepipe')}). What that wrote is kept"
                + ("." if detailed else ", and its inputs are taken to be unchanged.")
            )

    def _files_in_place(self, done: Flags) -> tuple[list[range], Flags]:
        """The samples of each finished file; and the samples whose file has been deleted or emptied."""
        files, lost, short = [], np.zeros_like(done), []
        for path, samples, _ in self._target.files():
            size = os.path.getsize(path) if done[samples.start] and os.path.isfile(path) else 0
            if not size:
                lost[samples.start : samples.stop] = done[samples.start : samples.stop]
            elif done[samples.start : samples.stop].all():
                files.append(samples)
                if size < self._old.sizes.get(samples.start, 0):
                    short.append(f"'{path}'")
        if short:  # cut short, or edited on purpose
            self._notices.append(
                f"Shorter than when written, and left so: {some(short)}. What is deleted is written again."
            )
        return files, lost

    def _changed_files(self, finished: Flags) -> tuple[list[int], list[int]]:
        """The inputs that hold something else now, and those that have only grown."""
        inputs, used = self._inputs, set(self._inputs.files_of(finished))
        rewritten, grown = [], []
        for file, name in enumerate(inputs.names):
            if (old := self._before.stamps.get(name)) is None:
                if file in used:
                    self.stamps[name] = inputs.stamp(file)
            elif (new := inputs.renewed(old, file)) is None:
                rewritten.append(file)
            else:
                self.stamps[name] = new
                if new.size != old.size:
                    grown.append(file)
        # In another place, a file of the same name is more likely another scene than a repair.
        if not any(_PLACE.fullmatch(key) for key in self._keys):
            used -= set(inputs.files_of(~finished))
        if refused := [file for file in rewritten if file in used]:
            raise self._refusal(f"Changed: {self._listed(refused)}")
        return rewritten, grown

    def _check_samples(self, misplaced: Flags, changed: list[int]) -> None:
        """`misplaced` has the finished samples whose numbers now mean something else."""
        before, now, config = self._before, self._now, self._inputs.pipeline.config
        added, removed = sorted({*now.files} - {*before.files}), sorted({*before.files} - {*now.files})
        # With on_error: skip, a run begins without the clips that cannot be opened.
        mended = {*(now.files[file] for file in changed), *(added if config.on_error == "skip" else ())}
        if repaired := bool(mended & self._inputs.clips):
            misplaced = misplaced & ~np.isin(before.signatures["frames"], now.signatures["frames"])
        extends_finished = not repaired and self._old.done.all() and self._count > len(misplaced)
        if not (misplaced.any() or extends_finished):
            return
        causes = [
            f"{how} {some(names)}" for how, names in (("New in", added), ("Gone from", removed)) if names
        ]
        if not causes and misplaced[: self._count].any():
            first = int(misplaced.argmax())
            what = next(name for name, alike in self._alike.items() if not alike[first])
            camera = {"pose": config.camera.poses, "intrinsics": config.camera.intrinsics}.get(what)
            where = camera.path if camera else config.pair.list
            causes = [f"Changed: the {what} of '{self._file(first)}'" + (f", in '{where}'" if where else "")]
        raise self._refusal(*causes)

    def _valid(self, same: Flags, made: Flags, rewritten: list[int], grown: list[int]) -> Flags:
        """The samples that would come out as they did; a skipped one, as skipped."""
        inputs, old = self._inputs, self._old
        if self._all_again:
            return np.zeros_like(same)
        touched = inputs.samples_of(rewritten + grown) | ~same
        if inputs.samples.merge and (self._count != len(old.done) or touched.any()):
            return np.zeros_like(same)  # each window leans on the one before
        if old.calibrated and (self._count != len(old.done) or touched[inputs.samples.calibration].any()):
            return np.zeros_like(same)  # what the processors measure will differ
        changed = ~same | inputs.samples_of(rewritten) | (touched & ~made)
        return ~inputs.samples.with_dependants(changed)

    def _kept_segments(self, segments: list[range], valid: Flags) -> set[int]:
        """One that lacks a sample is tried again, and those of two encoders cannot be joined."""
        if self._target.output.suffix in VIDEO_SUFFIXES and self._before.encoders != self._now.encoders:
            return set()
        chunks, whole = set(self._inputs.samples.chunks), valid & ~self._resized(self._old.skipped)
        kept = [each.start for each in segments if each in chunks and whole[each.start : each.stop].all()]
        # A copy of the project may have cut one short, and joining it would drop frames without a word.
        sizes = {first: os.path.getsize(self._target.record.segment(first)) for first in kept}
        return {first for first, size in sizes.items() if size == self._old.segment_sizes.get(first, size)}

    def _kept_files(self, files: list[range], valid: Flags) -> Written:
        old, kept = self._old, [each for each in files if valid[each.start : each.stop].all()]
        done = _with(np.zeros_like(valid), kept)
        sizes = {each.start: old.sizes[each.start] for each in kept if each.start in old.sizes}
        calibrated = old.calibrated and bool(kept or self._segments)
        return Written(done, self._resized(old.skipped) & done, sizes, calibrated, old.segment_sizes)

    def _check_skipped(self) -> None:
        if self.skipped and self._inputs.pipeline.config.on_error == "raise":
            files = some([f"'{self._file(sample)}'" for sample in self.skipped[:5]], len(self.skipped))
            raise DecodeError(
                f"{self._shown} lacks samples that were skipped: {files}",
                "Replace the damaged files, or set on_error: skip to go on without them.",
                "To try the same files again, delete that output.",
            )

    def _refusal(self, *causes: str) -> OutputError:
        keys = [line for key, line in self._keys.items() if not (causes and key == "data.digest")]
        return OutputError(
            f"The pipeline has changed since it began to write {self._shown}.",
            *causes,
            *keys[:8],
            "Change it back to --resume, or give --overwrite to start again.",
        )

    def _resized(self, flags: Flags) -> Flags:
        return _resized(flags, self._count)

    def _file(self, sample: int) -> str:
        return self._inputs.samples.files(range(sample, sample + 1))[0]

    def _listed(self, files: list[int]) -> str:
        return some([f"'{self._inputs.paths[file]}'" for file in files[:5]], len(files))


def _with(flags: Flags, spans: list[range]) -> Flags:
    flags = flags.copy()
    for span in spans:
        flags[span.start : span.stop] = True
    return flags


def _equal(before: NDArray[np.uint64], now: NDArray[np.uint64]) -> Flags:
    shared = min(len(before), len(now))
    return _resized(before[:shared] == now[:shared], len(now))


def _resized(flags: Flags, count: int) -> Flags:
    return np.pad(flags[:count], (0, max(count - len(flags), 0)))
