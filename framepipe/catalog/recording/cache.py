"""The indexes of recordings, made once and kept in the user's cache."""

import functools
import io
import json
import threading

import numpy as np

from framepipe import extras, storage, user_cache
from framepipe.catalog.recording.container import DAMAGE, Channel
from framepipe.catalog.recording.index import Recording, Topic, scan
from framepipe.errors import DecodeError
from framepipe.storage.store import Status

_VERSION = 2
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
    key, state = f"{_VERSION} {storage.resolve(path)}", [status.size, status.version]
    recording = _parse(user_cache.load("recordings", key), state, path)
    if recording is None:
        recording = scan(path)
        user_cache.store("recordings", key, _serialise(recording, state))
    return recording


def _serialise(recording: Recording, state: object) -> bytes:
    topics = [
        (each.channel, each.encoding, each.frame_id, each.stamped) for each in recording.topics.values()
    ]
    notes = [(channel, message.hex()) for channel, message in recording.notes]
    out = io.BytesIO()
    out.write(json.dumps([state, topics, notes, recording.warnings]).encode() + b"\n")
    for topic in recording.topics.values():
        np.save(out, topic.table, allow_pickle=False)
    return out.getvalue()


def _parse(data: bytes | None, state: object, path: str) -> Recording | None:
    if data is None:
        return None
    stored = io.BytesIO(data)
    stored_state, topics, notes, warnings = json.loads(stored.readline())
    if stored_state != state:
        return None
    return Recording(
        path,
        {
            channel[0]: Topic(Channel(*channel), encoding, frame_id, stamped, np.load(stored))
            for channel, encoding, frame_id, stamped in topics
        },
        [(Channel(*channel), bytes.fromhex(message)) for channel, message in notes],
        warnings,
    )
