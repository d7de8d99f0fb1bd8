"""The options and the destination that `collect` and `tune` share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import perfdb
from perfdb.cli.arguments import fields_of
from perfdb.cli.files import output_option
from perfdb.cli.output import note

if TYPE_CHECKING:
    from perfdb.service.measuring.sinks import Sink

OpName = Annotated[str, typer.Argument(metavar="OP", help="An op's name, or a .py file that implements one.")]
Sweep = Annotated[str | None, typer.Option(help="A sweep's name, or a CSV or JSON file of shapes.")]
Preset = Annotated[str | None, typer.Option(help="Of a file of cases, only this suite.")]
Impl = Annotated[str | None, typer.Option(help="Default: the op's first that runs on this host.")]
Out = Annotated[Path | None, output_option("Append to this .jsonl file instead of the database.")]
Timing = Annotated[
    str | None, typer.Option(help="graph_cold (a GPU's default), graph_warm, graph_chained or eager.")
]
Timeout = Annotated[float, typer.Option(min=0.001, help="Seconds for one measurement.")]
Shard = Annotated[
    str | None, typer.Option(metavar="I/N", help="Measure one of N shares. Count from 0 or from 1.")
]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Measure on a Ray cluster instead of this host.")
]
Repeat = Annotated[bool, typer.Option("--repeat", help="Measure shapes that are stored already.")]
RetryFailed = Annotated[bool, typer.Option("--retry-failed", help="Measure shapes that failed.")]
Version = Annotated[
    str | None, typer.Option(metavar="LABEL", help="Store the rows under this version, such as a commit.")
]


def options_of(context: typer.Context) -> dict[str, Any]:
    """The command's options and the op's fields, as the keyword arguments of the same name would be."""
    options = {
        name: value for name, value in context.params.items() if name not in ("op_name", "out", "as_json")
    }
    return options | fields_of(context)


@contextmanager
def open_sink(url: str | None, out: Path | None) -> Iterator["Sink"]:
    """The file `out` if there is one, else the database or server at `url`."""
    from perfdb.service.measuring.sinks import FileSink

    if out:
        with closing(FileSink(out)) as file:
            yield file
    else:
        with perfdb.connect(url) as db, db._sink(note) as sink:
            yield sink
