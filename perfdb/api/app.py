"""Assembling the service, with its pools of slow work."""

import asyncio
import importlib
import multiprocessing
import os
import pkgutil
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

import anyio
from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

import perfdb
from perfdb.api import routes
from perfdb.api.batching import Batcher
from perfdb.api.errors import ERROR_RESPONSES, add_error_handlers
from perfdb.api.inputs import BodyLimit
from perfdb.api.metrics import CountRequests
from perfdb.api.routes.answers import add_busiest_route
from perfdb.api.work.fitting import fit_in, follow_writes
from perfdb.api.work.pool import Pool, Runner
from perfdb.api.work.process import collect_seldom
from perfdb.api.work.runners import InProcesses, InThreads
from perfdb.connections.local import Database
from perfdb.connections.opening import open_database

DESCRIPTION = (
    "Slow routes, such as `/v1/plan`, report progress if asked with `Accept: application/x-ndjson`, stop "
    "when the connection closes, and answer 429 with `Retry-After` when too many requests wait."
)
# Writers take turns in the database. More uploads than this would only hold readers' threads and connections.
UPLOADS_AT_ONCE = 2
POOL_SIZE = 3  # slow requests at once
# Threads for predictions and recommendations, and for batches. More would only compete for the GIL.
ANSWERS_AT_ONCE, BATCHES_AT_ONCE = 2, 2
PROBES_AT_ONCE = 8  # /healthz has threads that no other route can take
ROUTERS = [
    importlib.import_module(module.name).router
    for module in pkgutil.iter_modules(routes.__path__, f"{routes.__name__}.")
]
GIL_TURN_S = 0.001  # Python's own 5 ms is ten predictions long
SLOW_WAITING = 16  # for each route
FITS_AT_ONCE, FITS_WAITING = 2, 64


def create_app(
    database: Database, token: str | None = None, *, in_processes: bool = False, pool_size: int = POOL_SIZE
) -> FastAPI:
    """With no token, the service is read-only.

    in_processes: run slow work in processes, not threads. The environment must name the same database.
    """
    app: FastAPI = FastAPIOffline(
        title="perfdb",
        summary="Measured and predicted latencies of LLM inference kernels",
        description=DESCRIPTION,
        version=perfdb.__version__,
        responses=ERROR_RESPONSES,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        lifespan=_lifespan,
    )
    database.models.refit_in_background = True
    app.state.database, app.state.token = database, token
    app.state.answers = anyio.CapacityLimiter(ANSWERS_AT_ONCE)
    app.state.batcher = Batcher(database, app.state.answers)
    app.state.uploads = anyio.CapacityLimiter(UPLOADS_AT_ONCE)
    app.state.batches = anyio.CapacityLimiter(BATCHES_AT_ONCE)
    app.state.probes = anyio.CapacityLimiter(PROBES_AT_ONCE)
    app.state.pools = Pools(database, in_processes, pool_size)
    app.add_middleware(BodyLimit)
    app.add_middleware(CountRequests)
    add_error_handlers(app)
    add_busiest_route(app)
    for router in ROUTERS:
        app.include_router(router)
    return app


def app_from_environment() -> FastAPI:
    """What each of uvicorn's workers calls."""
    database = open_database(None)
    app = create_app(
        database,
        os.environ.get("PERFDB_TOKEN", "").strip() or None,
        in_processes=not database.store.in_memory,
        pool_size=int(os.environ.get("PERFDB_POOL_SIZE") or POOL_SIZE),
    )
    collect_seldom()
    sys.setswitchinterval(GIL_TURN_S)
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    pools: Pools = app.state.pools
    pools.open()
    _on_exit_signal(pools.stop)
    follower = asyncio.create_task(follow_writes(app.state.database))
    if supervisor := multiprocessing.parent_process():
        asyncio.get_running_loop().add_reader(supervisor.sentinel, _stop_orphan, supervisor.sentinel)
    yield
    follower.cancel()
    await anyio.to_thread.run_sync(pools.close)


def _on_exit_signal(action: Callable[[], None]) -> None:
    """uvicorn waits for every request before it tells the app, so the app listens for the signals too."""
    loop = asyncio.get_running_loop()

    def handle(handler: Callable[..., object], *received: object) -> None:
        loop.call_soon_threadsafe(action)
        handler(*received)

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(handler := signal.getsignal(number)):
                signal.signal(number, partial(handle, handler))  # uvicorn restores the first when it ends


def _stop_orphan(sentinel: int) -> None:
    """A worker that outlived a killed `perfdb serve` would keep the port from the next one."""
    asyncio.get_running_loop().remove_reader(sentinel)
    signal.raise_signal(signal.SIGTERM)


class Pools:
    """Fits have a pool of their own, so that a first prediction never waits for a plan."""

    def __init__(self, database: Database, in_processes: bool, size: int) -> None:
        self._database, self._in_processes, self._size = database, in_processes, size
        self.open()

    def open(self) -> None:
        """No process starts before it has a job."""
        database, size = self._database, self._size
        self._runner: Runner = InProcesses() if self._in_processes else InThreads(database)
        # No one route takes the last place, so a flood of one kind of request leaves the others served.
        self.slow = Pool(self._runner, size, max(1, size - 1), SLOW_WAITING)
        self.fits = Pool(self._runner, FITS_AT_ONCE, FITS_AT_ONCE, FITS_WAITING)
        database.models.fits.run_elsewhere = partial(fit_in, self.fits)

    def stop(self) -> None:
        """Refuses all work, and does not wait."""
        self.slow.close()
        self.fits.close()

    def close(self) -> None:
        self.stop()
        self._runner.close()
        self._database.models.fits.run_elsewhere = None
