"""The indexes of recordings, made once and kept in the user's cache."""

import functools
import threading
from typing import Any

from framepipe import extras, storage, user_cache
from framepipe.catalog.recording.container import DAMAGE, Channel
from framepipe.catalog.recording.index import Recording, Topic, scan
from framepipe.errors import DecodeError
from framepipe.storage.store import Status

_VERSION = 3
_KEPT_IN_MEMORY = 64
_LOCK = threading.Lock()


def load_recording(path: str) -> Recording:
    """From memory or the user's cache, unless the file has changed."""
    try:
        status = storage.stat(path)
        with _LOCK:  # or every decoding thread would scan it
            return _load(path, status)
    except (OSError, *DAMAGE) as error:
        raise DecodeError(f"'{path}' cannot be read: {getattr(error, 'strerror', None) or error}.") from None


@functools.lru_cache(_KEPT_IN_MEMORY)
def _load(path: str, status: Status) -> Recording:
    extras.require("ros", path)
    return user_cache.index(
        "recordings",
        f"{_VERSION} {storage.resolve(path)}",
        [status.size, status.version],
        scan=lambda: scan(path),
        pack=_pack,
        unpack=functools.partial(_unpack, path),
    )


def _pack(recording: Recording) -> tuple[Any, user_cache.Arrays]:
    topics = recording.topics.values()
    described = [(each.channel, each.encoding, each.frame_id, each.stamped) for each in topics]
    notes = [(channel, message.hex()) for channel, message in recording.notes]
    return [described, notes, recording.warnings], [each.table for each in topics]


def _unpack(path: str, packed: Any, tables: user_cache.Arrays) -> Recording:
    described, notes, warnings = packed
    topics = {
        channel[0]: Topic(Channel(*channel), encoding, frame_id, stamped, table)
        for (channel, encoding, frame_id, stamped), table in zip(described, tables, strict=True)
    }
    notes = [(Channel(*channel), bytes.fromhex(message)) for channel, message in notes]
    return Recording(path, topics, notes, warnings)
