"""The command line. Commands only translate."""

import importlib
import os
import pkgutil
import sys
from typing import Annotated

import typer

import perfdb
from perfdb.cli import commands
from perfdb.cli.output import note, warnings_as_notes
from perfdb.core.errors import PerfDBError, with_notes


def _print_version(asked: bool) -> None:
    if asked:
        print(perfdb.__version__)
        raise typer.Exit


def _options(
    context: typer.Context,
    db: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="A SQLAlchemy URL or a server's. Default: PERFDB_URL, else your own database."
        ),
    ] = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True)] = False,
) -> None:
    """Measure LLM inference kernels, and predict their latency."""
    context.obj = db


def build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)
    return app


def main(arguments: list[str] | None = None) -> None:
    # Arrow's own allocator reserves a gigabyte, which counts against a limit such as `ulimit -v`.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    try:
        with warnings_as_notes():
            build_app()(arguments, prog_name="perfdb")
    except PerfDBError as error:
        note(f"error: {with_notes(error)}")
        sys.exit(1)
