"""A kernel config for a query: from trials, else from a published rule, else the kernel's default."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from perfdb.core.bench import Implementation, no_config
from perfdb.core.devices import find_device
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import parse_text
from perfdb.core.names import match_key
from perfdb.core.op import Op
from perfdb.core.records import OK
from perfdb.core.results import Recommendation
from perfdb.model.trials import TrialModel
from perfdb.ops import find_op
from perfdb.service.catalog import Snapshot
from perfdb.service.frames import stated
from perfdb.service.models import columns_of
from perfdb.store.store import Store


class Recommender:
    def __init__(self, store: Store) -> None:
        self._store = store

    def recommend(self, snapshot: Snapshot, fields: Mapping[str, Any]) -> Recommendation:
        query = stated(fields)
        if "op_name" not in query:
            raise PerfDBError("the query needs an op_name")
        op = find_op(parse_text("op_name", query["op_name"]))
        op.refuse_unknown(query, op.rule.fields if op.rule else ())
        return (
            self._from_trials(snapshot, op, query)
            or _from_rule(snapshot, op, query)
            or _default(snapshot, op, query)
        )

    def _from_trials(self, snapshot: Snapshot, op: Op, query: Mapping[str, Any]) -> Recommendation | None:
        if "device" not in query:
            return None
        try:
            series = snapshot.choice(query, with_trials=True).versions[0][0]
        except PerfDBError as error:
            if error.code == "not_found":
                return None
            raise
        with self._store.read() as reader:
            shapes, outcomes = reader.samples(series.id)
        usable = outcomes["status"] == OK
        model = TrialModel(op, columns_of(series, shapes[usable]), outcomes[usable])
        found = model.recommend(op.parse_shape(query))
        return found and replace(found, series=dict(series.key.fields))


def _from_rule(snapshot: Snapshot, op: Op, query: Mapping[str, Any]) -> Recommendation | None:
    if op.rule is None:
        return None
    table = (
        snapshot.tuned_entries(op.name, parse_text("device", query["device"])) if "device" in query else []
    )
    return op.rule.answer(query, table)


def _default(snapshot: Snapshot, op: Op, query: Mapping[str, Any]) -> Recommendation:
    tables = [table.device for table in snapshot.tuned_tables if table.op_name == op.name]
    trials = [s.key.device for s in snapshot.series if s.trials and s.key.op_name == op.name]
    devices = listing(trials + tables) or "none; see `perfdb import --bundled`"
    known = f"devices with trials or a tuned table: {devices}"
    if "device" not in query:
        raise PerfDBError(f"the query needs a device ({known})")
    device = find_device(parse_text("device", query["device"]))
    impl = _implementation(op, query)
    point = op.parse_point({name: value for name, value in query.items() if name in op.query_fields})
    try:
        config = impl.default_config(point, device)
    except PerfDBError as error:
        raise PerfDBError(f"no config for {op.name}: {error} ({known})", "not_found") from None
    warning = f"no trials near this shape were measured on {device.name}; this is the kernel's default config"
    return Recommendation(config, "default", [warning])


def _implementation(op: Op, query: Mapping[str, Any]) -> Implementation:
    tunable = [
        impl
        for impl in (op.bench.implementations if op.bench else ())
        if impl.default_config is not no_config
    ]
    asked = {f: match_key(f, parse_text(f, query[f])) for f in ("framework", "kernel_source") if f in query}
    for impl in tunable:
        if all(match_key(field, getattr(impl, field)) == value for field, value in asked.items()):
            return impl
    choices = listing(f"{impl.framework} ({impl.kernel_source})" for impl in tunable) or "none"
    wanted = "".join(f" with {field} {shown(query[field])}" for field in asked)
    raise PerfDBError(f"no kernel of {op.name}{wanted} has a config; those that have: {choices}", "not_found")
