"""The errors that framepipe raises. Each names the file or key, the value found, and the remedy."""

import logging
import re

# All but the tab and the newline; and the marks that reverse the direction of text.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """With escapes for the codes that a terminal would obey, which a file's name may hold."""
    return _CONTROL.sub(lambda code: code[0].encode("unicode_escape").decode(), text)


def _make_printable(record: logging.LogRecord) -> bool:
    if (message := printable(record.getMessage())) != record.getMessage():
        record.msg, record.args = message, ()
    return True


logging.getLogger("framepipe").addFilter(_make_printable)


class Error(Exception):
    """Base of every framepipe error: a line that states the fault, then indented advice."""

    def __init__(self, fault: str, *advice: str) -> None:
        super().__init__(printable("\n  ".join((fault, *advice))))


class ConfigError(Error):
    """A key, value or path in the pipeline's description is wrong."""


class PairingError(Error):
    """The streams' frames do not match up."""


class DecodeError(Error):
    """A file or frame is damaged, or cannot serve its stream."""

    cause: str | None = None
    """Names the damaged packet of a video. The errors of all frames that lean on it share this."""


class DeviceError(Error):
    """The device, or a decoder that was asked for by name, cannot be used here."""


class OutputError(Error):
    """A result cannot be written without losing something."""
