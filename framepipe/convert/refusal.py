"""Why frames cannot serve a stream."""

from framepipe.decode.block import Block
from framepipe.errors import Error


class Refusal(Error):
    """True of every frame in a block. `unpack` reports it by row, and the caller names the file."""


def describe(block: Block) -> str:
    """Such as '3 channels of 16-bit codes'."""
    channels = block.pixels.shape[1]
    if block.pixels.is_floating_point():
        numbers = str(block.pixels.dtype).removeprefix("torch.")
    else:
        numbers = f"{block.bits}-bit codes" if block.bits else "signed or 32-bit integers"
    return f"{channels} channel{'s' if channels > 1 else ''} of {numbers}"
