"""The parent's handle on the processes that send.

They are not threads, so that neither the caller's work nor its own event loop can delay a reading.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from concurrent import futures
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from perfdb.collect.server.endpoint import Endpoint
from perfdb.collect.server.prompts import Prompts
from perfdb.collect.server.recording import Answer
from perfdb.core.errors import PerfDBError
from perfdb.core.results import Progress
from perfdb.model.arrays import Floats
from perfdb.serving.workloads.workload import Ints

MAIN = "from perfdb.collect.server.sender import main; main()"
POLL_S = 0.1
HEAD_START_S = 0.01  # for every process to learn when the run starts
STDERR = 2


class Load(NamedTuple):
    """One process's copy of a run. All take their sessions and lone requests from one queue of tickets."""

    due_s: Floats
    osl: Ints
    next_turn: Ints  # the row of each request's, or -1
    delay_s: Floats
    session_keys: Ints | None  # by which a router can keep a session on one replica
    prompts: Prompts
    body: Mapping[str, Any]  # but for the prompt and max_tokens
    timeout_s: float
    clients: int  # the sessions and lone requests that this process may have under way
    last_send_s: float  # after this, it only waits for those


class Sent(NamedTuple):
    answers: dict[int, Answer]
    behind_s: float


class Senders:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._tickets = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115, since `close` does
        self._processes: list[subprocess.Popen[bytes]] = []
        self._pipes: list[Connection] = []
        self._grow(1)

    def close(self) -> None:
        for process, pipe in zip(self._processes, self._pipes, strict=True):
            process.kill()
            process.wait()
            pipe.close()
        self._tickets.close()

    def fetch(self, path: str, timeout_s: float, body: bytes | None = None) -> bytes | Answer:
        """Returns the page, or why there is none. With a body, it is a POST."""
        _tell(self._pipes[0], ("fetch", path, body, timeout_s))
        page: bytes | Answer = _reply(self._pipes[0])
        return page

    def send(
        self, loads: list[Load], order: Ints, limit_s: float, progress: Progress | None
    ) -> tuple[list[Sent], bool]:
        """Gives each load to a process. Returns what they sent, and whether Ctrl-C stopped them."""
        self._grow(len(loads))
        pipes = self._pipes[: len(loads)]
        self._tickets.seek(0)
        self._tickets.truncate(self._tickets.write(order.tobytes()))
        self._tickets.seek(0)
        for pipe, load in zip(pipes, loads, strict=True):
            _tell(pipe, ("prepare", load))
            _reply(pipe)
        answered = dict.fromkeys(pipes, 0)

        def result_of(pipe: Connection) -> Sent:
            while isinstance(reply := _reply(pipe), int):
                answered[pipe] = reply
            sent: Sent = reply
            answered[pipe] = len(sent.answers)
            return sent

        start_s, interrupted = time.monotonic() + HEAD_START_S, False
        for pipe in pipes:
            _tell(pipe, ("send", start_s))
        # Threads read the pipes, since Ctrl-C in the middle of a message would lose it.
        with futures.ThreadPoolExecutor(len(pipes)) as threads:
            results = [threads.submit(result_of, pipe) for pipe in pipes]
            try:
                while (left_s := start_s + limit_s - time.monotonic()) > 0:
                    is_running = futures.wait(results, min(POLL_S, left_s)).not_done
                    if progress:
                        progress(sum(answered.values()), len(loads[0].osl))
                    if not is_running:
                        break
            except KeyboardInterrupt:
                interrupted = True
            finally:
                for pipe in pipes:
                    _tell(pipe, None)
        return [result.result() for result in results], interrupted

    def _grow(self, count: int) -> None:
        while len(self._pipes) < count:
            ours, theirs = multiprocessing.Pipe()
            with theirs:
                files = [theirs.fileno(), self._tickets.fileno()]
                process = subprocess.Popen(
                    [sys.executable, "-P", "-c", MAIN, *map(str, files)],
                    env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
                    pass_fds=files,
                    stdin=subprocess.DEVNULL,
                    stdout=STDERR,
                    process_group=0,  # Ctrl-C reaches the parent alone
                )
            self._processes.append(process)
            self._pipes.append(ours)
            _tell(ours, self._endpoint)


def _tell(pipe: Connection, message: object) -> None:
    with suppress(ConnectionError):  # waiting for the reply finds that the process has died
        pipe.send(message)


def _reply(pipe: Connection) -> Any:
    try:
        return pipe.recv()
    except (EOFError, ConnectionError):
        raise PerfDBError(
            "a process of the client has died, perhaps for lack of memory", "internal"
        ) from None
