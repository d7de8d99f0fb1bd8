"""check."""

from typing import Annotated

import typer

from perfdb.cli.arguments import TAKES_FIELDS, AsJson, fields_of, json_object
from perfdb.cli.measuring import OpName
from perfdb.cli.output import show

app = typer.Typer()


@app.command(**TAKES_FIELDS)
def check(
    context: typer.Context,
    op_name: OpName,
    device: Annotated[str, typer.Option(help="The device to compile for; this host need not have it.")],
    impl: Annotated[str | None, typer.Option(help="Default: the op's first.")] = None,
    config: Annotated[str, typer.Option(help="JSON changes to the default config.")] = "{}",
    timeout: Annotated[float, typer.Option(min=0.001, max=86400, help="Seconds to compile for.")] = 300,
    as_json: AsJson = False,
) -> None:
    """Compile a kernel for a device and say what memory it uses. The exit status is 1 unless it fits."""
    from perfdb.collect.own.finding import op_to_measure
    from perfdb.service.measuring import checking

    fields, changes = fields_of(context), json_object("--config", config)
    answer = checking.check(op_to_measure(op_name, impl), impl, device, fields, changes, timeout)
    show(answer, as_json)
    if not answer["fits"]:
        raise typer.Exit(1)
