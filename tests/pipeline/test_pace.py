import pytest

from framepipe.pipeline.pace import Pace


@pytest.mark.parametrize(("rate", "share"), [(100, 1), (960, 1), (1920, 0.5), (30_000, 0)])
def test_the_host_takes_what_it_can_decode_in_time(rate, share):
    pace = Pace(threads=16)
    pace.host_took("img", 0.007)
    pace.host_took("depth", 0.003)
    pace.consumed(32, 32 / rate)
    assert pace.host_share() == pytest.approx(share)
    assert pace.lead() == pytest.approx(rate / 2, abs=1)


def test_a_long_pause_is_soon_forgotten():
    pace = Pace(threads=16)
    pace.consumed(32, 600)
    for _ in range(100):
        pace.consumed(32, 0.016)
    assert pace.lead() == pytest.approx(1000, rel=0.01)
