"""Text files, however their editor saved them."""

import math
import re

from charset_normalizer import from_bytes

from framepipe import storage
from framepipe.errors import ConfigError

# Every byte is valid in cp850, so a comment in some other code page does no harm.
_NARROW = ["utf_8", "cp1252", "cp850"]
_WIDE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_FENCE = re.compile(r"^```\w*$", re.MULTILINE)
_SPACING = re.compile(r"(^|[:,-])[ \xa0]+", re.MULTILINE)


def read_text(path: str, limit: int) -> str:
    """A file of at most `limit` bytes, with every line ending as a line feed."""
    try:
        status = storage.stat(path)
        size = status.size
        with storage.open_file(path) as file:
            data = b"" if size > limit else file.read(size or limit)  # A pipe has no size.
    except FileNotFoundError:
        raise ConfigError(f"'{path}' does not exist", "Check the path.") from None
    except (OSError, ValueError) as error:
        reason = "it is a folder" if storage.is_folder(path) else getattr(error, "strerror", error)
        raise ConfigError(f"'{path}' can't be read: {reason}", "Give the path of a text file.") from None
    if status.kind == "other" and not data:
        raise ConfigError(
            f"'{path}' is a pipe or a device that gives nothing", "Give the path of a text file."
        )
    if size > limit:
        raise ConfigError(
            f"'{path}' holds {size:,} bytes, and such a file may hold {limit:,}", "Is it the right file?"
        )
    text = _decode(data).replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ConfigError(
            f"{path}, line {line}: this is not text", "Check the path, or save the file as UTF-8."
        )
    # What a copy from a web page brings along.
    text = _FENCE.sub("", text) if "```" in text else text
    return _SPACING.sub(lambda found: found[0].replace("\xa0", " "), text) if "\xa0" in text else text


def _decode(data: bytes) -> str:
    # Keys, paths and numbers look like noise to a judge of prose, so nothing is rejected as noise, and with
    # no sample to judge the first encoding that fits wins. UTF-16 without a mark does need a sample. It is
    # offered only for NUL bytes, since the judge takes even `img: ½` in UTF-8 for Chinese in UTF-16.
    encodings, sample = (_WIDE, 512) if b"\0" in data else (_NARROW, 0)
    found = from_bytes(
        data,
        steps=1,
        chunk_size=sample,
        threshold=math.inf,
        cp_isolation=encodings,
        preemptive_behaviour=False,
    ).best()
    return "\0" if found is None else str(found)
