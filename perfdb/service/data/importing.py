"""Importing files, folders, frames and the bundled data. Each call is one transaction."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from perfdb.core.errors import Code, PerfDBError, listing
from perfdb.core.paths import shipped
from perfdb.core.results import ImportReport, Progress
from perfdb.core.tables import Contents, TunedTable
from perfdb.formats.files import read_file
from perfdb.formats.folders import members
from perfdb.formats.tuned_tables import table_formats
from perfdb.service.data.checks import Findings
from perfdb.store.store import Store
from perfdb.store.writer import Writer

BUNDLED_PATTERNS = (
    "*_perf.csv",
    "sglang_jax_*.csv",
    "measured/*.jsonl.gz",
    "aiconfigurator/**/*_perf.parquet",
)
OUT_OF_MEMORY = "the import ran out of memory, so nothing was stored; split the file"


def bundled_files() -> list[Path]:
    tables = [layout.bundled for layout in table_formats().values() if layout.bundled]
    return [
        path for pattern in (*BUNDLED_PATTERNS, *tables) for path in sorted(shipped("data").glob(pattern))
    ]


def import_bytes(store: Store, data: bytes, name: str, device: str | None = None) -> ImportReport:
    """A refusal is raised anew: its traceback would hold the whole file until garbage is next collected."""
    try:
        return import_contents(store, read_file(data, name, device))
    except PerfDBError as error:
        message, code = str(error), error.code
    except MemoryError:
        message, code = f"{name}: {OUT_OF_MEMORY}", "too_large"
    raise PerfDBError(message, code)


def import_contents(store: Store, contents: Contents) -> ImportReport:
    report = ImportReport()
    with store.write() as writer:
        _add(writer, [contents], report)
    return report


def import_paths(
    store: Store, paths: Sequence[Path], device: str | None = None, progress: Progress | None = None
) -> ImportReport:
    report = ImportReport()
    try:
        with store.write() as writer:
            _add(writer, read_paths(paths, report, device, progress), report)
    except MemoryError:
        raise PerfDBError(OUT_OF_MEMORY, "too_large") from None
    return report


def top_up(store: Store) -> None:
    """Add the bundled data, unless it is there already, was retracted, or cannot be written."""
    files = bundled_files()
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
    with store.read() as reader:
        if reader.bundle_digest() == digest:
            return
        imported = [run["provenance"].get("sha256") for run in reader.runs()]
    wanted = [path for path in files if hashlib.sha256(path.read_bytes()).hexdigest() not in imported]
    try:
        with store.write() as writer:
            _add(writer, read_paths(wanted, ImportReport()), ImportReport())
            writer.set_bundle_digest(digest)
    except PerfDBError as error:
        if error.code != "read_only":
            raise


def read_paths(
    paths: Sequence[Path], report: ImportReport, device: str | None = None, progress: Progress | None = None
) -> Iterator[Contents]:
    """One file at a time, so that a whole wheel never has to fit in memory."""
    with ExitStack() as stack:
        found = [member for path in paths for member in stack.enter_context(members(path))]
        codes: set[Code] = set()
        for done, member in enumerate(found, start=1):
            try:
                contents = read_file(member.read(), member.name, device)
            except PerfDBError as error:
                if member.named_by_user:
                    raise
                report.skipped.append(str(error))
                codes.add(error.code)
            else:
                yield contents
            if progress:
                progress(done, len(found))
        if found and len(report.skipped) == len(found):
            code = codes.pop() if len(codes) == 1 else "invalid_input"
            raise PerfDBError(f"no file could be used: {listing(report.skipped, 3, '; ')}", code)


def _add(writer: Writer, files: Iterable[Contents], report: ImportReport) -> None:
    in_use: list[TunedTable] | None = None  # before the import
    for contents in files:
        if contents.tuned_tables and in_use is None:
            in_use = writer.reader.tuned_tables()
        arrival = writer.add(contents)
        findings = Findings(arrival)
        for settled in writer.settle_arrival(arrival):
            findings.add(settled)
        report.added += arrival.added
        report.already_stored += arrival.already_stored
        report.warnings += [*contents.warnings, *(f"{contents.name}: {text}" for text in findings.warnings())]
        report.runs += [run_id for run_id in arrival.run_ids if run_id not in report.runs]
    if in_use:
        report.warnings += _replacement_warnings(in_use, writer.reader.tuned_tables())


def _replacement_warnings(before: Sequence[TunedTable], after: Sequence[TunedTable]) -> list[str]:
    if not (gone := [table for table in before if table not in after]):
        return []
    devices = listing((f"{table.op_name} on {table.device}" for table in gone), 5)
    return [
        f"other configs replace those of {len(gone)} stored tuned tables ({devices}); "
        "`perfdb retract` of the new run brings a table back"
    ]
