import threading

from framepipe.loader.pool import PriorityPool


def test_a_task_runs_among_no_more_than_its_lanes_though_the_queue_has_more_threads():
    pool, together = PriorityPool(), threading.Barrier(7)
    for _ in range(6):
        pool.submit("queue", 6, 0, together.wait)
    together.wait(10)

    lock, pair, done = threading.Lock(), threading.Barrier(2), threading.Semaphore(0)
    running, seen = [], []

    def task():
        with lock:
            running.append(None)
            seen.append(len(running))
        pair.wait(10)
        with lock:
            running.pop()
        done.release()

    for position in range(40):
        pool.submit("queue", 2, position, task)
    assert all(done.acquire(timeout=10) for _ in range(40))
    pool.stop()
    assert max(seen) == 2


def test_tasks_behind_a_narrow_one_all_start_once_it_has():
    pool, hold, together = PriorityPool(), threading.Event(), threading.Barrier(4)
    pool.submit("queue", 1, 0, hold.wait)
    pool.submit("queue", 1, 1, lambda: None)
    for _ in range(3):
        pool.submit("queue", 3, 2, lambda: together.wait(10))
    hold.set()
    together.wait(10)
    pool.stop()
    assert not together.broken
