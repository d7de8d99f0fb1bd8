"""The `bench` command that checks a plan's option, once it is running."""

import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from perfdb.core.plans import Option, Plan
from perfdb.service.capacity.fields import BenchFields, Query
from perfdb.service.query.frames import stated

DEFAULT_PORT = 8000
PORTS = {"sglang": 30000}  # of the engines that have another
UNNAMED = {"requests": "PATH_TO_TRACE", "model": "PATH_TO_CHECKPOINT"}  # for what was not given as a path


def with_bench_commands(plan: Plan, query: Query) -> Plan:
    """Adds each option's. They name the trace and the checkpoint if the plan's query has their paths."""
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
    url = f"http://127.0.0.1:{PORTS.get(option.framework, DEFAULT_PORT)}"
    flags = [word for name in sorted(fields) for word in (f"--{name.replace('_', '-')}", _text(fields[name]))]
    return shlex.join(["perfdb", "bench", url, *flags])


def _text(value: Any) -> str:
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return json.dumps(value) if isinstance(value, Mapping | bool) else str(value)
