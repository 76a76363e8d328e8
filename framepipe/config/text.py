"""Text files, however their editor saved them."""

import codecs
import re

from framepipe import storage
from framepipe.errors import ConfigError

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_FENCE = re.compile(r"^```\w*$", re.MULTILINE)
_SPACING = re.compile(r"(^|[:,-])[ \xa0]+", re.MULTILINE)


def read_text(path: str, limit: int) -> str:
    """A file of at most `limit` bytes, with every line ending as a line feed."""
    try:
        size = storage.stat(path).size
        with storage.open_file(path) as file:
            data = b"" if size > limit else file.read(size or limit)  # A pipe has no size.
    except FileNotFoundError:
        raise ConfigError(f"'{path}' does not exist", "Check the path.") from None
    except (OSError, ValueError) as error:
        reason = "it is a folder" if storage.is_folder(path) else getattr(error, "strerror", error)
        raise ConfigError(f"'{path}' can't be read: {reason}", "Give the path of a text file.") from None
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
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and len(data) > 1 and (data[0] == 0) != (data[1] == 0):
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")  # What Windows programs call ANSI.
