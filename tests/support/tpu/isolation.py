"""Whatever loads jax runs in a process with no network, since libtpu looks for cloud metadata."""

import multiprocessing
import os
import pkgutil
import subprocess
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from tests.support.samples import PERFDB, ROOT

UNSHARE = ["unshare", "-n"] if os.geteuid() == 0 else ["unshare", "-rn"]
RELEASES = Path(sys.prefix, "tpu-inference")  # `make test` installs each in a folder of its own
# Interpreting a kernel is mostly compiling it for the CPU, which takes a third of the time with these.
XLA_FLAGS = "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=0"


def environment(*paths):
    path = os.pathsep.join(map(str, [ROOT, *paths]))
    return os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", "XLA_FLAGS": XLA_FLAGS}


def run_offline(*arguments, paths=()):
    """The command line, which is left to set libtpu's variables itself."""
    line = [*UNSHARE, *PERFDB, *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, env=environment(*paths))
    assert "Traceback" not in done.stderr, done.stderr
    return done


class Offline:
    """Calls the functions of `jobs` in one such process, which saves loading jax for each test."""

    def __init__(self, *paths):
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:
            line = [*UNSHARE, sys.executable, "-m", __name__, str(theirs.fileno())]
            self._process = subprocess.Popen(line, env=environment(*paths), pass_fds=[theirs.fileno()])

    def __call__(self, job, *arguments, **keywords):
        self._pipe.send((job, arguments, keywords))
        result, failure = self._pipe.recv()
        assert failure is None, failure
        return result

    def close(self):
        self._process.kill()
        self._process.wait()
        self._pipe.close()


if __name__ == "__main__":
    from perfdb.collect import runtimes

    runtimes.start("tpu_interpreter")  # which also keeps the compiler offline
    parent = Connection(int(sys.argv[1]))
    while True:
        job, arguments, keywords = parent.recv()
        try:
            parent.send((pkgutil.resolve_name(f"tests.support.tpu.jobs:{job}")(*arguments, **keywords), None))
        except Exception:
            parent.send((None, traceback.format_exc()))
