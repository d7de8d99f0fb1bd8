"""The parent's handle on a worker process, which a kernel can hang or crash without harm."""

import multiprocessing
import os
import subprocess
import sys
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any, Self

from perfdb.collect.jobs import Host, Job, Outcome
from perfdb.core.bench import Bench, Implementation
from perfdb.core.errors import PerfDBError

DEFAULT_TIMEOUT_S = 300.0  # a job may have to compile first
START_TIMEOUT_S = 300.0
STDERR = 2


class Worker:
    """Raises PerfDBError if the implementation cannot run on this host."""

    def __init__(
        self,
        bench: Bench,
        impl: Implementation,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.bench, self.impl, self._timeout_s, self._env = bench, impl, timeout_s, dict(env or {})
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None
        self.host = self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def run(self, job: Job) -> Outcome:
        if self._child is None:
            self._start()
        outcome: Outcome = self._ask(job, self._timeout_s)
        if outcome.fatal:
            self.close()
        return outcome

    def close(self) -> None:
        if self._child:
            process, pipe = self._child
            self._child = None
            process.kill()
            process.wait()
            pipe.close()

    def _start(self) -> Host:
        ours, theirs = multiprocessing.Pipe()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-m", "perfdb.collect.worker.process", str(theirs.fileno())],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **self._env},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=STDERR,  # standard output is for results
                process_group=0,  # Ctrl-C reaches the parent alone, so it is never stored as a crash
            )
        self._child = (process, ours)
        reply = self._ask((self.bench, self.impl), START_TIMEOUT_S)
        if isinstance(reply, Host):
            return reply
        self.close()
        if isinstance(reply, PerfDBError):
            raise reply
        raise PerfDBError(f"the worker did not start: {reply.details['error']}", "unavailable")

    def _ask(self, message: object, timeout_s: float) -> Any:
        assert self._child
        process, pipe = self._child
        try:
            pipe.send(message)
            if pipe.poll(timeout_s):
                return pipe.recv()
        except (EOFError, ConnectionError):
            return Outcome("crash", details={"error": f"the worker exited with {process.wait()}"}, fatal=True)
        except KeyboardInterrupt:
            self.close()
            raise
        return Outcome("timeout", details={"error": f"no result in {timeout_s:g} s"}, fatal=True)
