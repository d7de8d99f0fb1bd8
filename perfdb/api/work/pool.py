"""A bounded queue of jobs, each shared by those who want it and stopped when none does."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from perfdb.api.errors import Busy
from perfdb.api.metrics import POOL_EVENTS
from perfdb.connections.local import Database
from perfdb.core.results import Progress

# A job goes on for so long without a client. One that is nearly done then leaves its process warm, and a
# page that is reloaded finds its job again.
GRACE_S = 0.5

Call = Callable[[Database, Progress], Any]  # it must pickle, and so must its result
Count = tuple[int, int, str]  # done, total, and the best so far if there is one
Watch = Callable[[Count | None], None]  # takes any news of a job, and raises Stopped if it is to stop


class Stopped(BaseException):
    """No Exception, so that the work that it passes through does not catch it."""


class Runner(Protocol):
    def run(self, kind: str, call: Call, watch: Watch) -> Any: ...

    def close(self) -> None: ...


@dataclass(eq=False)
class Job:
    kind: str
    key: Hashable
    call: Call
    outcome: Future[Any] = field(default_factory=Future)
    count: Count | None = None
    has_started: bool = False
    clients: int = 0
    left_at: float = 0.0  # when a client last left


class Pool:
    """Runs `size` jobs at once, the oldest first. The other two limits are for each kind of job.

    It belongs to no event loop, so threads can use it too.
    """

    def __init__(self, runner: Runner, size: int, most_running: int, most_waiting: int) -> None:
        self._runner, self._size = runner, size
        self._most_running, self._most_waiting = most_running, most_waiting
        self._lock = threading.Lock()
        self._jobs: dict[Hashable, Job] = {}  # those that can be joined, the oldest first
        self._running: list[Job] = []
        self._is_closed = False

    @contextmanager
    def joined(self, kind: str, key: Hashable, call: Call) -> Iterator[Job]:
        """The job with this key, which is queued if there is none. Raises Busy if there is no room."""
        with self._lock:
            if job := self._jobs.get(key):
                POOL_EVENTS.labels(kind, "shared").inc()
            else:
                job = self._queue(Job(kind, key, call))
            job.clients += 1
            self._start_next()
        try:
            yield job
        finally:
            with self._lock:
                job.clients, job.left_at = job.clients - 1, time.monotonic()
                if not job.clients and not job.has_started:
                    self._stop(job)

    def close(self) -> None:
        """Refuses every job, now and later."""
        with self._lock:
            self._is_closed = True
            for job in list(self._jobs.values()):
                self._stop(job)

    def _queue(self, job: Job) -> Job:
        if self._is_closed:
            raise _stopping()
        waiting = sum(other.kind == job.kind and not other.has_started for other in self._jobs.values())
        if waiting >= self._most_waiting:
            POOL_EVENTS.labels(job.kind, "refused").inc()
            raise Busy(f"the server is busy: {waiting} others wait for {job.kind}; try again shortly", 429)
        job.outcome.set_running_or_notify_cancel()  # so that one client cannot cancel it for all
        self._jobs[job.key] = job
        return job

    def _start_next(self) -> None:
        for job in self._jobs.values():
            if len(self._running) == self._size:
                return
            alike = sum(other.kind == job.kind for other in self._running)
            if not job.has_started and alike < self._most_running:
                threading.Thread(target=self._run, args=(job,), daemon=True).start()
                job.has_started = True
                self._running.append(job)
                POOL_EVENTS.labels(job.kind, "started").inc()

    def _run(self, job: Job) -> None:
        try:
            settle = partial(
                job.outcome.set_result, self._runner.run(job.kind, job.call, partial(self._watch, job))
            )
        except BaseException as error:
            settle = partial(job.outcome.set_exception, error)
        with self._lock:
            self._running.remove(job)
            if not job.outcome.done():
                del self._jobs[job.key]
                settle()
            self._start_next()

    def _watch(self, job: Job, count: Count | None) -> None:
        with self._lock:
            job.count = count or job.count
            if not job.clients and time.monotonic() > job.left_at + GRACE_S:
                self._stop(job)
        if job.outcome.done():
            raise Stopped

    def _stop(self, job: Job) -> None:
        if not job.outcome.done():
            del self._jobs[job.key]
            job.outcome.set_exception(_stopping())
            POOL_EVENTS.labels(job.kind, "stopped").inc()


def _stopping() -> Busy:
    return Busy("the server is stopping; try again shortly", 503)
