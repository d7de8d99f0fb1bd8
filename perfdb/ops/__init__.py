"""The declared ops. Each module below this package that has an `OPS` tuple adds to them."""

import importlib
import pkgutil
from collections.abc import Collection, Mapping, Set
from dataclasses import replace
from functools import cache, lru_cache, partial

from perfdb.core.bench import Implementation
from perfdb.core.devices import find_device
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.names import match_key
from perfdb.core.op import Op, undeclared_op
from perfdb.core.ragged import SPREAD
from perfdb.core.records import Series
from perfdb.ops.stored import stored_op


@cache
def declared_ops() -> dict[str, Op]:
    modules = (importlib.import_module(m.name) for m in pkgutil.walk_packages(__path__, f"{__name__}."))
    return {op.name: op for module in modules for op in getattr(module, "OPS", ())}


def ops_named(name: str) -> list[Op]:
    """The ops that a name may mean. A family's name, such as nccl, means several."""
    folded = name.strip().casefold()
    return [op for op in declared_ops().values() if folded == op.name or folded in op.aliases]


def ops_filed_as(name: str) -> list[Op]:
    """The other ops whose source tables carry this op_name."""
    return [op for op in declared_ops().values() if name.strip().casefold() in op.filed_as]


def find_op(name: str) -> Op:
    found = ops_named(name)
    if len(found) > 1:
        raise PerfDBError(f"op_name {shown(name)} could be {listing(op.name for op in found)}", "ambiguous")
    if not found:
        raise PerfDBError(
            f"no op is named {shown(name)}; there are {listing(declared_ops(), 40)}", "not_found"
        )
    return found[0]


def op_with(name: str, labels: Collection[str], sizes: Collection[str]) -> Op:
    """The op of stored rows that have these fields."""
    op = declared_ops().get(name)
    return op if op and _claims(op, {*labels, *sizes}) else undeclared_op(name, labels, sizes)


def _claims(op: Op, columns: Set[str]) -> bool:
    if not op.shares_name:
        return True
    return {field.name for field in op.fields if field not in SPREAD} <= columns <= op.field_names


def op_of(series: Series) -> Op:
    if own := stored_op(series):
        return own
    key = series.key
    op = op_with(key.op_name, dict(key.labels), series.size_names)
    return op_in(op, key.framework, key.version, key.kernel_source, key.device) if op.bench else op


@lru_cache(maxsize=4096)
def op_in(op: Op, framework: str, version: str, kernel_source: str, device: str) -> Op:
    """The op with what is known of the implementation that a series measures."""
    for impl in implementations(op, {"framework": framework, "kernel_source": kernel_source}):
        if steps := dict(impl.steps).get(version):
            return replace(op, steps=partial(steps, find_device(device)))
    return op


def implementations(op: Op, fields: Mapping[str, str]) -> list[Implementation]:
    """Those of the op with the framework and kernel_source given, if any is."""
    asked = {name: match_key(name, fields[name]) for name in ("framework", "kernel_source") if name in fields}
    return [
        impl
        for impl in (op.bench.implementations if op.bench else ())
        if all(match_key(name, getattr(impl, name)) == value for name, value in asked.items())
    ]


def op_of_table(op_name: str, columns: Collection[str], kind: str = "") -> Op | None:
    """The declared op that rows belong to. `columns` are those that describe a call.

    `op_name` alone does not tell: source tables give one name to several kinds. The kind in the
    file's name decides, and failing that the columns do.
    """

    def fit(op: Op) -> tuple[bool, bool, int]:
        has_required = all(label.name in columns for label in op.labels if label.required)
        has_all = all(label.name in columns for label in op.labels)
        return op.name == kind, has_required, has_all * len(op.labels)

    named = ops_named(op_name) + ops_filed_as(op_name)
    return max((op for op in named if _claims(op, set(columns))), key=fit, default=None)
