"""Where a collector's records go, and what is there already."""

import fcntl
import json
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from perfdb.core.errors import PerfDBError
from perfdb.core.names import SERIES_FIELDS
from perfdb.core.op import Op
from perfdb.core.records import Record, Run, SeriesKey
from perfdb.core.results import ConfigTable, ImportReport, PerfDBWarning
from perfdb.formats.records import FORMAT_KEY, dump_record, load_records

UPLOAD_NAME = "records.jsonl"
SetAside = Callable[[bytes, PerfDBError], None]  # takes a line, and why it cannot be used


class Destination(Protocol):
    """What measuring needs of a connection to a database or a server."""

    def import_bytes(self, data: bytes, name: str) -> ImportReport: ...

    def measurements(self, *, details: bool = False, **filters: Any) -> pd.DataFrame: ...

    def export_configs(self, /, **query: Any) -> ConfigTable: ...

    def predict_frame(self, queries: pd.DataFrame) -> pd.DataFrame: ...

    def close(self) -> None: ...


class Sink:
    """A run's records go to a sink. This one holds nothing and keeps nothing, as a run of checks needs."""

    connection: Destination | None = None  # the database or server that the records reach

    def earlier(self, op: Op, series_fields: Mapping[str, str]) -> Iterator[Record]:
        """Yield the records that it holds with these series fields, and perhaps others."""
        return iter(())

    def tuned_entries(self, fields: Mapping[str, str]) -> list[dict[str, Any]]:
        """Return what `export_configs` gives for these fields, or nothing."""
        return []

    def add(self, record: Record) -> None:
        """Return once the record is safe."""

    def close(self) -> None:
        pass


class FileSink(Sink):
    """Appends to a collector file, which one process may hold at a time.

    A line that is no record is an error, unless there is a `set_aside` to give it to.
    """

    def __init__(self, path: Path, set_aside: SetAside | None = None) -> None:
        if path.suffix != ".jsonl":
            raise PerfDBError(f"a collector's file must end in .jsonl, and {path} does not")
        self.path, self._is_new = path, not os.path.lexists(path)
        try:
            self._file = path.open("a+b", buffering=0)
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PerfDBError(f"another collector is writing to {path}", "unavailable") from None
        except OSError as error:
            raise PerfDBError(f"cannot write to {path}: {error.strerror}") from None
        self.records = self._read_and_repair(set_aside)

    def _read_and_repair(self, set_aside: SetAside | None) -> list[Record]:
        """Read the file, dropping the half record that a killed collector can leave at its end."""
        self._file.seek(0)
        data = self._file.read()  # not by name: another collector may just have removed a spool file
        last_line = data.rpartition(b"\n")[2]  # empty if the file ends as it should
        whole = data.removesuffix(last_line) if _is_half_a_record(last_line) else data
        records = (
            list(_readable(whole, set_aside))
            if set_aside
            else load_records(whole + b"\n", str(self.path), [])
        )
        if len(whole) < len(data):
            self._file.truncate(len(whole))
        elif last_line:
            self._file.write(b"\n")
        return records

    def earlier(self, op: Op, series_fields: Mapping[str, str]) -> Iterator[Record]:
        return (record for record in self.records if record.series.op_name == op.name)

    def add(self, record: Record) -> None:
        self.add_line(dump_record(record))
        self.records.append(record)

    def add_line(self, line: bytes) -> None:
        try:
            while line:
                line = line[self._file.write(line) :]
            os.fsync(self._file.fileno())
        except OSError as error:
            raise PerfDBError(f"cannot write to {self.path}: {error.strerror}", "unavailable") from None

    def rename(self, path: Path) -> None:
        self.path = self.path.rename(path)

    def clear(self) -> None:
        self._file.truncate(0)
        self.records = []

    def close(self) -> None:
        """A run that stored nothing leaves no new file."""
        if self._is_new and not self._file.closed and not os.fstat(self._file.fileno()).st_size:
            self.path.unlink(missing_ok=True)
        self._file.close()


class ConnectionSink(Sink):
    """Writes to a database or a server."""

    connection: Destination

    def __init__(self, connection: Destination) -> None:
        self.connection = connection
        self._last_warnings: dict[SeriesKey, list[str]] = {}

    def earlier(self, op: Op, series_fields: Mapping[str, str]) -> Iterator[Record]:
        with warnings.catch_warnings(action="ignore", category=PerfDBWarning):  # a new series has no rows
            stored = self.connection.measurements(details=True, **series_fields)
        for row in stored.to_dict("records"):
            yield _record(op, {str(name): value for name, value in row.items() if pd.isna(value) is not True})

    def tuned_entries(self, fields: Mapping[str, str]) -> list[dict[str, Any]]:
        try:
            return self.connection.export_configs(**fields).entries
        except PerfDBError:  # there are none, or the server is down: a search can do without
            return []

    def add(self, record: Record) -> None:
        self.add_all([record])

    def add_all(self, records: Sequence[Record]) -> None:
        report = self.connection.import_bytes(b"".join(map(dump_record, records)), UPLOAD_NAME)
        said = [warning.removeprefix(f"{UPLOAD_NAME}: ") for warning in report.warnings]
        self._last_warnings |= {record.series: said for record in records}

    def closing_warnings(self) -> list[str]:
        """Those of each series' last upload, which judged the whole run so far: a shift, for one."""
        return list(dict.fromkeys(warning for said in self._last_warnings.values() for warning in said))

    def close(self) -> None:
        self.connection.close()


def _record(op: Op, row: dict[str, Any]) -> Record:
    names = [*SERIES_FIELDS, *(label.name for label in op.labels)]
    series = SeriesKey.of({name: row[name] for name in names if name in row} | {"op_name": op.name})
    return Record(
        id="",  # the database gives none back, and a stored record is never written again
        run=Run(row["run"], {}),
        series=series,
        shape=op.parse_shape(row),
        config=row.get("config", {}),
        is_trial=row["is_trial"],
        status=row["status"],
        latency_ms=row.get("latency"),
        details=row.get("details", {}),
    )


def _readable(data: bytes, set_aside: SetAside) -> Iterator[Record]:
    for line in data.split(b"\n"):
        try:
            yield from load_records(line + b"\n", "a spooled record", [])
        except PerfDBError as error:
            set_aside(line + b"\n", error)


def _is_half_a_record(line: bytes) -> bool:
    opening = f'{{"{FORMAT_KEY}"'.encode()
    try:
        json.loads(line)
    except ValueError:
        return opening.startswith(line[: len(opening)])
    return False
