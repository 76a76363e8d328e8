"""The one place that chooses among decoders."""

import threading
from collections.abc import Iterator
from pkgutil import resolve_name

import torch

from framepipe.catalog.source import Media
from framepipe.decode.protocol import Decoder
from framepipe.errors import ConfigError, DeviceError

DECODERS = {
    "cuda_png": "framepipe.decode.cuda_png.decoder:CudaPng",
    "cuda_array": "framepipe.decode.cuda_array.decoder:CudaArray",
    "nvimgcodec": "framepipe.decode.stills.nvimgcodec:NvImgCodec",
    "dali": "framepipe.decode.stills.dali:Dali",
    "nvdec": "framepipe.decode.video.nvdec:Nvdec",
    "opencv": "framepipe.decode.stills.opencv:OpenCv",
    "pyav": "framepipe.decode.video.pyav:PyAv",
    "array": "framepipe.decode.arrays.decoder:Arrays",
    "ros": "framepipe.decode.recording.decoder:Ros",
}
"""In the order that `auto` prefers them."""


def decoder_class(name: str) -> type[Decoder]:
    found: type[Decoder] = resolve_name(DECODERS[name])
    return found


def open_decoder(name: str, device: torch.device, threads: int) -> Decoder:
    """A working decoder, or a `DeviceError` that says why there can be none."""
    kind = decoder_class(name)
    if kind.on_gpu and device.type != "cuda":
        why = "the pipeline's device is the CPU" if torch.cuda.device_count() else "no GPU was found"
        raise DeviceError(f"It decodes on an NVIDIA GPU, and {why}.")
    return kind(device, threads)


def candidates(wanted: str, media: Media) -> list[str]:
    """The decoders that a `decoder` setting allows for this kind of file, best first."""
    able = [name for name in DECODERS if media in decoder_class(name).media]
    if wanted in ("cpu", "gpu"):
        return [name for name in able if decoder_class(name).on_gpu == (wanted == "gpu")]
    return [name for name in able if wanted in ("auto", name)]


def check_choice(stream: str, wanted: str, media: Media, example: str) -> None:
    """Refuse a `decoder` setting that could never read this kind of file."""
    if not candidates(wanted, media):
        raise ConfigError(
            f"{stream}: decoder {wanted!r} cannot read '{example}'.",
            f"Set {stream}.decoder to auto or one of: {', '.join(candidates('auto', media))}",
        )


class Decoders:
    """A pipeline's decoders, each opened when it is first needed."""

    def __init__(self, device: torch.device, threads: int) -> None:
        self._device, self._threads = device, threads
        self._open: dict[str, Decoder] = {}
        self._chains: dict[tuple[str, Media], list[Decoder]] = {}
        self._locks = {name: threading.Lock() for name in DECODERS}
        self.unavailable: dict[str, str] = {}
        """Why each decoder that was tried cannot work here."""

    def chain(self, wanted: str, media: Media) -> list[Decoder]:
        """The decoders to ask in turn: the best GPU decoder that works here, then the host's."""
        if known := self._chains.get((wanted, media)):
            return known
        names = candidates(wanted, media)
        on_gpu = [name for name in names if decoder_class(name).on_gpu]
        best = next(self._working(on_gpu), None)
        chain = [*([best] if best else []), *self._working([n for n in names if n not in on_gpu])]
        if not chain:
            reasons = (line.strip() for name in names for line in self.unavailable[name].splitlines())
            raise DeviceError(
                f"decoder is {wanted!r}, which cannot be used here.",
                *reasons,
                "To let framepipe choose, set decoder: auto",
            )
        self._chains[wanted, media] = chain
        return chain

    def rest(self) -> None:
        for decoder in self._open.values():
            decoder.rest()

    def close(self) -> None:
        self._chains.clear()
        while self._open:
            self._open.popitem()[1].close()

    def _working(self, names: list[str]) -> Iterator[Decoder]:
        for name in names:
            with self._locks[name]:
                if name not in self._open and name not in self.unavailable:
                    try:
                        self._open[name] = open_decoder(name, self._device, self._threads)
                    except DeviceError as error:
                        self.unavailable[name] = str(error)
            if name in self._open:
                yield self._open[name]
