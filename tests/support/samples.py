"""Sample rows, and ways to run perfdb as users do."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import httpx
import pandas as pd

ROOT = Path(__file__).parents[2]
CONTEXT_CSV = ROOT / "data" / "l40s_context_mla_perf.csv"
GENERATION_CSV = ROOT / "data" / "l40s_generation_mla_perf.csv"
METAX_JSON = ROOT / "data" / "mla_decode_tuned.json"
PERFDB = [sys.executable, "-m", "perfdb"]
PERFDB_WITH_TEST_OPS = [sys.executable, "-m", "tests.support.cli"]
TOKEN = "a-test-token"


def read_table(path):
    return pd.read_csv(path, dtype={"version": str, "latency": object}).astype({"latency": float})


@cache
def _context_rows():
    return read_table(CONTEXT_CSV)


def sample_rows(count=12, **changes):
    """The first rows of the L40S prefill table, with some columns replaced."""
    return _context_rows().head(count).copy().assign(**changes)


def run_perfdb(*arguments, check=True, **options):
    done = subprocess.run([*PERFDB, *map(str, arguments)], capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout_s=120):
    started = time.monotonic()
    while not (result := condition()):
        waited_s = time.monotonic() - started
        assert waited_s < timeout_s, "timed out"
        time.sleep(min(0.002 + waited_s / 20, 0.05))  # often at first, and seldom while a process starts
    return result


def is_healthy(address):
    with contextlib.suppress(httpx.TransportError):
        # Loading certificates would cost each poll 50 ms, and loopback has no use for them.
        return httpx.get(f"{address}/healthz", verify=False).is_success
    return False


@contextlib.contextmanager
def serving(*arguments, command=PERFDB, env=None, cwd=None):
    """Run `perfdb ARGUMENTS --port P` on loopback, and yield its URL."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    line = [*command, *map(str, arguments), "--port", str(port)]
    server = subprocess.Popen(line, env=os.environ | (env or {}), cwd=cwd)

    try:
        wait_until(lambda: is_healthy(url) or server.poll() is not None)
        assert server.poll() is None, "the server exited"
        yield url
    finally:
        server.terminate()
        server.wait()
