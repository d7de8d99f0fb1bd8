"""The files that describe a load: request logs, and the results of benchmark clients."""

import io
import json
import re
from collections.abc import Mapping
from itertools import islice
from typing import Any

import pandas as pd

from perfdb.core import limits
from perfdb.core.errors import PerfDBError
from perfdb.core.limits import MAX_REQUESTS
from perfdb.formats.benchmarks.reading import is_whole_run, result_of_records, results_in
from perfdb.formats.benchmarks.result import Result
from perfdb.formats.cells import Source, with_plain_header
from perfdb.formats.delimited import decode
from perfdb.formats.files import WORKBOOKS, read_tables
from perfdb.formats.parquet import read_parquet
from perfdb.formats.sections import HEADER_SEARCH_LINES
from perfdb.formats.traces import COLUMNS, Trace, as_log, check_count, frame_of_objects, load_of, log_of
from perfdb.formats.unpacking import (
    check_bytes,
    check_json,
    count_json_values,
    ending_of,
    unpacked,
    unpacked_start,
)

_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*(\{|\[\s*[{\]])")
_JSON_LIST = re.compile(rb"(\xef\xbb\xbf)?\s*\[")
_BETWEEN_VALUES = re.compile(r"[\s\ufeff]*")  # concatenating files leaves byte-order marks


def read_trace(data: bytes, name: str, wanted: int | None = None) -> Trace:
    """A file of too many requests is refused before it is parsed, unless only the first are `wanted`.

    Then `data` may be the start of a longer file.
    """
    return load_of(_read_log(data, name, wanted), name)


def read_results(data: bytes, name: str) -> list[Result]:
    """Returns the runs in a benchmark client's file, or the one run in a log of requests."""
    plain = unpacked(data, name)
    if not _JSON_START.match(plain):
        return results_in(_read_log(data, name, None), name)
    objects, source = _json_objects(plain, name)
    if not any(map(is_whole_run, objects.values())):
        of_a_client = result_of_records(list(objects.values()), name) if objects else None
        return [of_a_client] if of_a_client else results_in(_log_of_objects(objects, source), name)
    names = {place: f"{name}, {source.unit} {place}" if len(objects) > 1 else name for place in objects}
    return [run for place, document in objects.items() for run in results_in(document, names[place])]


def _read_log(data: bytes, name: str, wanted: int | None) -> Trace:
    if ending_of(name) == ".parquet":
        first_rows = MAX_REQUESTS if wanted else MAX_REQUESTS + 1  # one more is refused as a workload
        return as_log(read_parquet(unpacked(data, name), name, first_rows), name)
    data = unpacked(data, name) if ending_of(name) in WORKBOOKS else _text(data, name, wanted)
    if _JSON_START.match(data):
        return _log_of_objects(*_json_objects(data, name))
    notices: list[str] = []
    tables = read_tables(data, name, COLUMNS, notices)
    log = log_of(pd.concat(with_plain_header(*table) for table in tables), Source(name, tables[0][1].unit))
    return Trace(log.requests, notices + log.warnings)


def _text(data: bytes, name: str, wanted: int | None) -> bytes:
    """Unpacks a file. One that has a request a line and is past a limit is cut to those `wanted`."""
    text = unpacked_start(data, name)
    if not _JSON_LIST.match(text):  # an indented list takes several lines a request
        lines = text.count(b"\n") - HEADER_SEARCH_LINES
        has_too_many_values = (
            bool(_JSON_START.match(text)) and count_json_values(text) > limits.MAX_JSON_VALUES
        )
        if not wanted:
            check_count(lines, name)
        elif lines > MAX_REQUESTS or len(text) > limits.MAX_FILE_BYTES or has_too_many_values:
            text = _first_lines(
                text, min(MAX_REQUESTS, 2 * wanted + HEADER_SEARCH_LINES)
            )  # some may have failed
    check_bytes(len(text), name, limits.MAX_FILE_BYTES)
    return text


def _first_lines(data: bytes, count: int) -> bytes:
    return data[: sum(map(len, islice(io.BytesIO(data), count)))]


def _json_objects(data: bytes, name: str) -> tuple[dict[int, Mapping[str, Any]], Source]:
    """Returns the objects of one list by their place in it, or else those in a row by their line."""
    check_json(data, name)
    text, decoder = decode(data, name).replace("\r\n", "\n").replace("\r", "\n"), json.JSONDecoder()
    values: dict[int, Any] = {}
    start, end, line = 0, 0, 1
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        if line in values:
            raise Source(name).error(line, "a line must hold one JSON object")
        try:
            values[line], end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise PerfDBError(f"{name} is not valid JSON: {error}") from None
    source = Source(name)
    if len(values) == 1 and isinstance(values[line], list):
        values, source = dict(enumerate(values[line], 1)), Source(name, "entry")
    for place, value in values.items():
        if not isinstance(value, dict):
            raise source.error(place, "it must be a JSON object")
    return values, source


def _log_of_objects(objects: Mapping[int, Mapping[str, Any]], source: Source) -> Trace:
    return log_of(frame_of_objects(objects.values()).set_axis(list(objects)), source)
