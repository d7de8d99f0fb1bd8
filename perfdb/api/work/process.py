"""The template process, and the processes that it forks to run jobs. `runners.InProcesses` starts it."""

import gc
import importlib
import logging
import os
import pickle
import queue
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, NoReturn

from perfdb.core.errors import PerfDBError

if TYPE_CHECKING:
    from perfdb.api.work.runners import Message
    from perfdb.connections.local import Database

NICENESS = 10  # the server comes first on a core that they share, and a job still gets a tenth of it
REPORT_EVERY_S = 0.05
PRELOADED = ("perfdb.api.app", "perfdb.model.ragged.fit", "perfdb.service.capacity.calls")
OBJECTS_BETWEEN_COLLECTIONS = 100_000
COLLECT_EVERY_S = 2.0  # at most, since a full collection can take as long as a quick job


def collect_seldom() -> None:
    """A batch makes many objects and no cycles; looking for cycles would take a third of its time.

    The objects that exist now are never looked at again, which also lets forks go on sharing their pages.
    """
    gc.freeze()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)


def main() -> None:
    os.nice(NICENESS)
    collect_seldom()  # which also takes a quarter off the imports
    for name in PRELOADED:
        importlib.import_module(name)
    collect_seldom()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # which leaves no zombies
    control = socket.socket(fileno=int(sys.argv[1]))
    while pipes := socket.recv_fds(control, 1, 1)[1]:
        if os.fork() == 0:
            control.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _serve(Connection(pipes[0]))
        os.close(pipes[0])
    with suppress(ChildProcessError):
        os.wait()  # with SIGCHLD ignored, for all of them
    os._exit(0)  # tidying up the interpreter would only delay the server's exit


def _serve(pipe: Connection) -> NoReturn:
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                calls.put(pipe.recv_bytes())
        finally:
            os._exit(0)

    try:
        threading.Thread(target=listen, daemon=True).start()
        collect_at = 0.0
        while True:
            pipe.send_bytes(_outcome(calls.get(), pipe))
            # What a cache evicts is old and has cycles, so `collect_seldom` would almost never free it.
            if time.monotonic() >= collect_at:
                gc.collect()
                collect_at = time.monotonic() + COLLECT_EVERY_S
    finally:
        os._exit(1)


def _outcome(call: bytes, pipe: Connection) -> bytes:
    report_at = 0.0

    def report(done: int, total: int, best: str = "") -> None:
        nonlocal report_at
        if done == total or time.monotonic() >= report_at:
            pipe.send(("count", (int(done), int(total), best)))
            report_at = time.monotonic() + REPORT_EVERY_S

    message: Message
    try:
        database = _database()
        database.catalog.check()  # the client may have written a moment ago
        return pickle.dumps(("result", pickle.loads(call)(database, report)))
    except PerfDBError as error:
        message = "error", PerfDBError(str(error), error.code)
    except Exception:  # as text, since a traceback does not pickle
        message = "error", RuntimeError(f"a job failed:\n{traceback.format_exc()}")
    return pickle.dumps(message)


@cache
def _database() -> "Database":
    from perfdb.connections.opening import open_database

    try:
        return open_database(None)
    except PerfDBError as error:  # whose message names the database
        logging.getLogger(__name__).warning(error)
        raise PerfDBError("cannot use the database; the server's log says why", "unavailable") from None


if __name__ == "__main__":
    main()
