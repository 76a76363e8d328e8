"""The `ros` decoder: raw and compressed images, read from their places in a recording."""

import functools
import struct
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from framepipe.catalog.recording.cache import load_recording
from framepipe.catalog.recording.container import DAMAGE, MAX_CHUNK_BYTES, whole_or_head
from framepipe.catalog.recording.file import Container, open_recording
from framepipe.catalog.recording.image_message import RAW, parse_image
from framepipe.catalog.recording.index import Topic
from framepipe.catalog.source import Media
from framepipe.catalog.stacks import unreadable
from framepipe.config.stream import Stream
from framepipe.decode.arrays.npy_file import block_format
from framepipe.decode.block import Block, Frame
from framepipe.decode.protocol import Capacity, Decoded, Decoder, Request
from framepipe.decode.recording.raw_image import read_raw
from framepipe.decode.stills.opencv import OpenCv
from framepipe.decode.stills.picture import Picture, pending_copy
from framepipe.device.transfer import host_empty
from framepipe.errors import DecodeError, Error
from framepipe.storage.encoded import Encoded, room_for

_DEPTH_HEADER = struct.Struct("<4xff")
"""Of `compressedDepth`: float depth is the first number over the PNG's code less the second."""


class Ros(Decoder):
    name = "ros"
    media = frozenset({Media.RECORDING})
    on_gpu = False

    def __init__(self, device: torch.device, threads: int) -> None:
        self._device, self._threads, self._stills = device, threads, OpenCv(device, threads)

    def capacity(self, video: object) -> Capacity:
        return Capacity(group=16, lanes=self._threads, useful_bytes=self._threads * (48 << 20))

    def decode(self, request: Request) -> Decoded:
        decoded, path = Decoded(request), request.paths[0]
        names = [f"{path}#{number}" for number in request.numbers]
        try:
            topic = load_recording(path).topic(request.stream.track)
            with open_recording(path) as container:
                for row, number in enumerate(request.numbers):
                    try:
                        decoded.add(self._frame(container, topic, number, names[row], request.stream), [row])
                    except DecodeError as error:
                        decoded.errors[row] = error
                    except (IndexError, *DAMAGE) as error:
                        decoded.errors[row] = unreadable(names[row], error)
        except (Error, OSError, *DAMAGE) as error:
            decoded.errors |= {row: unreadable(name, error) for row, name in enumerate(names)}
        return decoded

    def _frame(self, container: Container, topic: Topic, number: int, name: str, stream: Stream) -> Block:
        place = topic.place(number)
        message = whole_or_head(topic.channel, partial(container.read, place), place.size, MAX_CHUNK_BYTES)
        image = parse_image(message, topic.channel)
        data = memoryview(message)[image.data]
        if topic.channel.type == RAW:
            return self._block(read_raw(image, data))
        if "rvl" in image.encoding or image.encoding.startswith(("bayer", "h26", "hevc", "av1", "vp9")):
            raise ValueError(f"its format is {image.encoding!r}, and only JPEG and PNG pictures are read")
        if "compressedDepth" not in image.encoding:
            return self._still(data, name, stream)
        bare = bytes(data[:4]) == b"\x89PNG"  # some recorders leave the header out
        block = self._still(data[0 if bare else _DEPTH_HEADER.size :], name, stream)
        if not image.encoding.startswith("32F"):
            return block
        if bare or block.bits != 16:
            raise ValueError("its float depth lacks the header or the 16-bit PNG of compressedDepth")
        scale, shift = np.array(_DEPTH_HEADER.unpack_from(data), np.float32)
        codes = block.pixels.numpy().view(np.uint16)[0, 0, :, :, None]
        with np.errstate(all="ignore"):
            return self._block(Picture(np.where(codes, scale / (codes - shift), np.float32("nan")), 0))

    def _block(self, picture: Picture) -> Block:
        pending, (dtype, bits) = pending_copy(picture), block_format(picture.samples.dtype)
        pixels = host_empty((1, *pending.format.shape), dtype, self._device)
        frame = pixels.numpy()[0]
        pending.write(frame.view(np.uint16) if dtype == torch.int16 else frame)
        return Block(pixels, bits)

    def _still(self, data: memoryview, name: str, stream: Stream) -> Block:
        sizes = np.array([len(data)], np.int64)
        buffer = np.empty(room_for(sizes)[0], np.uint8)
        buffer[: len(data)] = data
        encoded = Encoded(buffer, np.zeros(1, np.int64), sizes, {})
        (outcome,) = self._stills.decode(Request([name], [0], Media.PICTURE, stream, None, encoded))
        if isinstance(outcome, DecodeError):
            raise outcome
        assert isinstance(outcome, Frame)
        return replace(outcome.block, orientation=1)  # the calibration is for the pixels as they are stored


@functools.lru_cache(256)
def frame_bytes(path: str, track: int | str | None) -> int:
    """Of a topic's first frame once it is decoded; 0 if that is damaged."""
    request = Request([path], [0], Media.RECORDING, Stream(path=path, track=track))
    return sum(block.nbytes for block, _ in Ros(torch.device("cpu"), 1).decode(request).blocks)
