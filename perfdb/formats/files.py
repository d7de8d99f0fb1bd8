"""One file's contents, read by the reader that its name calls for."""

import hashlib
import json
import re
import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import pandas as pd

from perfdb.core.devices import DEVICES, find_device
from perfdb.core.errors import PerfDBError, listing
from perfdb.core.records import Run
from perfdb.core.tables import Contents, Part
from perfdb.formats import records, rows, tuned_tables
from perfdb.formats.cells import Source, is_blank, with_plain_header
from perfdb.formats.delimited import decode, read_sections
from perfdb.formats.parquet import read_parquet
from perfdb.formats.tuned_tables import read_tuned_source
from perfdb.formats.unpacking import check_json, check_table, ending_of, unpacked

# AIConfigurator files a table as SYSTEM/[FAMILY/]BACKEND/VERSION/KIND_perf.ending.
_TABLE = re.compile(r"(?:^|/)([^/]+)/(?:[^/]+/)?([^/]+)/(\d[^/]*)/[^/]+_perf\.[^/]+$")
WORKBOOKS = (".xlsx", ".xlsm")


def read_file(data: bytes, name: str, device: str | None = None) -> Contents:
    """`device` says whose tuned table this is, where the file does not."""
    data = unpacked(data, name)
    if ending_of(name) == ".py":  # only when named: a folder's or a wheel's code is not data
        return replace(read_tuned_source(data, name, device), run=_run(data, name))
    return READERS.get(ending_of(name), _read_tables)(data, name, device)


def read_frame(frame: pd.DataFrame) -> Contents:
    run = Run(uuid.uuid4().hex, {"file": "(a data frame)"})
    return _filled(Contents("the frame"), [(numbered(frame), Source("the frame", "row"))], run, None)


def parse_json(data: bytes, name: str) -> Any:
    check_json(data, name)
    try:
        return json.loads(decode(data, name))
    except (ValueError, RecursionError) as error:
        raise PerfDBError(f"{name} is not valid JSON: {error}") from None


def _read_tables(data: bytes, name: str, device: str | None) -> Contents:
    layouts = tuned_tables.column_formats().values()
    known = dict.fromkeys([*rows.REQUIRED, *(column.casefold() for t in layouts for column in t.columns)])
    contents = Contents(name)
    return _filled(contents, read_tables(data, name, known, contents.warnings), _run(data, name), device)


def _read_records(data: bytes, name: str, device: str | None) -> Contents:
    contents = Contents(name)
    contents.parts.extend(records.parts_of(records.each_record(data, name, contents.warnings), name))
    if not contents.parts:
        contents.warnings.append(f"{name} has no records")
    return contents


def _read_json(data: bytes, name: str, device: str | None) -> Contents:
    """A list of rows, of a tuned table's entries, or of a collector's records; or an engine's own table."""
    entries = parse_json(data, name)
    if named := tuned_tables.read_named_table(name, entries, device):
        return Contents(name, tuned_tables=[named], run=_run(data, name))
    if not (isinstance(entries, list) and entries and all(isinstance(entry, dict) for entry in entries)):
        raise PerfDBError(f"{name} is not a list of rows, records or tuned configs", "unsupported")
    if records.FORMAT_KEY in entries[0]:
        return _read_records(b"".join(json.dumps(entry).encode() + b"\n" for entry in entries), name, device)
    columns = len(set().union(*entries))
    check_table(name, rows=len(entries), columns=columns, cells=len(entries) * columns)
    table = numbered(pd.DataFrame(entries, dtype=object)), Source(name, "entry")
    return _filled(Contents(name), [table], _run(data, name), device)


READERS: dict[str, Callable[[bytes, str, str | None], Contents]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".parquet", *WORKBOOKS), _read_tables),
    ".jsonl": _read_records,
    ".ndjson": _read_records,
    ".json": _read_json,
}


def _filled(
    contents: Contents, tables: Sequence[tuple[pd.DataFrame, Source]], run: Run, device: str | None
) -> Contents:
    contents.run = run
    name, last_place = contents.name, 0
    for given, source in tables:
        frame = with_plain_header(given, source)
        if op_name := tuned_tables.op_with_table(frame.columns):
            contents.tuned_tables.extend(tuned_tables.read_tuned_tables(op_name, frame, source, device))
            continue
        frame = _with_path_fields(frame, name, contents.warnings)
        for part in rows.parts_of(frame, replace(source, kind=_kind(name)), run, contents.warnings):
            contents.parts.append(_shifted(part, last_place))
            check_table(name, series=len(contents.parts))
        last_place += frame.index[-1] if len(frame) else 0
    if device and not contents.tuned_tables:
        raise PerfDBError(f"{name} names its own devices; only a tuned table takes one")
    if not contents.parts and not contents.tuned_tables:
        contents.warnings.append(f"{name} has a header, {listing(frame.columns, 3)}, but no rows")
    return contents


def _shifted(part: Part, by: int) -> Part:
    """Each sheet counts its rows from 1, and places must rise through the whole file."""
    places = part.shapes.index + by
    return replace(part, shapes=part.shapes.set_axis(places), outcomes=part.outcomes.set_axis(places))


def _kind(name: str) -> str:
    kind = PurePath(name).name.casefold().partition(".")[0]
    return kind.removesuffix("_perf") if kind.endswith("_perf") else ""


def _run(data: bytes, name: str) -> Run:
    return Run(uuid.uuid4().hex, {"file": PurePath(name).name, "sha256": hashlib.sha256(data).hexdigest()})


def _fields_in_path(name: str) -> dict[str, str]:
    parts = PurePath(name).parts
    for depth in (4, 5):
        found = _TABLE.fullmatch("/".join(parts[-depth:]))
        if found and (device := find_device(found[1])) in DEVICES:
            return {"framework": found[2], "version": found[3], "device": device.name}
    return {}


def _with_path_fields(frame: pd.DataFrame, name: str, warnings: list[str]) -> pd.DataFrame:
    """The path fills in what the columns lack. Where they disagree, the columns stand."""
    fields = _fields_in_path(name)
    if fields and "device" in frame:
        named = {find_device(str(device)).name for device in frame["device"].unique()}
        if others := named - {fields["device"]}:
            warnings.append(
                f"{name}: filed under {fields['device']}, but its rows say {listing(sorted(others))}; "
                "stored as they say"
            )
    if missing := {field: value for field, value in fields.items() if field not in frame}:
        warnings.append(f"{name}: {listing(missing)} taken from the path: {listing(missing.values())}")
    return frame.assign(**missing)


def read_tables(
    data: bytes, name: str, known: Collection[str], notices: list[str]
) -> list[tuple[pd.DataFrame, Source]]:
    """`data` is unpacked. `known` column names tell a header from a title or a row."""
    if ending_of(name) == ".parquet":
        return [(numbered(read_parquet(data, name)), Source(name, "row"))]
    if ending_of(name) in WORKBOOKS:
        from perfdb.formats.workbooks import read_sheets  # openpyxl is slow to load

        sheets = read_sheets(data, name, known, notices)
        return [(frame, Source(sheet, "row")) for sheet, frames in sheets.items() for frame in frames]
    return [(frame, Source(name)) for frame in read_sections(data, name, known)]


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """Rows counted from 1, without the blank ones."""
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    blank = frame[frame.isna().any(axis=1)]
    for place in range(0 if blank.empty else len(frame.columns)):
        blank = blank.loc[[is_blank(cell) for cell in blank.iloc[:, place]]]
    return frame.drop(blank.index) if len(blank) else frame
