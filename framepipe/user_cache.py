"""Things worth keeping between runs that can always be made again: compiled kernels, files' indexes."""

import contextlib
import hashlib
import io
import json
import os
import sys
import threading
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

_T = TypeVar("_T")
Arrays = list[NDArray[Any]]

_DIGEST_BYTES = 32
# np.load parses its header with `ast`, which on Python 3.11 can raise SystemError in two threads at once.
_parsing = threading.Lock()


def folder() -> Path:
    """`FRAMEPIPE_CACHE`, or the platform's usual place."""
    if chosen := os.environ.get("FRAMEPIPE_CACHE"):
        return Path(chosen)
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(base or os.path.expanduser("~/.cache"), "framepipe")


def load(kind: str, key: str) -> bytes | None:
    """What `store` kept under this key, or None if it is absent or damaged."""
    try:
        stored = _path(kind, key).read_bytes()
    except OSError:
        return None
    digest, data = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return data if hashlib.sha256(data).digest() == digest else None


def store(kind: str, key: str, data: bytes) -> None:
    """Keep `data`, atomically. A cache that cannot be written only costs time, so that is no error."""
    path = _path(kind, key)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(hashlib.sha256(data).digest() + data)
        draft.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()


def index(
    kind: str,
    key: str,
    state: list[int | str],
    *,
    scan: Callable[[], _T],
    pack: Callable[[_T], tuple[Any, Arrays]],
    unpack: Callable[[Any, Arrays], _T],
) -> _T:
    """A file's index, scanned unless one is kept for this `state`. It packs into JSON values and arrays."""
    stored = io.BytesIO(load(kind, key) or b"")
    with contextlib.suppress(ValueError, TypeError, KeyError, EOFError):
        stored_state, values, count = json.loads(stored.readline())
        if stored_state == state:
            with _parsing:
                arrays = [np.load(stored, allow_pickle=False) for _ in range(count)]
            return unpack(values, arrays)
    values, arrays = pack(scanned := scan())
    out = io.BytesIO()
    out.write(json.dumps([state, values, len(arrays)]).encode() + b"\n")
    for array in arrays:
        np.save(out, array, allow_pickle=False)
    store(kind, key, out.getvalue())
    return scanned


def _path(kind: str, key: str) -> Path:
    return folder() / kind / hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:40]
