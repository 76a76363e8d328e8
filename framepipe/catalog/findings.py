"""What is wrong with the data, kept for a report or raised at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from framepipe.errors import Error


@dataclass
class Findings:
    """Faults stop a pipeline, and warnings don't."""

    keep_going: bool = False
    faults: list[Error] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _told: set[str] = field(default_factory=set, init=False)

    def fault(self, error: Error) -> None:
        """Raise `error`, or with `keep_going` note it and return."""
        if not self.keep_going:
            raise error
        if not self.faults or str(error) != str(self.faults[-1]):
            self.faults.append(error)

    def warn(self, warning: str) -> None:
        """Each is kept once, though several streams or sequences may read one file."""
        if warning not in self._told:
            self._told.add(warning)
            self.warnings.append(warning)

    @contextmanager
    def noting(self) -> Iterator[None]:
        """With `keep_going`, an error ends only this block."""
        try:
            yield
        except Error as error:
            self.fault(error)
