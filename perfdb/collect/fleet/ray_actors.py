"""Stations as Ray actors. Ray places them, gives each its accelerator and notices when a node dies."""

import logging
import os
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from typing import Any

from perfdb.collect.collector import Setup
from perfdb.collect.fleet.station import LocalStation, Procedure, Station, StationInfo, StationLost
from perfdb.collect.worker.handle import START_TIMEOUT_S
from perfdb.core.bench import Point
from perfdb.core.errors import PerfDBError, shown
from perfdb.core.records import Record

os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
try:
    import ray
except ImportError:
    raise PerfDBError("--ray needs Ray on every node; install perfdb's ray extra", "unsupported") from None

RESOURCES = {"cuda": "GPU", "tpu": "TPU"}  # Ray's name for each platform's accelerator
CONNECT_TIMEOUT_S = 10


class _Actor:
    """Measures only when asked for the next record, so that a dying node takes at most one with it."""

    def start(self, setup: Setup) -> StationInfo:
        context = ray.get_runtime_context()
        held = [f"{kind} {id_}" for kind, ids in context.get_accelerator_ids().items() for id_ in ids]
        self._station = LocalStation(setup, " ".join([socket.gethostname(), *held]))
        return self._station.info

    def begin(self, procedure: Procedure, point: Point, earlier: Sequence[Record]) -> None:
        self._records = self._station.visit(procedure, point, earlier)

    def step(self) -> Record | None:
        return next(self._records, None)


class RayStation:
    def __init__(self, setup: Setup, placement: dict[str, Any]) -> None:
        self._actor = ray.remote(_Actor).options(**placement).remote()
        self.info: StationInfo = _result(self._actor.start.remote(setup), START_TIMEOUT_S)

    def visit(self, procedure: Procedure, point: Point, earlier: Sequence[Record]) -> Iterator[Record]:
        _result(self._actor.begin.remote(procedure, point, earlier))
        while record := _result(self._actor.step.remote()):
            yield record

    def close(self) -> None:
        ray.kill(self._actor)


@contextmanager
def ray_cluster(setup: Setup, address: str) -> Iterator[tuple[str, list[Callable[[], Station]]]]:
    """The platform to measure on, and a function that starts each station."""
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints its warnings
        _connect(address)
        stack.callback(ray.shutdown)
        platform, placements = _placements(setup)
        if not placements:
            raise PerfDBError(f"the Ray cluster has no free {RESOURCES.get(platform, 'CPU')}", "unavailable")
        yield platform, [partial(RayStation, setup, placement) for placement in placements]


def _connect(address: str) -> None:
    host, _, port = address.rpartition("://")[2].rpartition(":")
    try:
        if port.isdigit():  # Ray itself would try a wrong address for many minutes
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT_S).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, OverflowError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise PerfDBError(
            f"cannot join the Ray cluster at {shown(address)}: {cause}", "unavailable"
        ) from None


def _placements(setup: Setup) -> tuple[str, list[dict[str, Any]]]:
    """One for each free accelerator that the op runs on; if the cluster has none, each node's CPUs."""
    impls = setup.op.bench.implementations if setup.op.bench else ()
    wanted = [impl for impl in impls if impl.name == (setup.impl_name or impl.name).casefold()]
    platforms = [name for impl in wanted for name in impl.platforms]
    for platform in platforms:
        if (resource := RESOURCES.get(platform)) and resource in ray.cluster_resources():
            one: dict[str, Any] = {"num_gpus": 1} if resource == "GPU" else {"resources": {resource: 1}}
            return platform, [one | {"num_cpus": 0}] * int(ray.available_resources().get(resource, 0))
    on_node = partial(ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy, soft=False)
    cpu_platform = next((name for name in platforms if name not in RESOURCES), "cpu")
    return cpu_platform, [
        {"num_cpus": node["Resources"]["CPU"], "scheduling_strategy": on_node(node["NodeID"])}
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    ]


def _result(reference: Any, timeout_s: float | None = None) -> Any:
    try:
        return ray.get(reference, timeout=timeout_s)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError as error:
        raise StationLost(f"Ray reports {type(error).__name__}") from None
