import threading
import time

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


def test_a_thread_keeps_its_place_while_turns_keep_ending(monkeypatch):
    monkeypatch.setattr("framepipe.device.turns._PATIENCE_S", 0.5)
    turns, inside, most = Turns(), [], []

    def work():
        with turns.take():
            inside.append(None)
            time.sleep(0.02)
            most.append(len(inside))
            inside.pop()

    threads = [threading.Thread(target=work) for _ in range(40)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert most == [1] * 40
