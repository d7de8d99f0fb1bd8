"""Prints all that programs may rely on, a fact a line. Run with a release on the path, it lists that one."""

import inspect
import pkgutil
import typing
from dataclasses import fields, is_dataclass

import pandas as pd
import typer
from fastapi.testclient import TestClient

import perfdb
from perfdb.api.app import create_app
from perfdb.cli import build_app
from perfdb.core.errors import Code
from perfdb.service.connection import Connection

DOCUMENTED_KERNELS = {
    "mla.latent": ["mla_decode", "sparse_mla"],
    "mla.latent_config": ["LatentConfig"],
    "mla.prefill": ["mla_prefill"],
    "mla.prefill_config": ["PrefillConfig"],
    "block_sparse.attention": ["Layout", "Layout.from_csr", "Rotary", "block_sparse_attention"],
    "block_sparse.config": ["TileConfig"],
    "qsa.attention": ["Cache", "Cache.empty", "Step", "qsa_attention"],
    "rpa.attention": ["ragged_paged_attention"],
}
# Routes that filter have always refused these.
NO_FILTERS = {"total_heads", "seq_lens", "prefix_lens", "borrow"}
SERIES = {"op_name": "context_mla", "device": "H100", "framework": "torch"}
ROWS = pd.DataFrame(SERIES | {"num_heads": 16, "batch_size": 1, "isl": [64, 128], "latency": [1.0, 2.0]})
ROWS = ROWS.assign(kernel_source="k", mla_dtype="bfloat16", kv_cache_dtype="bfloat16")
DEPLOYMENT = {"model": "Llama-3.1-8B", "device": "H100", "framework": "torch", "isl": 2000, "osl": 500}


def signature(name, function):
    yield f"{name} exists"
    for position, (argument, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            yield f"{name} takes any {parameter.kind.description} argument"
            continue
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{name} takes {argument} at position {position}"
        if parameter.kind != parameter.POSITIONAL_ONLY:
            yield f"{name} takes {argument} by keyword"
        if parameter.default is parameter.empty:
            yield f"{name} requires {argument}"


def result(name, kind):
    """Its attributes, and those of the results inside it. Only perfdb calls its constructor."""
    yield f"{name} exists"
    for field in fields(kind):
        yield f"{name} has {field.name}"
        hint = typing.get_type_hints(kind, localns={"pd": pd})[field.name]
        for inner in filter(is_dataclass, [hint, *typing.get_args(hint)]):
            yield from result(f"{name}.{field.name}", inner)


def python():
    for module in (perfdb, perfdb.plot):
        for attribute in module.__all__:
            name, value = f"{module.__name__}.{attribute}", getattr(module, attribute)
            if callable(value):
                yield from (result if is_dataclass(value) else signature)(name, value)
    for method, function in inspect.getmembers(Connection, inspect.isfunction):
        if method.startswith("__") or not method.startswith("_"):
            yield from signature(f"Connection.{method}", function)
    yield from (f"perfdb.PerfDBError has the code {code}" for code in typing.get_args(Code))
    for module, attributes in DOCUMENTED_KERNELS.items():
        for name in (f"perfdb.kernels.{module}:{attribute}" for attribute in attributes):
            yield from signature(name, pkgutil.resolve_name(name))


def command_line(name, command):
    yield f"{name} exists"
    if command.context_settings.get("allow_extra_args"):
        yield f"{name} takes fields as flags"
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for parameter in command.params:
        is_argument = parameter in arguments
        spellings = [f"argument {arguments.index(parameter)}"] if is_argument else parameter.opts
        yield from (f"{name} takes {spelling}" for spelling in [*spellings, *parameter.secondary_opts])
        if parameter.required:
            yield f"{name} requires {spellings[0]}"
    for subcommand, each in getattr(command, "commands", {}).items():
        yield from command_line(f"{name} {subcommand}", each)


def http(client):
    reference = client.get("/openapi.json").json()
    query_fields = {each["name"] for each in reference["paths"]["/v1/predict"]["get"]["parameters"]}
    yield from (f"a query takes {field}" for field in query_fields)
    for path, methods in reference["paths"].items():
        for method, route in methods.items():
            name = f"{method.upper()} {path}"
            taken = {each["name"]: each.get("required") for each in route.get("parameters", ())}
            for media_type, content in route.get("requestBody", {}).get("content", {}).items():
                yield f"{name} takes a body of {media_type}"
                schema = content["schema"]
                taken |= {key: key in schema.get("required", ()) for key in schema.get("properties", ())}
            yield f"{name} exists"
            yield from (f"{name} requires {key}" for key, is_required in taken.items() if is_required)
            if query_fields - NO_FILTERS <= taken.keys():
                yield f"{name} takes a query"
                taken = taken.keys() - query_fields
            yield from (f"{name} takes {key}" for key in taken)
    for listed in ("ops", "devices"):
        yield from (f"GET /v1/{listed} gives {key}" for key in client.get(f"/v1/{listed}").json()[listed][0])
    for op in client.get("/v1/ops").json()["ops"]:
        names = {kind: [field["name"] for field in op[kind]] for kind in ("labels", "sizes")}
        names |= {kind: op[kind] for kind in ("aliases", "implementations", "sweeps")}
        yield from (f"{op['op_name']} has among its {kind} {name}" for kind in names for name in names[kind])
        yield from (f"{op['op_name']} requires {s['name']}" for s in op["sizes"] if s["default"] is None)
        yield f"{op['op_name']} exists"
    for device in client.get("/v1/devices").json()["devices"]:
        yield from (f"{device['name']} is known as {name}" for name in [device["name"], *device["aliases"]])


def result_keys(db):
    db.import_frame(pd.concat([ROWS.assign(version="1"), ROWS.assign(version="2")]))
    with perfdb.connect() as bundled:
        deployment = bundled.estimate(**DEPLOYMENT, batch_size=16).deployment
    results = {
        "series": db.series(),
        "measurements": db.measurements(details=True),
        "predict_frame": db.predict_frame(ROWS),
        "evaluate": db.evaluate(version="1"),
        "audit": db.audit(),
        "compare": db.compare(**SERIES, baseline="version=1", candidate="version=2"),
        "estimate's deployment": deployment,
    }
    yield from (f"{name} gives {key}" for name, keys in results.items() for key in keys)


if __name__ == "__main__":
    with perfdb.connect("sqlite://") as database:
        facts = {*python(), *command_line("perfdb", typer.main.get_command(build_app()))}
        facts |= {*http(TestClient(create_app(database))), *result_keys(database)}
    print(*sorted(facts), sep="\n")
