"""Video on the GPU's decoding engines, straight into device memory."""

import threading
from bisect import bisect_left
from collections import defaultdict
from typing import ClassVar

import torch

from framepipe.catalog.source import Media
from framepipe.catalog.video.index import VideoIndex
from framepipe.decode.block import Block
from framepipe.decode.protocol import Capacity, Declined, Decoded, Decoder, Request
from framepipe.decode.video import cuvid
from framepipe.decode.video.cursor import Pool, lost, start_of
from framepipe.decode.video.nvdec_cursor import NvdecCursor, format_of
from framepipe.decode.video.nvdec_session import Target, even
from framepipe.decode.video.planes import layout_of
from framepipe.device.transfer import device_empty
from framepipe.errors import DecodeError, DeviceError

_GROUP = 64
_SURFACES = 16
"""References, spares and outputs, in a usual stream."""
_SESSION_BYTES = 32 << 20

# Seconds, for choosing between this decoder and the host's.
_SET_UP = 0.08
_GPU_A_PICTURE, _GPU_A_PIXEL = 1.1e-4, 0.45e-9
_HOST_A_PICTURE, _HOST_A_PIXEL = 5e-5, 2e-9


class Nvdec(Decoder):
    name: ClassVar[str] = "nvdec"
    media: ClassVar[frozenset[Media]] = frozenset({Media.VIDEO})
    on_gpu: ClassVar[bool] = True

    def __init__(self, device: torch.device, threads: int) -> None:
        if device.type != "cuda" or torch.version.hip:
            raise DeviceError(f"nvdec needs an NVIDIA GPU, and the device is {device}.", "Use decoder: pyav")
        driver = cuvid.Driver(device)
        common = driver.capabilities(cuvid.CODECS["h264"], cuvid.CHROMA_FORMATS[2, 2], 8)
        if not common.supported:
            raise DeviceError(f"{device} has no video decoding engine that works.", "Use decoder: pyav")
        self._device, self._driver, self._engines = device, driver, max(1, common.engines)
        self._pool = Pool(lambda: NvdecCursor(driver))
        self._forgone: defaultdict[object, float] = defaultdict(float)
        """By format, the time that an open decoder would have saved so far."""
        self._lock = threading.Lock()

    def capacity(self, video: VideoIndex | None) -> Capacity:
        assert video is not None
        layout = layout_of(video.pixel_format)
        # A spare lane covers the pauses between requests. More would only queue for the GIL.
        lanes = self._engines + 1
        return Capacity(
            _GROUP, lanes, layout.scratch, lane_bytes=_SESSION_BYTES + _SURFACES * layout.frame_bytes(video)
        )

    def pays(self, request: Request) -> bool:
        """Whether scattered frames come sooner here than from the host.

        Setting up is paid for once the requests for this format would have saved that much.
        """
        index = request.video
        assert index is not None
        first, last = request.numbers[0], request.numbers[-1]
        if last >= len(index.packet_of) or self.refusal(index):
            return True  # so that `decode` gives the reason
        pictures = int(index.packet_of[last]) - start_of(index, first) + 1
        pixels = index.width * index.height
        saving = pictures * (_HOST_A_PICTURE - _GPU_A_PICTURE + pixels * (_HOST_A_PIXEL - _GPU_A_PIXEL))
        with self._lock:
            self._forgone[format_of(index)] += max(saving, 0)
            return saving > 0 and self._forgone[format_of(index)] >= _SET_UP

    def refusal(self, index: VideoIndex) -> str | None:
        """Why this GPU cannot give the video's exact frames, if it cannot."""
        if index.codec not in cuvid.CODECS:
            return f"NVDEC cannot decode {index.codec} exactly as FFmpeg does"
        if index.irregular:
            return f"the video is {index.irregular}"
        layout = layout_of(index.pixel_format)
        chroma = None if layout.rgb else cuvid.CHROMA_FORMATS.get(layout.subsampling)
        unable = f"this GPU's NVDEC does not decode {index.codec} in {index.pixel_format}"
        if chroma is None:
            return unable
        able = self._driver.capabilities(cuvid.CODECS[index.codec], chroma, layout.bits)
        if (
            not able.supported
            or not able.surface_formats >> cuvid.SURFACE_FORMATS[chroma] + (layout.bits > 8) & 1
        ):
            return unable
        if index.width < able.min_width or index.height < able.min_height:
            return f"this GPU's NVDEC needs {index.codec} of at least {able.min_width}x{able.min_height}"
        macroblocks = -(-index.width // 16) * -(-index.height // 16)
        if (
            index.width > able.max_width
            or index.height > able.max_height
            or macroblocks > able.max_macroblocks
        ):
            return f"{index.width}x{index.height} {index.codec} is too large for this GPU's NVDEC"
        return None

    def decode(self, request: Request) -> Decoded:
        path, index, numbers, decoded = request.paths[0], request.video, request.numbers, Decoded(request)
        assert index is not None
        if reason := self.refusal(index):
            return decoded.decline(range(len(numbers)), reason)
        present = bisect_left(numbers, len(index.packet_of))
        try:
            if present:
                block, faults = self._read(path, index, numbers[:present])
                decoded.add(block, range(present))
                for row, fault in enumerate(faults):
                    if isinstance(fault, Declined):
                        decoded.declined[row] = fault.reason
                    elif fault:
                        decoded.errors[row] = fault
            decoded.errors |= {row: lost(path, index, numbers[row]) for row in range(present, len(numbers))}
        except cuvid.Refused as refusal:
            decoded.decline(range(len(numbers)), str(refusal))
        except DecodeError as error:
            decoded.errors = dict.fromkeys(range(len(numbers)), error)
        return decoded

    def rest(self) -> None:
        self._pool.rest()

    def close(self) -> None:
        self._pool.close()

    def _read(
        self, path: str, index: VideoIndex, frames: list[int]
    ) -> tuple[Block, list[DecodeError | Declined | None]]:
        layout, height, width = layout_of(index.pixel_format), even(index.height), even(index.width)
        across, down = layout.subsampling or (0, 0)
        rows = height + (2 * height // (across * down) if layout.subsampling else 0)
        surfaces = device_empty((len(frames), rows, width), layout.dtype, self._device)
        target = Target(surfaces.data_ptr(), rows, width * surfaces.element_size())
        stream = torch.cuda.current_stream(self._device).cuda_stream
        with self._pool.borrow(path, index, frames[0]) as cursor:
            faults = cursor.read(path, index, frames, target, stream)
        if layout.bits > 8:  # the engine puts codes in the high bits
            surfaces.bitwise_right_shift_(16 - layout.bits).bitwise_and_((1 << layout.bits) - 1)
        chroma = None
        if layout.subsampling:  # U and V are planes at full width, and interleaved at half
            strides = (rows * width, height * width if across == 1 else 1, width, across)
            chroma = surfaces.as_strided(
                (len(frames), 2, *layout.chroma_size(index)), strides, height * width
            )
        luma = surfaces.as_strided(
            (len(frames), 1, index.height, index.width), (rows * width, rows * width, width, 1)
        )
        return layout.block(index, luma, chroma), faults
