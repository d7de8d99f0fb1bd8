import os
import signal
import threading

import pytest

from perfdb.serving.planner import workers
from perfdb.serving.planner.workers import Workers


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)


def test_calls_run_in_other_processes_which_end_with_the_block():
    with Workers(lambda number: (number * number, os.getpid())) as pool:
        squares, pids = zip(*pool.map(range(7)), strict=True)
    assert squares == tuple(n * n for n in range(7)) and len(set(pids) - {os.getpid()}) == 2
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_a_call_that_needs_the_database_is_made_by_the_parent(db):
    def reading(_):
        with db.store.read():
            return os.getpid()

    with Workers(reading, db.models.detach) as pool:
        assert pool.map(range(3)) == [os.getpid()] * 3


def test_an_error_is_raised_as_if_there_were_no_workers():
    with pytest.raises(ZeroDivisionError), Workers(lambda number: 1 / number) as pool:
        pool.map([1, 0, 2])


def test_a_call_that_waits_for_a_lock_held_at_the_fork_is_made_by_the_parent(monkeypatch):
    monkeypatch.setattr(workers, "STUCK_S", 0.05)
    lock = threading.Lock()
    with Workers(lambda _: lock.acquire() and os.getpid()) as pool:
        with lock:
            pool.start(0)
        assert pool.next_done() == (0, os.getpid())


def test_the_call_of_a_worker_that_was_killed_while_idle_is_made_by_the_parent():
    with Workers(lambda _: os.getpid()) as pool:
        (pid,) = pool.map([0])
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        assert pool.map([1]) == [os.getpid()]
