"""serve."""

import os
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def serve(
    context: typer.Context,
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    workers: Annotated[int, typer.Option(min=1)] = 1,
) -> None:
    """Serve HTTP. Set PERFDB_TOKEN to allow uploads."""
    import uvicorn

    from perfdb.connection import open_database

    open_database(context.obj).close()  # refuse, migrate and fill once, before any worker starts
    if context.obj:
        os.environ["PERFDB_URL"] = context.obj
    uvicorn.run(
        "perfdb.api.app:app_from_environment",
        factory=True,
        host=host,
        port=port,
        workers=workers,
        access_log=False,
    )
