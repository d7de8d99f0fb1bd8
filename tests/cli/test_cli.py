import io
import json
import subprocess
import sys

import pandas as pd
import pytest
import typer

import perfdb
from perfdb.cli import build_app
from tests.support.samples import run_perfdb

FIELDS = ["--op-name", "context_mla", "--device=L40S", "--num-heads", 16, "--batch-size", 4, "--isl", 3000]


@pytest.mark.parametrize(
    "arguments",
    [
        ["predict", *FIELDS],
        ["recommend", "--op-name", "generation_mla", "--device", "MetaX", "--batch-size", 1, "--isl", 9],
        ["import", "--bundled"],
        ["export", "--isl", 16],
        ["series"],
        ["ops"],
        ["runs"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_output_is_a_table_or_json(bundled, cli, monkeypatch, arguments):
    monkeypatch.setattr("perfdb.service.data.importing.BUNDLED_PATTERNS", ("l40s_context*",))
    monkeypatch.setenv("PERFDB_URL", bundled.store.name)
    assert json.loads(cli(*arguments, "--json")[1])
    status, table, _ = cli(*arguments)
    assert (status, table.count("\n") > 1) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", *FIELDS, "--step", -1], "step is '-1'"),
        (["predict", *FIELDS, "--step"], "needs a value"),
        (["predict", *FIELDS, "stray"], "unexpected argument"),
        (["import", "missing.csv"], "cannot read missing.csv"),
        (["export", "--colour", "red"], "no op has a field 'colour'"),
        (["export", "--out", "/no/such/folder/rows.csv"], "cannot write"),
        (["collect", "generation_mla", "--sweep", "nothing"], "neither a file nor a sweep"),
        (["collect", "all_reduce"], "no implementation to measure"),
        (["collect", "generation_mla", "--budget", 5], "go with --adaptive"),
        (["collect", "generation_mla", "--adaptive", "--target-error", 5], "must be a fraction"),
        (["collect", "generation_mla", "--adaptive", "--shard", "0/2"], "does not go with --shard"),
        (["collect", "generation_mla", "--check-only", "--out", "a.jsonl"], "does not go with --out"),
        (["collect", "generation_mla", "--preset", "quick"], "a file of cases"),
        (["--db", "sqlite:////no/such/folder/perf.db", "series"], "cannot use the database"),
    ],
)
def test_a_refusal_is_one_line(bundled, cli, arguments, message):
    status, output, errors = cli(*arguments)
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert message in errors


def test_a_file_of_queries(bundled, cli, tmp_path):
    path = tmp_path / "queries.csv"
    path.write_text("\ufeffMy Note;Num_Heads;batch_size;isl\r\n007;16;4;3000\r\nb;16;0;3000\r\n")
    answers = pd.read_csv(io.StringIO(cli("predict", "--file", path, *FIELDS[:3])[1]), dtype={"My Note": str})
    assert answers["My Note"].tolist() == ["007", "b"]
    assert answers["latency_ms"][0] == pytest.approx(
        json.loads(cli("predict", *FIELDS, "--json")[1])["latency_ms"]
    )
    assert "batch_size" in answers["error"][1]


def test_the_default_database_is_topped_up_after_an_upgrade(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    for pattern, rows in (("l40s_context*", 880), ("l40s_*", 2291)):
        monkeypatch.setattr("perfdb.service.data.importing.BUNDLED_PATTERNS", (pattern,))
        assert len(perfdb.connect().measurements(device="L40S")) == rows


def modules_loaded_by(code):
    script = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules, file=sys.stderr)"
    return set(
        subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        ).stderr.split()
    )


def test_serving_loads_no_accelerator_library(bundled):
    code = "import perfdb.api.app as a; a.app_from_environment().openapi()"
    assert {"fastapi", "torch", "triton", "jax"} & modules_loaded_by(code) == {"fastapi"}


def test_collecting_to_a_file_loads_no_database_or_web_stack(tmp_path, with_test_ops):
    arguments = ["collect", "steady", "--size=1", f"--out={tmp_path}/a.jsonl"]
    loaded = modules_loaded_by(f"import tests.support.cli as cli; cli.run({arguments})")
    heavy = {"sqlalchemy", "fastapi", "platformdirs", "httpx", "ray", "torch", "triton"}
    assert ("typer" in loaded, heavy & loaded) == (True, set())


def test_measuring_from_python_loads_no_pydantic():
    code = "from perfdb.service.measuring import collecting, sweeps, tuning; "
    code += "import perfdb.ops; perfdb.ops.declared_ops()"
    assert {"pandas", "pydantic"} & modules_loaded_by(code) == {"pandas"}


@pytest.mark.parametrize("command", typer.main.get_command(build_app()).commands)
def test_every_command_has_help(cli, command):
    status, output, _ = cli(command, "--help")
    assert (status, output.startswith(f"Usage: perfdb {command}")) == (0, True)


def test_version():
    assert run_perfdb("--version").stdout.strip() == perfdb.__version__
