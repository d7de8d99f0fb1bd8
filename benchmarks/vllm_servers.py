"""Starts vLLM on loopback with this checkout's plugin and random weights, and keeps what a run finds."""

import argparse
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import time
import tomllib
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import httpx

ROOT = Path(__file__).parents[1]
ENVIRONMENT = {
    **{"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "VLLM_HOST_IP": "127.0.0.1"},
    **{"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "VLLM_USE_FLASHINFER_SAMPLER": "0"},
    **{"VLLM_PLUGINS": "perfdb", "PYTHONUNBUFFERED": "1"},
}
SERVED = "served"
START_S, REQUEST_S = 360, 120
TELLING_LINES = re.compile(r"Using .*(backend|decode)|V2 Model Runner|KV cache size|JIT compilation")

COMMON = "--host 127.0.0.1 --load-format scaled --worker-extension-cls benchmarks.vllm_probe.WorkerExtension"


def write_entry_points(folder: Path) -> Path:
    """Returns a folder for PYTHONPATH that declares this checkout's entry points, as pip would."""
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    info = folder / "perfdb_checkout-0.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: perfdb-checkout\nVersion: 0\n")
    lines = [
        line for group, points in groups.items() for line in (f"[{group}]", *map(" = ".join, points.items()))
    ]
    (info / "entry_points.txt").write_text("\n".join(lines) + "\n")
    return folder


class Server(NamedTuple):
    url: str
    process: subprocess.Popen[bytes]
    log: Path

    def wait_until_up(self) -> None:
        deadline = time.monotonic() + START_S
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.HTTPError):
                httpx.get(f"{self.url}/v1/models", trust_env=False).raise_for_status()
                return
            time.sleep(0.5)
        raise RuntimeError(f"vLLM did not start; see {self.log}")

    def post(self, route: str, **body: Any) -> Any:
        response = httpx.post(self.url + route, json=body, timeout=REQUEST_S, trust_env=False)
        if response.is_error:
            raise RuntimeError(f"{route} answered {response.status_code}: {response.text}")
        return response.json()

    def call_worker(self, method: str) -> Any:
        return self.post("/collective_rpc", method=method)["results"][0]


class Run:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments, self._file = arguments, arguments.out / "results.json"
        self._began = time.monotonic()
        self._entry_points = write_entry_points(arguments.out.resolve() / "site")
        self.results: dict[str, Any] = json.loads(self._file.read_text()) if self._file.exists() else {}

    def say(self, *words: Any) -> None:
        print(f"[{time.monotonic() - self._began:4.0f} s]", *words, flush=True)

    def save(self, server: str, name: str, value: Any) -> None:
        self.results.setdefault(server, {})[name] = value
        self._file.write_text(json.dumps(self.results, indent=1))

    @contextmanager
    def starting(self, name: str, flags: str, **variables: str) -> Iterator[Server]:
        arguments, log = self._arguments, self._arguments.out / f"{name}.log"
        self.results[name] = {}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        paths = [str(ROOT), str(self._entry_points), *filter(None, [os.environ.get("PYTHONPATH")])]
        command = [*shlex.split(arguments.vllm), "serve", str(arguments.model), "--port", str(port)]
        command += ["--served-model-name", SERVED]
        command += [
            "--tokenizer",
            str(arguments.tokenizer or arguments.model),
            *shlex.split(f"{COMMON} {flags}"),
        ]
        environment = os.environ | ENVIRONMENT | variables | {"PYTHONPATH": os.pathsep.join(paths)}
        with log.open("wb") as output:
            process = subprocess.Popen(
                command, env=environment, stdout=output, stderr=output, start_new_session=True
            )
        try:
            yield Server(f"http://127.0.0.1:{port}", process, log)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # the engine's process is in its group
            process.wait()
            lines = log.read_text(errors="replace").splitlines()
            self.save(name, "log", [line for line in lines if TELLING_LINES.search(line)])

    @contextmanager
    def attempting(self, name: str) -> Iterator[None]:
        """A failure is shown and saved, and leaves the other servers their turn."""
        try:
            yield
        except Exception:
            lines = (self._arguments.out / f"{name}.log").read_text(errors="replace").splitlines()
            errors = [line[-300:] for line in lines if re.search(r"Error\b", line)]
            self.save(name, "failure", traceback.format_exc())
            self.say(name, "failed:", traceback.format_exc(-1), "\n".join(errors[:8]))
