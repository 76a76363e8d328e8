"""From a decoder's block to one stream's pixels, in their most compact form."""

from dataclasses import replace

import torch
from torch import Tensor

from framepipe.config.encoding import FrameRange, Log, PackedFloat16, PackedFloat32, PackedFlow, RotatedBits
from framepipe.config.stream import Stream
from framepipe.convert import packing, yuv
from framepipe.convert.arithmetic import widen
from framepipe.convert.geometry import Turn, cut_region
from framepipe.convert.refusal import Refusal, describe
from framepipe.convert.rule import full_range
from framepipe.convert.tone_map import tone_map
from framepipe.decode.block import Block

Faults = dict[int, str]

_COLOUR_MAPPED = (
    "it looks colour-mapped: its three channels differ, so it is a picture of depth and not depth.\n"
    "  Use the raw depth files; or say how to read these with `channel` or `encoding`."
)
_COLOURED_MASK = (
    "its three channels differ, but a mask has one.\n  Choose one with `channel`, or set kind: image."
)
_WHOLE_NUMBERS = {
    "uint8": (0, 255),
    "uint16": (0, 65535),
    "int32": (-(2**31), 2**31 - 1),
    "int64": (-(2**53), 2**53),
}


def unpack(block: Block, stream: Stream) -> tuple[Block, Faults]:
    """The stream's upright pixels, and by row why a frame cannot serve it. May wait for the device.

    An image comes out with 1 or 3 channels, flow with 2, depth and masks with 1.
    """
    try:
        return _unpack(block, stream)
    except Refusal as refusal:
        return block, dict.fromkeys(range(len(block.pixels)), str(refusal))


def _unpack(block: Block, stream: Stream) -> tuple[Block, Faults]:
    turn = Turn.of(block.orientation if stream.upright else 1)
    faults: Faults = {}
    inner = (slice(None), slice(None))
    if stream.region:  # first, so that depth is not refused for the colour beside it
        block, inner = cut_region(block, stream, turn)
    if block.chroma is not None:
        block, faults = _from_yuv(block, stream)
        block = replace(block, pixels=block.pixels[:, :, inner[0], inner[1]], chroma=None, yuv=None)
    if stream.channel is not None:
        block = _one_channel(block, stream.channel)
    if stream.kind == "image":
        block = _image(block)
        if stream.tone_map and block.hdr and block.bits:
            bits = 8 if stream.dtype in (None, "uint8") else 16
            pixels = tone_map(block.pixels.expand(-1, 3, -1, -1), block.bits, block.hdr, bits)
            block = replace(block, pixels=pixels, bits=bits, hdr=None)
        faults = {**_unscaled_rows(block, stream), **faults}
    elif stream.kind == "flow":
        block = _flow(block, stream)
        block = replace(block, pixels=turn.apply_to_vectors(block.pixels))
    else:
        block, more = _measurement(block, stream)
        faults = {**_lossy_rows(block, stream), **more, **faults}
    if block.orientation != 1:
        block = replace(block, pixels=turn.apply(block.pixels), orientation=1)
    return block, faults


def _from_yuv(block: Block, stream: Stream) -> tuple[Block, Faults]:
    wants_luma = stream.channel in ("Y", "y") or (stream.channel is None and stream.kind in ("depth", "mask"))
    if not wants_luma:
        in_bytes = stream.kind == "image" and stream.dtype in (None, "uint8")
        return yuv.to_rgb(block, stream, deep=not in_bytes or bool(stream.tone_map and block.hdr)), {}
    luma, faults = yuv.to_luma(block, stream)
    if stream.kind != "depth" and luma.limited:
        codes = full_range(luma).pixels.round().int().to(luma.pixels.dtype)
        return replace(luma, pixels=codes, limited=False), faults
    # What follows checks an encoding, or a dtype of whole numbers, against the widened values.
    return full_range(luma) if stream.encoding or stream.dtype in _WHOLE_NUMBERS else luma, faults


def _one_channel(block: Block, channel: int | str) -> Block:
    count = block.pixels.shape[1]
    grey = dict.fromkeys("RGBY", 0)
    letters = {1: grey, 2: {**grey, "A": 1}, 3: {"R": 0, "G": 1, "B": 2}, 4: {"R": 0, "G": 1, "B": 2, "A": 3}}
    names = letters.get(count, {})
    number = channel if isinstance(channel, int) else names.get(channel.upper())
    if number is None and not block.bits and (count == 1 or len(str(channel)) > 1):
        return block  # an EXR channel or layer, which the decoder has already picked
    if number is None or number >= count:
        choices = ", ".join([*map(str, range(min(count, 8))), *names])
        raise Refusal(f"it has no channel {channel!r}: it has {describe(block)}.", f"Choose from {choices}.")
    return replace(block, pixels=block.pixels[:, number : number + 1].contiguous())


def _image(block: Block) -> Block:
    count = block.pixels.shape[1]
    if count > 4 or not (block.bits or block.pixels.is_floating_point()):
        raise Refusal(
            f"it has {describe(block)}, but an image is grey or RGB, in 8 or 16 bits or floats.",
            "Store it as uint8, uint16 or floats; or read it as an extra stream of kind depth or mask.",
        )
    return block if count % 2 else replace(block, pixels=block.pixels[:, : count - 1])


def _unscaled_rows(block: Block, stream: Stream) -> Faults:
    """The frames that are bytes stored as floats, which would come out white as uint8."""
    pixels = block.pixels
    if block.bits or stream.dtype not in (None, "uint8"):
        return {}
    values = pixels.flatten(1)
    unscaled = (values == values.round()).all(1, keepdim=True) & (values > 1)
    fault = (
        "its floats are whole numbers above 1, but a picture's floats run from 0 to 1.\n"
        "  Store it as uint8; or, to get the values as stored, set dtype: float32"
    )
    return dict.fromkeys(_rows_with(unscaled), fault)


def _flow(block: Block, stream: Stream) -> Block:
    unpacked = block.pixels.is_floating_point() and block.pixels.shape[1] == 2  # a set may come in both forms
    if isinstance(stream.encoding, PackedFlow) and not unpacked:
        return packing.flow(block, stream.encoding)
    if block.bits or block.pixels.shape[1] not in (2, 3):  # PFM and EXR add an unused third
        raise Refusal(
            f"it has {describe(block)}, but flow is 2 channels of signed numbers.",
            "For a 16-bit flow PNG, set encoding: packed_flow",
        )
    return replace(block, pixels=block.pixels[:, :2])


def _measurement(block: Block, stream: Stream) -> tuple[Block, Faults]:
    encoding = stream.encoding
    if isinstance(encoding, PackedFloat32):
        return packing.float32(block, encoding), {}
    block, faults = _grey(block, _COLOUR_MAPPED if stream.kind == "depth" else _COLOURED_MASK)
    if isinstance(encoding, RotatedBits):
        block = packing.rotate_bits(block, encoding)
    elif isinstance(encoding, PackedFloat16):
        block = packing.float16(block, encoding)
    elif isinstance(encoding, Log | FrameRange):
        fractional = isinstance(encoding, Log) and block.pixels.is_floating_point()
        if fractional or not block.bits:
            raise Refusal(
                f"it has {describe(block)}, but the {encoding.name} encoding reads unsigned codes.",
                "Remove `encoding`; or, to keep a video's stored codes, set range: full",
            )
    return block, faults


def _grey(block: Block, fault: str) -> tuple[Block, Faults]:
    pixels, count = block.pixels, block.pixels.shape[1]
    if count == 1:
        return block, {}
    if count > 4 or (count == 2 and not block.bits):  # two channels of codes are grey and alpha
        raise Refusal(f"it has {describe(block)}, where one is wanted.", "Choose it with `channel`.")
    first, others = pixels[:, :1], pixels[:, 1:3]
    grey = replace(block, pixels=first.contiguous())
    if count == 2:
        return grey, {}
    differs = first != others
    if pixels.is_floating_point():
        differs &= ~(first.isnan() & others.isnan())
    return grey, dict.fromkeys(_rows_with(differs), fault)


def _lossy_rows(block: Block, stream: Stream) -> Faults:
    """The frames whose stored values an integer `dtype`, or depth's default, cannot hold."""
    pixels, dtype = block.pixels, stream.dtype
    if dtype is None and stream.kind == "depth" and pixels.dtype == torch.int32:
        if stream.units_per_meter or stream.encoding:
            return {}
        name, held = "float32", pixels.float().double() == pixels
    elif dtype in _WHOLE_NUMBERS:
        low, high = _WHOLE_NUMBERS[dtype]
        if not pixels.is_floating_point() and block.bits and (1 << block.bits) - 1 <= high:
            return {}
        values = widen(pixels).double()
        name, held = dtype, (values == values.round().clamp(low, high)) | ~values.isfinite()
    else:
        return {}
    for value in stream.invalid_values:
        held |= widen(pixels).double() == value
    wide = "float32" if pixels.dtype not in (torch.int32, torch.float64) else "float64"
    fault = f"it has {describe(block)}, with values that {name} cannot hold.\n  Set dtype: {wide}"
    return dict.fromkeys(_rows_with(~held), fault)


def _rows_with(flags: Tensor) -> list[int]:
    return [row for row, flagged in enumerate(flags.flatten(1).any(1).tolist()) if flagged]
