import pytest

from framepipe.loader.pace import Pace


def run(pace, rate, batches):
    for _ in range(batches):
        pace.consumed(size := min(rate, 32), size / rate)


@pytest.mark.parametrize(("rate", "share"), [(1, 1), (24, 1), (48, 0.5), (100, 0)])
def test_the_host_takes_what_it_can_decode_in_time(rate, share):
    pace = Pace(threads=16)
    pace.host_took("img", 0.3, 0.3)
    pace.host_took("depth", 0.1, 0.1)
    run(pace, rate, 1)
    assert pace.host_share() == pytest.approx(share)


@pytest.mark.parametrize(("rate", "frames", "share"), [(50, 1, 1), (100, 1, 0.5), (300, 1, 0), (25, 4, 0.5)])
def test_the_host_leaves_the_gil_to_a_fast_consumer_however_cheap_its_frames(rate, frames, share):
    pace = Pace(threads=16)
    for feed in ("img", "depth"):
        pace.host_took(feed, 0.001, 0.001, frames)
    run(pace, rate, 1)
    assert pace.host_share() == pytest.approx(share)


@pytest.mark.parametrize(("rate", "share"), [(30, 0), (5, 1)])
def test_a_host_whose_threads_queue_takes_only_what_one_thread_can_do(rate, share):
    pace = Pace(threads=16)
    run(pace, rate, 1)
    pace.host_took("img", 0.1, 0.05)
    assert pace.host_share() == share


def test_the_first_frames_wait_says_nothing_of_later_ones():
    pace = Pace(threads=16)
    pace.host_took("img", 0.1, 0.005)
    run(pace, 50, 1)
    assert pace.host_share() == 1


@pytest.mark.parametrize(("rate", "lanes"), [(10, 2), (290, 6), (30_000, 16)])
def test_the_host_runs_no_more_threads_than_it_needs(rate, lanes):
    pace = Pace(threads=16)
    pace.host_took("img", 0.01, 0.01)
    run(pace, rate, 1)
    assert pace.host_lanes() == lanes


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
