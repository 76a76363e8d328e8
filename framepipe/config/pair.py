"""The keys of `pair`: how each image finds its frame of the other streams."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from framepipe.config.model import Model
from framepipe.config.scalars import Finite, Integer, Path, Positive

Rule = Literal["auto", "name", "number", "time", "order"]
Column = Annotated[int, Field(ge=1, strict=True)] | Path
"""A list's column: its number from 1, or its title."""
FOLDER = "folder"


class Pair(Model):
    """The rule that pairs the streams."""

    by: Rule = "auto"
    """What must match. `auto` takes order for a video, else time, equal stems or a number in the names."""
    tolerance_s: Positive = 0.02
    """The widest gap between two frames that are paired by time."""
    time_unit: Literal["s", "ms", "us", "ns"] = "s"
    """The unit of the timestamps in file names, lists and trajectories."""
    unmatched: Literal["error", "drop"] = "error"
    """What becomes of a frame with no partner. Pairing by time always drops it, with a warning."""
    offset: Integer | dict[str, Integer] = 0
    """Image `n` takes frame `n + offset` of the other streams; or an offset for each stream by name."""
    offset_s: Finite | dict[str, Finite] = 0.0
    """By time, the image at `t` takes the frame at `t + offset_s`; or an offset for each stream by name."""
    count_hidden: bool = False
    """The other streams and the poses also have the pictures that a video hides before its frame 0."""
    list: Path | None = None
    """A text file that names one sample's files on each line."""
    columns: tuple[str, ...] | None = None
    """The stream of each column of files in `list`, for when their paths and the header don't tell."""
    sequence: Column | None = None
    """The column of `list` that names each sample's sequence, or `folder` for its image's folder."""
    labels: tuple[Path, ...] | dict[str, Column] | Path = ()
    """The columns of `list` to deliver in `batch.labels`: titles, or by name a title or a number from 1."""

    @property
    def label_columns(self) -> dict[str, Column]:
        labels = (self.labels,) if isinstance(self.labels, str) else self.labels
        return labels if isinstance(labels, dict) else {title: title for title in labels}

    @model_validator(mode="after")
    def _columns_of_a_list(self) -> "Pair":
        if self.list is None and (self.labels or self.sequence not in (None, FOLDER)):
            raise ValueError("has columns to read but no list; give the list's path too")
        return self

    def offsets(self, stream: str) -> tuple[int, float]:
        """A stream's `offset` and `offset_s`."""
        return (
            self.offset.get(stream, 0) if isinstance(self.offset, dict) else self.offset,
            self.offset_s.get(stream, 0.0) if isinstance(self.offset_s, dict) else self.offset_s,
        )
