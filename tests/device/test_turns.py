import threading

import pytest

from framepipe.device.turns import Turns, step_aside


def test_a_turn_is_given_up_while_waiting_and_after_an_error():
    turns, inner = Turns(), Turns()
    with pytest.raises(KeyError), turns.take():
        assert turns._lock.locked()
        with step_aside():
            assert not turns._lock.locked()
        with inner.take():
            assert inner._lock.locked() and not turns._lock.locked()
        assert turns._lock.locked()
        raise KeyError
    assert not turns._lock.locked() and not inner._lock.locked()


def test_no_thread_is_stuck_behind_a_turn_that_never_ends():
    turns, ran = Turns(), []

    def other():
        with turns.take(), step_aside():
            ran.append(True)

    with turns.take():
        thread = threading.Thread(target=other)
        thread.start()
        thread.join()
        assert ran and turns._lock.locked()
