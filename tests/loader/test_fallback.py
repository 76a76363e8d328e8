"""The way from a first decoder to the host's, with a stand-in that declines, fails or sleeps.

This tests the scheduling, and no GPU code.
"""

import threading
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from framepipe import DecodeError, Pipeline
from framepipe.decode.choose import Decoders
from framepipe.decode.protocol import Capacity
from framepipe.decode.stills.opencv import OpenCv
from tests.loader import numbered
from tests.loader.numbered import assert_right, delivered

NUMBERS = st.sets(st.integers(0, 49), max_size=20)


class StandIn(OpenCv):
    name = "stand_in"
    declines = fails = sleeps = raises = frozenset()

    def capacity(self, video):
        return Capacity(group=24, lanes=3)

    def decode(self, request):
        decoded, numbers = super().decode(request), [int(Path(path).stem) for path in request.paths]
        if self.raises.intersection(numbers):
            raise ZeroDivisionError
        time.sleep(0.005 * bool(self.sleeps & {*numbers}))
        for row, number in enumerate(numbers):
            if number in self.declines | self.fails and row not in decoded.errors:
                decoded[row].block.pixels[decoded[row].row].zero_()  # so that using it shows
            if number in self.fails:
                decoded.errors[row] = DecodeError("the stand-in's own words")
            elif number in self.declines:
                decoded.decline([row], "not today")
        return decoded


def with_stand_in(patch, **behaviour):
    chain, first = Decoders.chain, type("Chosen", (StandIn,), behaviour)
    patch.setattr(
        Decoders,
        "chain",
        lambda self, wanted, media: (
            [first(self._device, 1)] * (wanted == "opencv") + chain(self, wanted, media)
        ),
    )


@given(
    declines=NUMBERS,
    fails=NUMBERS,
    sleeps=NUMBERS,
    batch_size=st.integers(1, 20),
    memory_limit=st.sampled_from([1, 200_000, 10**9]),
    shuffle=st.booleans(),
)
def test_the_host_takes_what_the_first_decoder_leaves(fifty, declines, fails, sleeps, **keys):
    with pytest.MonkeyPatch.context() as patch:
        with_stand_in(patch, declines=declines, fails=fails, sleeps=sleeps)
        pipe = Pipeline(**fifty, **keys, device="cpu", decoder="opencv", threads=3)
        assert sorted(delivered(pipe)) == list(range(50))
    stats, left = pipe.stats(), len(declines | fails)
    assert stats["frames"]["img"].get("opencv", 0) == left == 50 - stats["frames"]["img"].get("stand_in", 0)
    assert stats["declined"]["img"].get("stand_in: not today", 0) == len(declines - fails)


def test_the_host_words_the_verdict_on_a_damaged_file(tmp_path, monkeypatch):
    with_stand_in(monkeypatch, fails={3})
    pipe = Pipeline(**numbered.write(tmp_path, 6), device="cpu", decoder="opencv")
    (tmp_path / "rgb" / "3.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    with pytest.raises(DecodeError, match=r"3\.png.* cannot be decoded"):
        list(pipe)


def test_a_decoders_own_failure_comes_after_the_batches_before_it(fifty, monkeypatch):
    with_stand_in(monkeypatch, raises=frozenset({30}), sleeps=frozenset(range(30)))
    seen = []
    with pytest.raises(ZeroDivisionError):
        for batch in Pipeline(**fifty, device="cpu", decoder="opencv", memory_limit=1):
            assert_right(batch)
            seen += batch.index.tolist()
    assert seen == list(range(30))
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("framepipe")]
