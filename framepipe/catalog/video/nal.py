"""The units (NALs) in H.264 and HEVC packets. MP4 and MKV prefix each with its length; TS, with a code."""

from collections.abc import Iterator

START_CODE = b"\0\0\1"
_HEADER_KINDS = {"h264": {7, 8}, "hevc": {32, 33, 34}}


def length_bytes(codec: str, extradata: bytes) -> int:
    """The size of each unit's length prefix, or 0 where the packets have none."""
    at = {"h264": 4, "hevc": 21}.get(codec)
    if at is None or len(extradata) <= at or extradata.startswith((START_CODE, b"\0" + START_CODE)):
        return 0
    return (extradata[at] & 3) + 1


def units(packet: bytes | memoryview, prefix: int) -> Iterator[bytes | memoryview]:
    """Raises ValueError where a length is wrong."""
    if not prefix:
        yield from filter(None, bytes(packet).split(START_CODE)[1:])
        return
    at = 0
    while at + prefix < len(packet):
        first = at + prefix
        at = first + int.from_bytes(packet[at:first], "big")
        if at > len(packet):
            raise ValueError("a part of it is longer than the whole")
        if at > first:
            yield packet[first:at]


def with_start_codes(packet: memoryview, prefix: int) -> memoryview:
    """In place, where a code fits over the length. Raises ValueError where a length is wrong."""
    if prefix != 4:
        return memoryview(bytearray(START_CODE.join([b"", *units(packet, prefix)]))) if prefix else packet
    at, end = 0, len(packet)
    while at + 4 < end:
        if length := int.from_bytes(packet[at : at + 4], "big"):
            packet[at : at + 4] = b"\0\0\0\1"
        at += 4 + length
    if at > end:
        raise ValueError("a part of it is longer than the whole")
    return packet


def parameter_sets(codec: str, extradata: bytes) -> bytes:
    """The headers that a container keeps apart from the packets, with start codes."""
    if not length_bytes(codec, extradata):
        return extradata
    hevc = codec == "hevc"
    found, at = [], 23 if hevc else 5
    for _ in range(int.from_bytes(extradata[22:23], "big") if hevc else 2):
        count = int.from_bytes(extradata[at + 1 : at + 3] if hevc else extradata[at : at + 1], "big")
        at += 3 if hevc else 1
        for _ in range(min(count & 31 if at == 6 else count, len(extradata) - at)):
            first = at + 2
            at = first + int.from_bytes(extradata[at:first], "big")
            found.append(extradata[first:at])
    return b"".join(START_CODE + unit for unit in found if unit)


def _kind(codec: str, unit: bytes | memoryview) -> int:
    return unit[0] & 31 if codec == "h264" else unit[0] >> 1 & 63


def headers_in(codec: str, packet: bytes | memoryview, prefix: int) -> set[bytes]:
    """The parameter sets among a packet's units."""
    kinds = _HEADER_KINDS.get(codec, set())
    try:
        return {bytes(unit).rstrip(b"\0") for unit in units(packet, prefix) if _kind(codec, unit) in kinds}
    except ValueError:
        return set()


def are_complete(codec: str, headers: set[bytes]) -> bool:
    return {_kind(codec, header) for header in headers} == _HEADER_KINDS[codec]


def is_broken(codec: str, packet: memoryview, prefix: int) -> bool:
    """Whether a length is wrong, or there is a hole: the zeros that an unfinished copy leaves.

    Encoders escape every run of zeros, but decoders read one as a picture, and HEVC's seldom complain.
    """
    try:
        found = [bytes(unit) for unit in units(packet, prefix)]
    except ValueError:
        return True
    slices = [unit for unit in found if (unit[0] & 31 <= 5 if codec == "h264" else unit[0] >> 1 < 32)]
    return not found or any(bytes(32) in unit.rstrip(b"\0") for unit in slices)


def stands_alone(codec: str, packet: memoryview, prefix: int) -> bool:
    """Whether a packet that is flagged as a keyframe needs no earlier one.

    Gradual refresh flags packets that do, and so does an MP4 that has lost its table of keyframes.
    """
    try:
        for unit in units(packet, prefix):
            kind = _kind(codec, unit)
            if codec == "hevc" and kind < 32:
                return kind >= 16
            if codec == "h264" and kind in (1, 5):
                # The first macroblock is 0 and the slice type 2 or 7, as Exp-Golomb codes.
                return kind == 5 or unit[1] >> 4 == 0b1011 or unit[1] == 0b10001000
    except (ValueError, IndexError):
        pass
    return True  # damaged: the decoder will say so, and the frames before it are not involved
