"""Whether a config compiles for a device that the host need not have."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from perfdb.collect.collector import bench_of
from perfdb.collect.jobs import Job
from perfdb.collect.worker.handle import Worker
from perfdb.core.bench import Compiler, Config, Implementation
from perfdb.core.devices import find_device
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import Size, parse_text
from perfdb.core.names import SERIES_FIELDS
from perfdb.core.op import Op
from perfdb.core.records import OK
from perfdb.ops import declared_ops


def check(
    op: Op,
    impl_name: str | None,
    device_name: str,
    fields: Mapping[str, Any],
    changes: Config,
    timeout_s: float,
) -> dict[str, Any]:
    """`changes` to the default config may also stand among the fields. Not fitting is an answer."""
    impl, compiler = _implementation(op, impl_name)
    device = find_device(parse_text("device", device_name))
    if fixed := [name for name in fields if name in SERIES_FIELDS]:
        raise PerfDBError(f"{listing(fixed)} cannot be set; --impl chooses the kernel")
    point = op.parse_point({name: value for name, value in fields.items() if name in op.query_fields})
    default = impl.default_config(point, device)
    op.refuse_unknown([name for name in fields if name not in default], default)
    if unknown := [shown(name) for name in changes if name not in default]:
        raise PerfDBError(f"the config has no {listing(unknown)}; it has {listing(default)}")
    given = {name: value for name, value in fields.items() if name in default}
    if twice := [name for name in given if name in changes]:
        raise PerfDBError(f"{listing(twice)} is both a flag and part of --config")
    config = default | {
        name: _setting(name, value, default[name]) for name, value in (given | changes).items()
    }
    explained = op.rule.explain(point, config) if op.rule and op.rule.explain else {}

    with Worker(bench_of(op), replace(impl, platforms=(compiler.platform,)), timeout_s) as worker:
        outcome = worker.run(Job(point, config, None, target=device.name))
    answer = {"fits": outcome.status == OK, "status": outcome.status, "device": device.name}
    return answer | {"impl": impl.name, "config": config} | outcome.details | explained


def _setting(name: str, value: Any, default: Any) -> Any:
    """Where the default is a size or a list of them, so is the value; a flag gives a list with commas."""
    if not (isinstance(default, list | tuple) or (type(default) is int and default > 0)):
        with suppress(ValueError):
            return json.loads(value) if isinstance(value, str) and not isinstance(default, str) else value
        raise PerfDBError(
            f"{name} is {shown(value)}; it must be JSON, like its default {json.dumps(default)}"
        )
    if isinstance(value, str) and "," in value:
        value = value.split(",")
    return [Size(name).parse(size) for size in value] if isinstance(value, list) else Size(name).parse(value)


def _compilers(op: Op) -> dict[str, tuple[Implementation, Compiler]]:
    return {i.name: (i, i.compiler) for i in (op.bench.implementations if op.bench else ()) if i.compiler}


def _implementation(op: Op, name: str | None) -> tuple[Implementation, Compiler]:
    if not (choices := _compilers(op)):
        able = listing(other.name for other in declared_ops().values() if _compilers(other))
        raise PerfDBError(
            f"{op.name} has no compile check; {able} has, and so has your own Triton kernel", "unsupported"
        )
    if (chosen := (name or next(iter(choices))).casefold()) not in choices:
        raise PerfDBError(f"{op.name} has no --impl {shown(name)}; it has {listing(choices)}")
    return choices[chosen]
