import pytest

from framepipe.pipeline.pace import Pace


def run(pace, rate, batches):
    for _ in range(batches):
        pace.consumed(32, 32 / rate)


@pytest.mark.parametrize(("rate", "share"), [(100, 1), (960, 1), (1920, 0.5), (30_000, 0)])
def test_the_host_takes_what_it_can_decode_in_time(rate, share):
    pace = Pace(threads=16)
    pace.host_took("img", 0.007, 0.007)
    pace.host_took("depth", 0.003, 0.003)
    run(pace, rate, 1)
    assert pace.host_share() == pytest.approx(share)


@pytest.mark.parametrize(("rate", "share"), [(300, 0), (50, 1)])
def test_a_host_whose_threads_queue_takes_only_what_one_thread_can_do(rate, share):
    pace = Pace(threads=16)
    pace.host_took("img", 0.01, 0.005)
    run(pace, rate, 1)
    assert pace.host_share() == share


def test_a_slow_first_step_is_forgotten_at_once():
    pace = Pace(threads=16)
    pace.consumed(32, 5)
    run(pace, 2000, 1)
    assert pace.rate == pytest.approx(2000)


def test_a_long_pause_is_soon_forgotten():
    pace = Pace(threads=16)
    run(pace, 2000, 2)
    pace.consumed(32, 600)
    run(pace, 2000, 100)
    assert pace.rate == pytest.approx(2000, rel=0.01)


def test_a_consumer_counts_as_slower_only_once_it_stays_so():
    pace = Pace(threads=16)
    run(pace, 2000, 20)
    run(pace, 400, 12)
    assert pace.rate > 1700
    run(pace, 400, 300)
    assert pace.rate == pytest.approx(400)
