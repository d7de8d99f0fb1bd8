"""Where jobs run: in other processes, or failing that in this one."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, Literal

from perfdb.api.work.pool import Call, Stopped, Watch
from perfdb.connections.local import Database
from perfdb.core.errors import PerfDBError

Message = tuple[Literal["count", "result", "error"], Any]

WATCH_EVERY_S = 0.1
EXIT_WAIT_S = 1.0
ONE_CORE = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class InThreads:
    """For a database that no other process can open.

    Jobs slow the event loop down, as they share its GIL, and stop only when they next report progress.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def run(self, kind: str, call: Call, watch: Watch) -> Any:
        def report(done: int, total: int, best: str = "") -> None:
            watch((done, total, best))

        return call(self._database, report)

    def close(self) -> None:
        pass


class InProcesses:
    """Each opens the database that the environment names, and lasts from job to job with its caches.

    A process exits when its pipe closes. That stops a job at any point, and leaves no orphan if the server
    is killed. They are forked from a template that has done the imports, so a new one costs milliseconds.

    pebble's pool refuses all work for good once an idle process has been killed, as for lack of memory.
    multiprocessing's fork server imports the main module again, and needs a socket in the temporary folder.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._template: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._idle: dict[Connection, str] = {}  # with the kind of its last job, the latest last
        self._is_closed = False

    def run(self, kind: str, call: Call, watch: Watch) -> Any:
        pipe = self._take(kind)
        try:
            tag, value = _ask(pipe, call, watch)
        except BaseException:
            pipe.close()
            raise
        with self._lock:
            self._idle[pipe] = kind
        if tag == "error":
            raise value
        return value

    def close(self) -> None:
        """Returns once every process has gone."""
        with self._lock:
            self._is_closed = True
            for pipe in self._idle:
                pipe.close()
        if self._template:
            process, control = self._template
            control.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(EXIT_WAIT_S)
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def _take(self, kind: str) -> Connection:
        """A process whose last job was of this kind has the models that this one is likely to need."""
        with self._lock:
            if self._is_closed:
                raise Stopped
            while self._idle:
                pipe = max(reversed(self._idle), key=lambda each: self._idle[each] == kind)
                del self._idle[pipe]
                if not pipe.poll():  # an idle process has nothing to say, unless it has died
                    return pipe
                pipe.close()
            return self._fork()

    def _fork(self) -> Connection:
        if self._template and self._template[0].poll() is not None:
            self._template[1].close()
            self._template = None
        self._template = self._template or _start_template()
        ours, theirs = multiprocessing.Pipe()
        with theirs:
            socket.send_fds(self._template[1], [b"."], [theirs.fileno()])
        return ours


def _start_template() -> tuple[subprocess.Popen[bytes], socket.socket]:
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "perfdb.api.work.process", str(theirs.fileno())],
            env={**os.environ, **ONE_CORE, "PYTHONPATH": os.pathsep.join(sys.path)},
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            process_group=0,  # Ctrl-C reaches the server alone
        )
    return process, ours


def _ask(pipe: Connection, call: Call, watch: Watch) -> Message:
    try:
        pipe.send(call)
        while True:
            message: Message = pipe.recv() if pipe.poll(WATCH_EVERY_S) else ("count", None)
            if message[0] != "count":
                return message
            watch(message[1])
    except (EOFError, OSError):
        cause = "the server's process for this work died, perhaps for lack of memory"
        raise PerfDBError(cause, "internal") from None
