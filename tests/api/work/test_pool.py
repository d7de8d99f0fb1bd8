"""The queue itself, with jobs that end when a test lets them."""

import threading
from contextlib import ExitStack

import pytest

from perfdb.api.errors import Busy
from perfdb.api.work.pool import Pool
from perfdb.api.work.runners import InThreads
from tests.support.samples import wait_until


class Gate:
    """A job that reports progress until it is opened."""

    def __init__(self):
        self.calls, self.opened, self.ended = 0, threading.Event(), threading.Event()

    def __call__(self, database, progress):
        self.calls += 1
        try:
            while not self.opened.wait(0.01):
                progress(1, 2)
            return self.calls
        finally:
            self.ended.set()


@pytest.fixture
def pool():
    pool = Pool(InThreads(None), size=3, most_running=2, most_waiting=2)
    yield pool
    pool.close()


@pytest.fixture
def join(pool):
    """As a client that stays."""
    with ExitStack() as stack:
        yield lambda kind, key, call=None: stack.enter_context(pool.joined(kind, key, call or Gate()))


def test_equal_jobs_are_one_until_it_ends(join):
    gate = Gate()
    jobs = [join("plan", "same", gate) for _ in range(40)]
    gate.opened.set()
    assert [job.outcome.result(60) for job in jobs] == [1] * 40
    assert join("plan", "same", gate).outcome.result(60) == 2


def test_one_kind_can_fill_neither_the_pool_nor_the_queue_of_another(join):
    gates = [Gate() for _ in range(4)]
    plans = [join("plan", number, gate) for number, gate in enumerate(gates)]
    with pytest.raises(Busy, match="2 others wait for plan"):
        join("plan", "one too many")
    assert join("plan", 3) is plans[3]
    plots = [join("plot", name) for name in "ab"]
    assert [job.has_started for job in plans + plots] == [True, True, False, False, True, False]
    gates[0].opened.set()
    wait_until(lambda: plans[2].has_started)
    assert not plans[3].has_started and not plots[1].has_started


def test_a_job_outlives_all_but_its_last_client(pool, monkeypatch):
    monkeypatch.setattr("perfdb.api.work.pool.GRACE_S", 0)
    gate = Gate()
    with pool.joined("plan", "same", gate) as job:
        with pool.joined("plan", "same", gate):
            wait_until(lambda: job.count == (1, 2, ""))
        assert not gate.ended.wait(0.1)
    assert gate.ended.wait(60)


def test_a_job_that_was_left_in_the_queue_never_runs(pool, join):
    first, left, last = Gate(), Gate(), Gate()
    join("plan", 1, first), join("plan", 2)
    with pool.joined("plan", 3, left):
        pass
    join("plan", 4, last)
    first.opened.set()
    wait_until(lambda: last.calls)
    assert left.calls == 0


def test_a_failure_frees_its_place(join):
    for _ in range(5):
        assert isinstance(join("plan", "same", lambda *given: 1 / 0).outcome.exception(60), ZeroDivisionError)


def test_closing_refuses_all_jobs_at_once(pool, join):
    jobs = [join("plan", number) for number in range(3)]
    pool.close()
    assert [job.outcome.exception(0).status for job in jobs] == [503] * 3
    with pytest.raises(Busy, match="stopping"):
        join("plan", "late")
