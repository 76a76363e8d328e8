"""The errors that framepipe raises. Each names the file or key, the value found, and the remedy."""


class Error(Exception):
    """Base of every framepipe error: a line that states the fault, then indented advice."""

    def __init__(self, fault: str, *advice: str) -> None:
        super().__init__("\n  ".join((fault, *advice)))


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
