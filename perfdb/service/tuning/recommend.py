"""A kernel config for a query: from trials, else from a published rule, else the kernel's default."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from perfdb.core.bench import no_config
from perfdb.core.devices import find_device
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import parse_text
from perfdb.core.op import Op
from perfdb.core.results import Recommendation
from perfdb.ops import find_op, implementations, op_of, ops_named
from perfdb.ops.stored import pooling_warnings
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.frames import stated
from perfdb.service.query.models import Models
from perfdb.service.query.resolve import Choice, ambiguous, matching, series_of_op
from perfdb.service.tuning.tuned import TunedSeries
from perfdb.store.store import Store

SERIES_IN_MEMORY = 16


class Recommender:
    def __init__(self, store: Store, models: Models) -> None:
        self._models = models
        self._tuned = lru_cache(SERIES_IN_MEMORY)(lambda op, series: TunedSeries(store, models, op, series))

    def recommend(self, snapshot: Snapshot, fields: Mapping[str, Any]) -> Recommendation:
        query = stated(fields)
        op = asked_op(snapshot, query)
        rule_fields = op.rule.fields if op.rule else ()
        op.refuse_unknown(query, rule_fields)
        query = op.without_lists(query)
        if own := self.own_series(snapshot, query):
            shape = own.op.parse_shape(query)
            answer = own.recommend(shape) or own.default_near(shape)
            warnings = own.failure_warnings(shape, answer.config) + answer.warnings
            return replace(answer, warnings=warnings + own_code_warnings(snapshot, query, own))
        # A query with fields that only the rule takes is a question for the rule.
        tuned = [] if any(name in query for name in rule_fields) else self.tuned_series(snapshot, query)
        tuned = _of_same_layer(op, query, tuned)
        found = next(filter(None, (series.recommend(op.parse_shape(query)) for series in tuned)), None)
        if found is None:
            found = _from_rule(snapshot, op, query) or _default(snapshot, op, query)
            if tuned:
                found.warnings.insert(0, "the shape is too far from those that were tuned for trials to tell")
        if found.series and (choice := _choice(snapshot, query, with_trials=True)):
            found.warnings.extend(choice.passed_over_for(tuned[0].series))
        if tuned:
            found.warnings[:0] = tuned[0].failure_warnings(op.parse_shape(query), found.config)
        if op.rule and op.rule.explain:
            found = replace(found, details=op.rule.explain(query, found.config) | found.details)
        return found

    def tuned_series(self, snapshot: Snapshot, query: Mapping[str, Any]) -> list[TunedSeries]:
        """Those with trials that the query could mean, newest first, and contradicted ones last."""
        if "device" not in query:
            return []
        if (choice := _choice(snapshot, query, with_trials=True)) is None:
            return []
        if len(choice.versions[0]) > 1:
            raise ambiguous(choice.versions[0], ["kernel_source"])
        kernel = choice.versions[0][0].key.kernel_source
        found = [
            series for kernels in choice.versions for series in kernels if series.key.kernel_source == kernel
        ]
        if len(found) > 1:
            found.sort(key=lambda series: bool(self._models.contradictions.of(snapshot, series)))
        return [self._tuned(choice.op, series) for series in found]

    def own_series(self, snapshot: Snapshot, query: Mapping[str, Any]) -> TunedSeries | None:
        """The series of a user's own code that the query means, with trials if any has them.

        Of such code nothing is known but what ran, and no published rule is meant for it.
        """
        op_name = parse_text("op_name", query["op_name"])
        built_in = ops_named(op_name)
        held = series_of_op(snapshot.series, op_name)
        for field in {"device", "framework", "kernel_source"} & query.keys():
            held = matching(held, field, query[field])
        if built_in and not any(series.declarations for series in held):
            return None
        choice = _choice(snapshot, query, with_trials=True) or _choice(snapshot, query, with_trials=False)
        if choice is None:
            return None
        kernels = choice.versions[0]
        if built_in and not any(series.declarations for series in kernels):
            return None
        if len(kernels) > 1:
            raise ambiguous(kernels, ["kernel_source"])
        return self._tuned(op_of(kernels[0]), kernels[0])


def asked_op(snapshot: Snapshot, query: Mapping[str, Any]) -> Op:
    """One of perfdb's, or else one that is known from its rows."""
    if "op_name" not in query:
        raise PerfDBError("the query needs an op_name")
    name = parse_text("op_name", query["op_name"])
    if ops_named(name) or not series_of_op(snapshot.series, name):
        return find_op(name)
    return (_choice(snapshot, query, with_trials=True) or snapshot.choice(query)).op


def own_code_warnings(snapshot: Snapshot, query: Mapping[str, Any], tuned: TunedSeries) -> list[str]:
    key, warnings = tuned.series.key, pooling_warnings(tuned.series)
    measured = _choice(snapshot, {**key.fields, "version": query.get("version")}, with_trials=False)
    newest = measured.versions[0][0] if measured else tuned.series
    if tuned.series.rows and newest.key.version != key.version:
        warnings.append(
            f"these trials are of version {key.version}, and the newest is {newest.key.version}; "
            "`perfdb tune` measures that"
        )
    return warnings


def _choice(snapshot: Snapshot, query: Mapping[str, Any], with_trials: bool) -> Choice | None:
    try:
        return snapshot.choice(stated(query), with_trials)
    except PerfDBError as error:
        if error.code == "not_found":
            return None
        raise


def _from_rule(snapshot: Snapshot, op: Op, query: Mapping[str, Any]) -> Recommendation | None:
    if op.rule is None:
        return None
    device = parse_text("device", query["device"]) if "device" in query else None
    return op.rule.answer(query, snapshot.tuned_entries(op.name, device) if device else [])


def _of_same_layer(op: Op, query: Mapping[str, Any], tuned: list[TunedSeries]) -> list[TunedSeries]:
    """Where an engine has a file for each layer, trials speak only for their own; docs/moe.md says why."""
    if not (op.rule and op.rule.table and (files := op.rule.table.files)):
        return tuned
    layer = {
        size.name: size.parse(query[size.name]) if size.name in query else size.default
        for size in op.sizes
        if size.name != files.lookup_size
    }
    return [series for series in tuned if any(layer.items() <= point.items() for point in series.points)]


def _default(snapshot: Snapshot, op: Op, query: Mapping[str, Any]) -> Recommendation:
    tables = [table.device for table in snapshot.tuned_tables if table.op_name == op.name]
    trials = [s.key.device for s in snapshot.series if s.trials and s.key.op_name == op.name]
    devices = listing(trials + tables) or "none; see `perfdb import --bundled`"
    known = f"devices with trials or a tuned table: {devices}"
    if "device" not in query:
        raise PerfDBError(f"the query needs a device ({known})")
    device = find_device(parse_text("device", query["device"]))
    asked = {name: parse_text(name, query[name]) for name in ("framework", "kernel_source") if name in query}
    tunable = [impl for impl in implementations(op, {}) if impl.default_config is not no_config]
    impl = next((impl for impl in implementations(op, asked) if impl in tunable), None)
    if impl is None:
        choices = listing(f"{impl.framework} ({impl.kernel_source})" for impl in tunable) or "none"
        wanted = "".join(f" with {name} {shown(value)}" for name, value in asked.items())
        raise PerfDBError(
            f"no kernel of {op.name}{wanted} has a config; those that have: {choices}", "not_found"
        )
    point = op.parse_point({name: value for name, value in query.items() if name in op.query_fields})
    try:
        config = impl.default_config(point, device)
    except PerfDBError as error:
        raise PerfDBError(f"no config for {op.name}: {error} ({known})", "not_found") from None
    warning = (
        f"this is {impl.framework}'s default config; others were not measured near here on {device.name}"
    )
    return Recommendation(config, "default", [warning])
