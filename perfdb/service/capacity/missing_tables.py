"""The refusal for tables that have no rows: what is missing, how to get it, and what there is instead."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from perfdb.core.devices import Device
from perfdb.core.errors import PerfDBError, listing
from perfdb.core.names import match_key
from perfdb.core.records import Series
from perfdb.ops import declared_ops
from perfdb.service.capacity.table_choice import candidates
from perfdb.service.data.importing import bundled_files
from perfdb.service.query.resolve import matching
from perfdb.serving.models.kernel_calls.calls import Table

WHEEL_FILE = "gemm_perf.parquet"  # every device of the wheel has one
IMPORT_WHEEL = (
    "pip download --no-deps aiconfigurator-core==0.12.0 && perfdb import aiconfigurator_core-0.12.0-*.whl"
)
WITHOUT_TABLES = (
    "add your own with `perfdb import PATH`, or run `perfdb profile URL` on a server and give its calibration"
)
WHEEL_ENGINES = ("trtllm", "vllm", "sglang")
BUNDLED_WHOLE = ("NVIDIA H100 80GB HBM3", "vllm")  # the wheel has no further tables of this device and engine


class Scope(NamedTuple):
    """A scope says whose tables are wanted."""

    device: Device
    framework: str
    version: str | None  # only its rows will do
    release: str | None = None  # its rows are preferred; by default it is that of the newest GEMM rows

    def of_engine(self, stored: Sequence[Series]) -> list[Series]:
        found = matching(stored, "framework", self.framework)
        return matching(found, "version", self.version) if self.version else found


def refusal(
    scope: Scope, missing: Sequence[Table], stored: Sequence[Series], files: Mapping[str, str], hint: str
) -> PerfDBError:
    """`stored` are the device's series of the first missing op, and `files` all that were imported."""
    engine = " ".join(filter(None, (scope.framework, scope.version)))
    cure = _cure(missing, scope, _has_wheel(scope, files))
    return PerfDBError(
        f"there are no rows of {listing(map(table_name, missing))} for {engine} on {scope.device.name}; "
        f"{cure}; {_alternatives(scope, missing[0], stored)}" + f"; {hint}" * bool(hint),
        "not_found",
    )


def _has_wheel(scope: Scope, files: Mapping[str, str]) -> bool:
    """Says whether the database holds what NVIDIA's wheel has for this device and engine."""
    digests = {digest for digest, name in files.items() if name == WHEEL_FILE}
    if (scope.device.name, match_key("framework", scope.framework)) != BUNDLED_WHOLE:
        bundled = (path for path in bundled_files() if path.name == WHEEL_FILE)
        digests -= {hashlib.sha256(path.read_bytes()).hexdigest() for path in bundled}
    return bool(digests)


def _cure(missing: Sequence[Table], scope: Scope, has_wheel: bool) -> str:
    framework = match_key("framework", scope.framework)
    commands = [command for table in missing if (command := _collect_command(table, framework))]
    if len(commands) == len(missing):
        return f"measure them on that device with `{' && '.join(dict.fromkeys(commands))}`"
    if not scope.device.sm_version:
        return f"NVIDIA has no tables of this device; {WITHOUT_TABLES}"
    if has_wheel:
        return f"the NVIDIA tables in this database lack them; {WITHOUT_TABLES}"
    engines = "" if framework in WHEEL_ENGINES else f", which are for {listing(WHEEL_ENGINES)},"
    return f"import NVIDIA's tables{engines} with `{IMPORT_WHEEL}`, {WITHOUT_TABLES}"


def _alternatives(scope: Scope, table: Table, stored: Sequence[Series]) -> str:
    """Describes the rows that there are: this engine's other labels or kernels, and other engines'."""
    others = sorted(f"{series.key.framework} {series.key.version}" for series in candidates(stored, table))
    elsewhere = f"the device has {table_name(table)} for {listing(others) or 'no framework'}"
    names = [name for name, _ in table.labels] + ["kernel_source"] * bool(table.kernel or table.not_kernel)
    if not (names and (same := scope.of_engine(stored))):
        return elsewhere
    labels = (" ".join(f"{name} {series.key.fields.get(name)}" for name in names) for series in same)
    return f"those of {table.op_name} have {listing(labels)}" + f"; {elsewhere}" * bool(others)


def table_name(table: Table) -> str:
    words = [value for _, value in table.labels] + [*filter(None, (table.kernel, table.framework))]
    return f"{table.op_name} ({', '.join(words)})" if words else table.op_name


def _collect_command(table: Table, framework: str) -> str | None:
    op = declared_ops().get(table.op_name)
    for implementation in op.bench.implementations if op and op.bench else ():
        is_wanted = match_key("framework", implementation.framework) == (table.framework or framework)
        if is_wanted and table.takes_kernel(implementation.kernel_source):
            flags = "".join(f" --{name.replace('_', '-')} {value}" for name, value in table.labels)
            return f"perfdb collect {table.op_name} --impl {implementation.name}{flags}"
    return None
