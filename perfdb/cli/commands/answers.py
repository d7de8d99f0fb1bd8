"""predict and recommend."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import perfdb
from perfdb.cli.arguments import TAKES_FIELDS, AsJson, fields_of
from perfdb.cli.files import (
    output_file,
    output_option,
)
from perfdb.cli.output import note, show, show_rows
from perfdb.core.errors import PerfDBError
from perfdb.core.limits import MAX_BATCH, MAX_JSON_ANSWERS

if TYPE_CHECKING:
    import pandas as pd

app = typer.Typer()


@app.command(**TAKES_FIELDS)
def predict(
    context: typer.Context,
    file: Annotated[
        Path | None, typer.Option(help="A table of queries. Fields given as flags apply to every row.")
    ] = None,
    out: Annotated[Path | None, output_option("With --file: write the CSV of answers here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Predict the latency of a shape, or of each in a file."""
    fields = fields_of(context)
    if file is None:
        if out:
            raise PerfDBError("--out goes with --file")
        show(vars(perfdb.connect(context.obj).predict(**fields)), as_json)
        return

    from perfdb.formats.delimited import to_csv
    from perfdb.formats.queries import read_queries
    from perfdb.formats.writing import json_rows
    from perfdb.service.connection import with_device_read

    queries = read_queries(file)
    if both := [name for name in fields if name in queries]:
        raise PerfDBError(f"{both[0]} is both a flag and a column of {file}")
    db, refused = perfdb.connect(context.obj), 0
    flags = {  # as cells, in which a device's description is JSON
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in with_device_read(fields).items()
    }

    def answered(rows: "pd.DataFrame") -> "pd.DataFrame":
        return db.predict_frame(rows.assign(**flags))

    if as_json and not out:
        if len(queries) > MAX_JSON_ANSWERS:
            raise PerfDBError(f"--json shows at most {MAX_JSON_ANSWERS:,} answers; use --out", "too_large")
        answers = answered(queries)
        show_rows(json_rows(answers), as_json)
        refused = answers["error"].notna().sum()
    else:
        with output_file(out) as output:
            for start in range(0, max(len(queries), 1), MAX_BATCH):
                answers = answered(queries.iloc[start : start + MAX_BATCH])
                output.write(to_csv(answers, header=not start).encode())
                refused += answers["error"].notna().sum()
    if refused:
        note(f"{refused} of {len(queries)} queries were refused; the error column says why")


@app.command(**TAKES_FIELDS)
def recommend(context: typer.Context, as_json: AsJson = False) -> None:
    """Recommend a kernel config for a shape."""
    show(vars(perfdb.connect(context.obj).recommend(**fields_of(context))), as_json)
