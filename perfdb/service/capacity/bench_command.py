"""The `bench` command that checks a plan's option, once it is running."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from perfdb.core.plans import Option, Plan
from perfdb.service.capacity.fields import BenchFields, Query
from perfdb.service.query.frames import stated
from perfdb.serving.engines.launch import shell
from perfdb.serving.engines.registry import engine_of

UNNAMED = {"requests": "PATH_TO_TRACE", "model": "PATH_TO_CHECKPOINT"}  # for what was not given as a path


def with_bench_commands(plan: Plan, query: Query) -> Plan:
    """Adds each option's. Only the command line's query has the paths of a trace and a checkpoint."""
    given = stated(query)
    limits = {name: float(given[name]) for name in given if BenchFields.takes(name) and name.endswith("_ms")}
    paths = {
        name: os.fspath(given[name]) if isinstance(given[name], str | os.PathLike) else placeholder
        for name, placeholder in UNNAMED.items()
        if name in given
    }

    def checked(options: list[Option]) -> list[Option]:
        return [replace(each, bench_command=_command(each, paths | each.query | limits)) for each in options]

    return replace(
        plan, options=checked(plan.options), front=checked(plan.front), fewest_gpus=checked(plan.fewest_gpus)
    )


def _command(option: Option, fields: Mapping[str, Any]) -> str:
    url = f"http://127.0.0.1:{engine_of(option.framework).container.port}"
    flags = {
        f"--{name.replace('_', '-')}": _value(fields[name])
        for name in sorted(filter(BenchFields.takes, fields))
    }
    return shell(["perfdb", "bench", url], flags, {})


def _value(value: Any) -> Any:
    if isinstance(value, bool | float):
        return str(value).lower().removesuffix(".0")
    return value
