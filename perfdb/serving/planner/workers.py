"""Calls of one function, spread over the cores.

The workers are forked, so the function may be a closure over tables that took seconds to price. Where
forking is not safe, or there is one core, the calls run in this process and give the same results.
"""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Generic, NoReturn, Self, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_WORKERS = 8
STUCK_S = 1.0  # with no use of the CPU
OBJECTS_BETWEEN_COLLECTIONS = 50_000  # a simulation makes many, and few cycles


def usable_cores() -> int:
    return min(MAX_WORKERS, len(os.sched_getaffinity(0))) if sys.platform == "linux" else 1


def _cpu_ticks(pid: int) -> list[bytes]:
    """Returns the user and the system time of a process, or nothing if it is gone."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[11:13]
    return []


class Workers(Generic[Item, Result]):
    """Items and results must pickle. `after_fork` is what a worker does first, such as leaving a database.

    A call that fails in a worker is made again here. So an error is raised as if there were no workers, and
    a call may depend on what only this process can do.
    """

    def __init__(
        self, function: Callable[[Item], Result], after_fork: Callable[[], None] = lambda: None
    ) -> None:
        self.size = usable_cores()
        self.busy: dict[Connection, Item] = {}
        self._function, self._after_fork = function, after_fork
        self._pids: dict[Connection, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for pipe in list(self._pids):
            self._end(pipe)

    def map(self, items: Iterable[Item]) -> list[Result]:
        """Returns the results in the order of the items."""
        waiting = list(items)
        if self.size == 1:
            return list(map(self._function, waiting))
        results: dict[int, Result] = {}
        places: dict[Connection, int] = {}
        for place, item in enumerate(waiting):
            if len(self.busy) == self.size:
                pipe = self._first_done()
                results[places[pipe]] = self._result(pipe)
            places[self.start(item)] = place
        while self.busy:
            pipe = self._first_done()
            results[places[pipe]] = self._result(pipe)
        return [results[place] for place in range(len(waiting))]

    def start(self, item: Item) -> Connection:
        """Gives the item to an idle worker, or else to a new one."""
        pipe = next((each for each in self._pids if each not in self.busy), None) or self._fork()
        with suppress(ConnectionError):  # it was killed, which reading its result will show
            pipe.send(item)
        self.busy[pipe] = item
        return pipe

    def next_done(self) -> tuple[Item, Result]:
        """Waits for any call that was started."""
        pipe = self._first_done()
        return self.busy[pipe], self._result(pipe)

    def _first_done(self) -> Connection:
        """One that stands still is done too: it waits for a lock that another thread held at the fork."""
        ticks: dict[Connection, list[bytes]] = {}
        while not (ready := wait(list(self.busy), STUCK_S)):
            before, ticks = ticks, {pipe: _cpu_ticks(self._pids[pipe]) for pipe in self.busy}
            if stuck := [pipe for pipe in ticks if ticks[pipe] == before.get(pipe)]:
                return stuck[0]
        return next(pipe for pipe in self.busy if pipe in ready)

    def _result(self, pipe: Connection) -> Result:
        item = self.busy.pop(pipe)
        with suppress(EOFError, OSError):
            if pipe.poll():
                result: Result = pipe.recv()
                return result
        self._end(pipe)
        return self._function(item)

    def _fork(self) -> Connection:
        ours, theirs = Pipe()
        with theirs, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            if not (pid := os.fork()):
                self._serve(theirs, [ours, *self._pids])
        self._pids[ours] = pid
        return ours

    def _serve(self, pipe: Connection, parents_ends: list[Connection]) -> NoReturn:
        """It ends when its pipe closes, as when the parent is killed."""
        try:
            gc.freeze()  # so that nothing of the parent's is finalised here
            gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
            for each in parents_ends:
                each.close()
            self._after_fork()
            while True:
                pipe.send(self._function(pipe.recv()))
        finally:
            os._exit(0)

    def _end(self, pipe: Connection) -> None:
        pid = self._pids.pop(pipe)
        with suppress(ProcessLookupError, ChildProcessError):  # the program may reap its children itself
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        pipe.close()
