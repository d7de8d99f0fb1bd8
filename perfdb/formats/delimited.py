"""CSV as people save it, and as spreadsheets can safely open it."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from itertools import chain, islice

import pandas as pd

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.limits import MAX_FILE_COLUMNS
from perfdb.formats.sections import HEADER_SEARCH_LINES, count_names, find_header, sections_of
from perfdb.formats.unpacking import check_table, count_lines

DELIMITERS = ",;\t|"
MAX_LINE = 8 * 2**20  # characters
BOM = "\ufeff"  # concatenating files leaves these at the start of later lines

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def decode(data: bytes, name: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise PerfDBError(
            f"{name}, line {line}: the text is not UTF-8; save the file as UTF-8, and not as UTF-16 or "
            "Unicode Text. If it is a workbook, save it as .xlsx and give it that ending"
        ) from None


def text_lines(data: bytes, name: str) -> Iterator[str]:
    """Decode a line at a time, which spares a large file's memory. Each keeps its ending."""
    text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")
    try:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise PerfDBError(f"{name}, line {number}: it has over {MAX_LINE:,} characters", "too_large")
            yield line.lstrip(BOM)
    except UnicodeDecodeError:
        decode(data, name)  # raises, with the line


def read_sections(data: bytes, name: str, known: Collection[str]) -> list[pd.DataFrame]:
    """The file's tables as text, indexed by line. Lines above the first header are a title."""
    check_table(name, rows=count_lines(data) - HEADER_SEARCH_LINES)
    lines = text_lines(data, name)
    start = list(islice(lines, HEADER_SEARCH_LINES))
    skipped, delimiter = header_and_delimiter(start, name, known)
    check_table(name, cells=data.count(delimiter.encode()))
    if start[skipped].count('"') % 2:
        raise PerfDBError(f"{name}, line {skipped + 1}: the header's quotes are not balanced")
    return sections_of(_rows(chain(start[skipped:], lines), skipped, delimiter, name), name, known)


def header_and_delimiter(lines: list[str], name: str, known: Collection[str]) -> tuple[int, str]:
    """Of the readings, that whose header has the most known names, and then the most cells."""
    readings = {}
    for delimiter in DELIMITERS:
        rows = [
            [cell.strip().strip('"') for cell in line.split(delimiter, MAX_FILE_COLUMNS)] for line in lines
        ]
        if (place := find_header(rows, known)) is not None:
            readings[place, delimiter] = count_names(rows[place], known), len(rows[place])
    best = max(readings, key=readings.__getitem__, default=None)
    if best and readings[best] > (0, 1):
        return best
    first = next((line.strip() for line in lines if line.strip()), None)
    if first is None:
        raise PerfDBError(f"{name} is empty")
    raise PerfDBError(
        f"{name}, line 1: no header found (the file starts {shown(first)}); "
        f"it needs a line of column names, such as {listing(list(known)[:5])}"
    )


def _rows(lines: Iterator[str], skipped: int, delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = skipped + 1
    try:
        for cells in reader:
            yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise PerfDBError(f"{name}, line {line}: {error}") from None


def escape_formula(value: object) -> object:
    if isinstance(value, str) and _FORMULA.match(value) and not _PLAIN_NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def unescape_formula(value: object) -> object:
    if isinstance(value, str) and value.startswith("'") and _FORMULA.match(value):
        return value[1:]
    return value


def to_csv(frame: pd.DataFrame, header: bool = True) -> str:
    """Floats are written in full, so that they read back exactly."""
    safe = frame.copy()
    for place, (_, column) in enumerate(frame.items()):
        if not pd.api.types.is_numeric_dtype(column):
            escaped = {value: escape_formula(value) for value in column.dropna().unique()}
            safe.isetitem(place, column.map(escaped).to_numpy())
    names = [str(escape_formula(name)) for name in frame.columns]
    return safe.to_csv(index=False, header=names if header else False, lineterminator="\n")
