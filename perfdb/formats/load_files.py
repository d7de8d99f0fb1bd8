"""The files that describe a load: request logs, and the results of benchmark clients."""

import gzip
import io
import json
import os
import re
import zlib
from array import array
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from perfdb.core import limits
from perfdb.core.errors import PerfDBError
from perfdb.formats.benchmarks.reading import is_whole_run, result_of_records, results_in
from perfdb.formats.benchmarks.result import Result
from perfdb.formats.cells import Source, with_plain_header
from perfdb.formats.delimited import decode
from perfdb.formats.dialects import COLUMNS
from perfdb.formats.files import WORKBOOKS, read_tables
from perfdb.formats.folders import opened, read_bytes
from perfdb.formats.long_logs import read_regular_csv, read_regular_json_lines
from perfdb.formats.parquet import read_parquet
from perfdb.formats.sections import HEADER_SEARCH_LINES
from perfdb.formats.traces import (
    Trace,
    as_log,
    check_count,
    check_log_count,
    frame_of_objects,
    load_of,
    log_of,
)
from perfdb.formats.unpacking import check_bytes, check_json, ending_of, unpacked

Check = Callable[[int, str], None]  # refuses a named log that has so many requests

LONG_BYTES = 2**18  # a shorter log takes no time to read line by line
BLOCK_BYTES = 2**22  # read at once

_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*(\{|\[\s*[{\]])")
_JSON_LINES = re.compile(rb"(\xef\xbb\xbf)?\s*\{[^\n]*\}[ \t\r]*\n")
_BETWEEN_VALUES = re.compile(r"[\s\ufeff]*")  # concatenating files leaves byte-order marks


def read_trace(data: bytes, name: str) -> Trace:
    """Reads an upload, within the limits of any file."""
    return load_of(_read_log(io.BytesIO(data), name), name)


def open_trace(path: Path, wanted: int | None = None, is_whole: bool = False) -> Trace:
    """Reads a log, or a folder of agents' sessions, on the caller's machine.

    A file of too many requests is refused before it is parsed, unless only the first are `wanted`. One that
    `is_whole` is to be one workload, which holds fewer.
    """
    if os.path.isdir(path):  # noqa: PTH112, since Path's raises on a name that is too long
        return load_of(_log_of_folder(path), str(path))
    check = check_count if is_whole else check_log_count
    with opened(path) as file:
        return load_of(_read_log(file, str(path), wanted, limits.TRACE_SCALE, check), str(path))


def read_results(data: bytes, name: str) -> list[Result]:
    """Returns the runs in a benchmark client's file, or the one run in a log of requests."""
    plain = unpacked(data, name)
    if not _JSON_START.match(plain):
        return results_in(_read_log(io.BytesIO(data), name), name)
    objects, source = _json_objects(plain, name)
    if not any(map(is_whole_run, objects.values())):
        of_a_client = result_of_records(list(objects.values()), name) if objects else None
        return [of_a_client] if of_a_client else results_in(log_of(_frame_of(objects), source), name)
    names = {place: f"{name}, {source.unit} {place}" if len(objects) > 1 else name for place in objects}
    return [run for place, document in objects.items() for run in results_in(document, names[place])]


def _read_log(
    file: BinaryIO, name: str, wanted: int | None = None, scale: int = 1, check: Check = check_log_count
) -> Trace:
    """`scale` multiplies the limits of a file."""
    if ending_of(name) == ".parquet":
        first_rows = min(limits.MAX_TRACE_REQUESTS, scale * limits.MAX_FILE_ROWS) if wanted else None
        frame = read_parquet(_contents(file, name, None, scale, check), name, first_rows, scale)
        check(len(frame), name)
        return as_log(frame, name)
    notices: list[str] = []
    log = log_of(*_frame(_contents(file, name, wanted, scale, check), name, notices))
    return Trace(log.requests, notices + log.warnings)


def _contents(file: BinaryIO, name: str, wanted: int | None, scale: int, check: Check) -> bytes:
    """Unpacks a file. One that has a request a line and is past a limit is cut to those `wanted`."""
    stream = gzip.GzipFile(fileobj=file) if name.casefold().endswith(".gz") else file
    data, most_bytes = io.BytesIO(), scale * limits.MAX_FILE_BYTES
    lines, is_by_line = -HEADER_SEARCH_LINES, False
    try:
        while block := stream.read(BLOCK_BYTES):
            is_by_line = is_by_line if data.tell() else _is_by_line(block, name)
            data.write(block)
            lines += is_by_line * int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            if wanted and is_by_line and (lines > limits.MAX_TRACE_REQUESTS or data.tell() > most_bytes):
                data.seek(0)  # some of the first may have failed, so twice as many are kept
                return b"".join(islice(data, min(lines, 2 * wanted + HEADER_SEARCH_LINES)))
            check(lines, name)
            check_bytes(data.tell(), name, most_bytes)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise PerfDBError(f"{name} is not a readable gzip file: {error}") from None
    return data.getvalue()


def _is_by_line(start: bytes, name: str) -> bool:
    """Indented JSON takes several lines a request."""
    is_text = ending_of(name) not in (".parquet", *WORKBOOKS)
    return is_text and bool(_JSON_LINES.match(start) or not _JSON_START.match(start))


def _frame(data: bytes, name: str, notices: list[str]) -> tuple[pd.DataFrame, Source]:
    if len(data) > LONG_BYTES and _is_by_line(data, name):
        if _JSON_START.match(data):
            return pd.concat(_frames_of_json_lines(data, name)), Source(name)
        if (frame := read_regular_csv(data, name)) is not None:
            return frame, Source(name)
    if _JSON_START.match(data):
        objects, source = _json_objects(data, name)
        return _frame_of(objects), source
    check_bytes(len(data), name, limits.MAX_FILE_BYTES)
    tables = read_tables(data, name, COLUMNS, notices)
    return pd.concat(with_plain_header(*table) for table in tables), Source(name, tables[0][1].unit)


def _frames_of_json_lines(data: bytes, name: str) -> Iterator[pd.DataFrame]:
    """Reads a block of lines at a time, so that an odd line slows only its own block."""
    start, line = 0, 1
    while start < len(data):
        end = data.find(b"\n", start + BLOCK_BYTES) + 1 or len(data)
        block = data[start:end]
        frame = read_regular_json_lines(block, line)
        yield _frame_of(_json_objects(block, name, line)[0]) if frame is None else frame
        start, line = end, line + block.count(b"\n")


def _log_of_folder(path: Path) -> Trace:
    files = sorted(file for file in path.iterdir() if ending_of(file.name) == ".json")
    if not files:
        raise PerfDBError(
            f"{path} is a folder with no .json files of agents' sessions; give a log's own path"
        )
    sessions, total_bytes = {}, 0
    for file in files:
        data = unpacked(read_bytes(file), str(file))
        total_bytes += len(data)
        check_bytes(total_bytes, str(path), limits.TRACE_SCALE * limits.MAX_FILE_BYTES)
        objects = list(_json_objects(data, str(file))[0].values())
        if len(objects) != 1 or "requests" not in objects[0]:
            raise PerfDBError(f"{file} is not an agent's session, as each .json file in a folder must be")
        sessions[file.name] = objects[0]
    return log_of(_frame_of(sessions), Source(str(path), "file"))


def _json_objects(data: bytes, name: str, line: int = 1) -> tuple[dict[int, Mapping[str, Any]], Source]:
    """Returns the objects of one list by their place in it, or else those in a row by their line."""
    check_json(data, name)
    text = decode(data, name).replace("\r\n", "\n").replace("\r", "\n")
    decoder, lines_above = json.JSONDecoder(object_hook=_with_packed_hashes), line - 1
    values: dict[int, Any] = {}
    start = end = 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        if line in values:
            raise Source(name).error(line, "a line must hold one JSON object")
        try:
            values[line], end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            where = f"line {lines_above + error.lineno} column {error.colno}"
            raise PerfDBError(f"{name} is not valid JSON: {error.msg}: {where}") from None
        except (ValueError, RecursionError) as error:
            raise PerfDBError(f"{name} is not valid JSON: {error}") from None
    source = Source(name)
    if len(values) == 1 and isinstance(values[line], list):
        values, source = dict(enumerate(values[line], 1)), Source(name, "entry")
    for place, value in values.items():
        if not isinstance(value, dict):
            raise source.error(place, "it must be a JSON object")
    return values, source


def _with_packed_hashes(request: dict[str, Any]) -> dict[str, Any]:
    """An array takes a fifth of a list's memory."""
    if type(request.get("hash_ids")) is list:
        with suppress(TypeError, OverflowError):
            request["hash_ids"] = np.frombuffer(array("q", request["hash_ids"]), np.int64)
    return request


def _frame_of(objects: Mapping[Any, Mapping[str, Any]]) -> pd.DataFrame:
    return frame_of_objects(objects.values()).set_axis(list(objects))
