"""Servers that a test can kill and restart, or reach into."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import threading
from collections import Counter

import httpx
import pytest
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from perfdb.api.app import create_app
from tests.support.samples import PERFDB, TOKEN, free_port, is_healthy, wait_until

AUTHORIZED = {"Authorization": f"Bearer {TOKEN}"}


class Server:
    """`perfdb serve` with TOKEN, on one port for all of its lives."""

    def __init__(self, url, workers=1, prefix=(), log=None):
        self.port = free_port()
        self.address = f"http://127.0.0.1:{self.port}"
        self._line = [*prefix, *PERFDB, "--db", url, "serve", f"--port={self.port}", f"--workers={workers}"]
        self._log = log

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()

    def start(self):
        env = os.environ | {"PERFDB_TOKEN": TOKEN}
        self.process = subprocess.Popen(
            self._line, env=env, process_group=0, stdout=self._log, stderr=self._log
        )
        wait_until(lambda: self.is_up() or self.process.poll() is not None)
        assert self.process.poll() is None, "the server exited"

    def is_up(self):
        return is_healthy(self.address)

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class _StopsAtOnce(uvicorn.Server):
    """uvicorn's own sleeps for up to 0.2 s as it stops, and over a hundred tests have a server."""

    def __init__(self, config):
        super().__init__(config)
        self.stop = threading.Event()

    async def main_loop(self):
        await self.on_tick(0)
        await asyncio.to_thread(self.stop.wait)

    async def shutdown(self, sockets=None):
        for listener in self.servers:
            listener.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()
        while self.server_state.connections or self.server_state.tasks:
            await asyncio.sleep(0.002)
        await self.lifespan.shutdown()


@contextlib.contextmanager
def serving_in_thread(database, port=None, **options):
    """Yields the URL of a real server in this process, which costs no start-up."""
    port = port or free_port()
    server = _StopsAtOnce(uvicorn.Config(create_app(database, TOKEN, **options), port=port, log_config=None))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_until(lambda: server.started)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.stop.set()
        thread.join()


def pool_events(address):
    """The server's counts, by work and event."""
    families = text_string_to_metric_families(httpx.get(f"{address}/metrics", verify=False, timeout=60).text)
    samples = (
        each for family in families for each in family.samples if each.name == "perfdb_pool_events_total"
    )
    return Counter({(each.labels["work"], each.labels["event"]): each.value for each in samples})


def example_requests(method, path, route):
    """The arguments of httpx's `request` for each example of a route in /openapi.json."""

    def examples_of(described):
        named = [example["value"] for example in described.get("examples", {}).values()]
        return named or described.get("schema", {}).get("examples", [])

    parameters, given = route.get("parameters", []), {"path": {}, "query": {}, "header": {}}
    for parameter in parameters:
        for value in examples_of(parameter)[:1]:
            given[parameter["in"]][parameter["name"]] = value
    bodies = [
        (body if isinstance(body, str) else json.dumps(body), {"content-type": media_type})
        for media_type, content in route.get("requestBody", {}).get("content", {}).items()
        for body in examples_of(content)
    ]
    if "requestBody" in route:
        assert bodies, 'its body needs "examples"'
    elif parameters:
        assert any(given.values()), "its parameters need examples; see perfdb/api/schemas.py"
    line = {"method": method, "url": path.format(**given["path"]), "params": given["query"]}
    return [
        line | {"content": body, "headers": given["header"] | kind} for body, kind in bodies or [(None, {})]
    ]


def unshared(*namespaces):
    """The start of a command that runs in namespaces of its own; skips the test where that is not allowed."""
    prefix = ["unshare", "--map-root-user", *namespaces]
    with contextlib.suppress(FileNotFoundError):
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    pytest.skip("needs Linux user namespaces")


def offline():
    """The start of a command that has loopback alone, and whose processes all end with it."""
    namespaces = unshared("--net", "--pid", "--fork", "--kill-child", "--mount-proc")
    return [*namespaces, "sh", "-c", 'PATH=$PATH:/sbin ip link set lo up && "$@"', "sh"]
