"""What native/nvdec.c decides for each picture. The driver itself runs in tests/decode/video, on a GPU."""

import ctypes
import struct

import pytest

from framepipe import native
from framepipe.decode.video import cuvid


@pytest.fixture
def parser():
    """The state of a packet, what was called, and a function that hands over a picture."""
    calls, errors = [], []
    decode = cuvid.Callback(lambda *_: calls.append("decode") or sum(errors))
    release = cuvid.Callback(lambda _, surface: calls.append(surface) or 1)
    feeding = cuvid.Feeding(ctypes.cast(decode, ctypes.c_void_p), release=release, shows_all=1)

    def give(surface, is_field=0, is_reference=1, error=0):
        errors[:] = [error]
        picture = struct.pack("7iPIPi", 0, 0, surface, is_field, 0, 0, 0, 0, 0, 0, is_reference)
        return native.call("on_picture", ctypes.addressof(feeding), picture) & 0xFFFFFFFF

    return feeding, calls, give


def test_only_a_surface_in_use_is_released_and_before_it_is_decoded_into(parser):
    feeding, calls, give = parser
    feeding.in_use = 1 << 35
    assert give(3) and give(35)
    assert calls == ["decode", 35, "decode"] and (feeding.shown, feeding.first_shown) == (2, 3)


def test_an_unwanted_picture_is_decoded_only_if_others_lean_on_it(parser):
    feeding, calls, give = parser
    feeding.only_references = 1
    assert give(3, is_reference=0) and not calls and feeding.first_shown == -1
    assert give(3) and calls == ["decode"]


@pytest.mark.parametrize(("picture", "error"), [({"is_field": 1}, cuvid.INTERLACED), ({"error": 2}, 2)])
def test_nothing_is_decoded_or_shown_after_a_failure(parser, picture, error):
    feeding, calls, give = parser
    assert not give(0, **picture)
    calls.clear()
    assert not give(1) and not calls and (feeding.error, feeding.shown) == (error, 0)
