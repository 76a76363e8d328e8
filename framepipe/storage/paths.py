"""What `os.path` does, for paths that may be URLs or lead through archives. Nothing here reads anything."""

import os
import posixpath
import re

from framepipe.errors import ConfigError

COMPRESSED_TARS = (".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst", ".tzst")
ARCHIVE_SUFFIXES = (".tar", ".zip", *COMPRESSED_TARS)

# One letter would be a drive. fsspec chains its schemes, as in simplecache::s3://.
_ORIGIN = re.compile(r"[A-Za-z][A-Za-z0-9+-]+(?:::[a-z0-9]+)*://[^/\\]*")
_SECRET = re.compile(r"(?<=://)([^/:@]*:)[^/]*(?=@)|(\?)[\w-]+=.*")
_TO_LAST_ARCHIVE = re.compile(
    rf"(?is).*(?:{'|'.join(map(re.escape, ARCHIVE_SUFFIXES))})(?=[/{re.escape(os.sep)}]|\Z)"
)


def origin(path: str) -> str:
    """A URL's scheme and its bucket or host, which no `..` leaves. Empty for a local path."""
    found = _ORIGIN.match(path)
    return found[0] if found else ""


def is_url(path: str) -> bool:
    return _ORIGIN.match(path) is not None


def without_secret(url: str) -> str:
    """Paths appear in batches, messages and records."""
    shown = _SECRET.sub(r"\1\2...", url)
    if is_url(url) and shown != url:
        raise ConfigError(
            f"The URL '{shown}' holds a password or a signature, which would show in messages and records",
            "Give credentials in the environment or in fsspec's configuration.",
        )
    return url


def is_archive(name: str) -> bool:
    """Going by the name alone."""
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def last_archive(path: str) -> str:
    """`path` up to its last part that is named like an archive. Empty if it has none."""
    found = _TO_LAST_ARCHIVE.match(path)
    return found[0] if found and found.end() > len(origin(path)) else ""


def separator(path: str) -> str:
    return "/" if is_url(path) else os.sep


def join(folder: str, path: str) -> str:
    if is_url(path):
        return path
    if is_url(folder) and not os.path.isabs(path):
        return posixpath.join(folder, path.replace(os.sep, "/"))
    return os.path.join(folder, path)


def parent(path: str) -> str:
    """The folder that holds `path`. A root, or a bucket, is its own."""
    return max(os.path.dirname(path), origin(path), key=len)


def normal(path: str) -> str:
    """Without `.`, `..` and spare separators."""
    if not (start := origin(path)):
        return os.path.normpath(path)
    rest = posixpath.normpath("/" + path[len(start) :].replace(os.sep, "/").lstrip("/"))
    return start + rest if rest != "/" or start.endswith("/") else start


def shared_folder(one: str, other: str) -> str:
    """The deepest that is, or holds, both."""
    while not join(other, "").startswith(join(one, "")) and parent(one) != one:
        one = parent(one)
    return one
