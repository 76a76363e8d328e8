"""One run at a time for each output. The system frees a lock when its process ends, however that is."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from framepipe.errors import OutputError
from framepipe.write.atomic import explained

_log = logging.getLogger("framepipe")


@contextmanager
def locked(path: str, output: str) -> Iterator[None]:
    """Hold the lock file `path`. The process that starts a run holds it for all its ranks or tasks."""
    with explained(output):
        os.makedirs(os.path.dirname(path), exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise OutputError(
            f"Another run is writing '{output}'.", "Wait for it to end, stop it, or write to another folder."
        ) from None
    except (OSError, NotImplementedError) as error:  # some network drives have no locks
        reason = getattr(error, "strerror", None) or error
        _log.warning("'%s' cannot be locked (%s), so see that no other run writes it.", output, reason)
    try:
        yield
    finally:
        lock.release()
