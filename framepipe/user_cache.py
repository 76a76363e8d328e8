"""Things worth keeping between runs that can always be made again: compiled kernels, video indexes."""

import contextlib
import hashlib
import os
import sys
import uuid
from pathlib import Path

_DIGEST_BYTES = 32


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


def _path(kind: str, key: str) -> Path:
    return folder() / kind / hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:40]
