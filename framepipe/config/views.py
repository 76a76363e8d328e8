"""The keys of `views`: several frames of one sequence as a sample."""

from typing import Annotated

from pydantic import Field, model_validator

from framepipe.config.model import Model
from framepipe.config.scalars import Count

_Views = Annotated[int, Field(ge=1, le=1024, strict=True)]


class Views(Model):
    """A frame, then others of its sequence drawn at random, on a time axis."""

    count: _Views | tuple[_Views, _Views]
    """Frames in a sample; or the fewest and the most, for a count that is drawn for each batch."""
    within: Count | None = None
    """How many frames apart a sample's frames may lie at most. By default, anywhere in the sequence."""
    frames_per_batch: Count | None = None
    """In place of `batch_size`: a batch takes as many samples as keep it within this many frames."""

    @property
    def fewest(self) -> int:
        return self.count if isinstance(self.count, int) else self.count[0]

    @property
    def most(self) -> int:
        return self.count if isinstance(self.count, int) else self.count[1]

    @model_validator(mode="after")
    def _room_for_the_most(self) -> "Views":
        if self.fewest > self.most:
            raise ValueError("should have the lower count first")
        if self.within is not None and self.within < self.most - 1:
            raise ValueError(f"should have a within of at least {self.most - 1}, for {self.most} frames")
        if self.frames_per_batch is not None and self.frames_per_batch < self.most:
            raise ValueError(f"should have a frames_per_batch of at least {self.most}, for one sample")
        return self
