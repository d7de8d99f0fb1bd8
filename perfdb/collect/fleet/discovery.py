"""Finding the stations of a run: every GPU of this host, or every accelerator of a Ray cluster."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

from perfdb.collect.collector import Setup
from perfdb.collect.fleet.station import LocalStation, Station
from perfdb.core.errors import PerfDBError

GPU_PLATFORM = "cuda"
Warn = Callable[[str], None]


@contextmanager
def open_fleet(setup: Setup, ray_address: str | None, warn: Warn) -> Iterator[list[Station]]:
    with ExitStack() as stack:
        if ray_address:
            from perfdb.collect.fleet.ray_actors import ray_cluster

            platform, starters = stack.enter_context(ray_cluster(setup, ray_address))
        else:
            platform, starters = GPU_PLATFORM, _local_starters(setup)
        started, errors = _start_all(starters, stack)
        if not started:
            raise errors[0]
        # A station whose GPU is broken comes up on the CPU. If all do, one of them is enough.
        stations = [station for station in started if station.info.platform == platform] or started[:1]
        for error in errors:
            warn(f"a device is left out: {error}")
        for station in started:
            if station not in stations:
                warn(f"{station.info.name} is left out: it would measure on {station.info.platform}")
                station.close()
        yield stations


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return list(dict.fromkeys(filter(None, map(str.strip, listed.split(",")))))
    try:
        import pynvml
    except ImportError:
        return []
    try:
        pynvml.nvmlInit()
        return [str(index) for index in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError:
        return []


def _local_starters(setup: Setup) -> list[Callable[[], Station]]:
    if len(gpus := visible_gpus()) < 2:
        return [partial(LocalStation, setup)]
    return [partial(LocalStation, setup, f"GPU {gpu}", {"CUDA_VISIBLE_DEVICES": gpu}) for gpu in gpus]


def _start_all(
    starters: Sequence[Callable[[], Station]], stack: ExitStack
) -> tuple[list[Station], list[PerfDBError]]:
    stations, errors = [], []
    with ThreadPoolExecutor(len(starters)) as pool:
        for future in [pool.submit(start) for start in starters]:
            try:
                stations.append(future.result())
                stack.callback(stations[-1].close)
            except PerfDBError as error:
                errors.append(error)
    return stations, errors
