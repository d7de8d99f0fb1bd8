"""serve."""

import os
import tempfile
from contextlib import ExitStack
from typing import Annotated

import typer

app = typer.Typer()

SHUTDOWN_WAIT_S = 30
WORKER_SILENCE_S = 120  # before uvicorn replaces one; a worker can be slow to answer during a large upload


@app.command()
def serve(
    context: typer.Context,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other hosts in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="Processes; each uses one core.")] = 1,
    pool_size: Annotated[
        int | None,
        typer.Option(
            min=1, envvar="PERFDB_POOL_SIZE", help="Slow requests that each worker runs at once. Default: 3."
        ),
    ] = None,
) -> None:
    """Serve HTTP. Set PERFDB_TOKEN to allow uploads."""
    from perfdb.api.work.process import collect_seldom

    collect_seldom()  # which also takes a quarter off the imports

    import uvicorn

    from perfdb.connections.opening import open_database

    open_database(context.obj).close()  # refuse, migrate and fill once, before any worker starts
    if context.obj:
        os.environ["PERFDB_URL"] = context.obj
    if pool_size:
        os.environ["PERFDB_POOL_SIZE"] = str(pool_size)
    with ExitStack() as stack:
        if workers > 1:
            counts = stack.enter_context(tempfile.TemporaryDirectory(prefix="perfdb-metrics-"))
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = counts
        uvicorn.run(
            "perfdb.api.app:app_from_environment",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            access_log=False,
            timeout_graceful_shutdown=SHUTDOWN_WAIT_S,
            timeout_worker_healthcheck=WORKER_SILENCE_S,
        )
