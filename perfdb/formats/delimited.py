"""CSV as people save it, and as spreadsheets can safely open it."""

import csv
import io
import re
from collections.abc import Collection, Iterator

import pandas as pd

from perfdb.core.errors import PerfDBError, listing, shown

DELIMITERS = ",;\t|"
HEADER_SEARCH_LINES = 100
BOM = "\ufeff"  # concatenating files leaves these at the start of later lines

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def decode(data: bytes, name: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise PerfDBError(f"{name}, line {line}: the text is not UTF-8; save the file as UTF-8") from None


def column_name(cell: object) -> str:
    return re.sub(r"[\s\-]+", "_", str(cell).strip().casefold())


def read_sections(data: bytes, name: str, known: Collection[str]) -> list[pd.DataFrame]:
    """The file's tables as text, indexed by line. A header that differs from the last starts another.

    A header is a line with two or more `known` column names. Lines above the first are a title.
    """
    lines = [line.lstrip(BOM) for line in io.StringIO(decode(data, name), newline="")]
    skipped, delimiter = _find_header(lines, name, known)
    sections: list[tuple[list[str], dict[int, list[str]]]] = []
    for line, cells in _records(lines, skipped, delimiter, name):
        if _names_in(cells, known) >= 2:
            header = [cell.strip() for cell in cells]
            while not header[-1]:
                header.pop()
            if not sections or header != sections[-1][0]:
                sections.append((header, {}))
            continue
        if not sections:
            raise PerfDBError(f"{name}, line {line}: the header's quotes are not balanced")
        header, rows = sections[-1]
        if len(cells) < len(header) or "".join(cells[len(header) :]).strip():
            hint = "; a decimal comma needs quotes, or semicolons between cells" * (len(cells) > len(header))
            raise PerfDBError(f"{name}, line {line}: {len(cells)} cells under {len(header)} columns{hint}")
        rows[line] = cells[: len(header)]
    return [pd.DataFrame(list(r.values()), index=list(r), columns=h, dtype=object) for h, r in sections]


def _names_in(cells: list[str], known: Collection[str]) -> int:
    if any(cell.strip().isdigit() for cell in cells):  # settles nearly every row at once
        return 0
    return sum(column_name(cell) in known for cell in cells)


def _find_header(lines: list[str], name: str, known: Collection[str]) -> tuple[int, str]:
    """The first line with the most column names: a title may mention some."""
    best, place = 1, None
    for number, line in enumerate(lines[:HEADER_SEARCH_LINES]):
        for delimiter in DELIMITERS:
            names = _names_in([cell.strip().strip('"') for cell in line.split(delimiter)], known)
            if names > best:
                best, place = names, (number, delimiter)
        if place and any(cell.strip(' "\r\n').isdigit() for cell in line.split(place[1])):
            break  # rows have begun
    if place:
        return place
    if not any(line.strip() for line in lines):
        raise PerfDBError(f"{name} is empty")
    first = next(line.strip() for line in lines if line.strip())
    raise PerfDBError(
        f"{name}, line 1: no header found (the file starts {shown(first)}); "
        f"it needs a line of column names, such as {listing(list(known)[:5])}"
    )


def _records(lines: list[str], skipped: int, delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True)
    line = skipped + 1
    try:
        for cells in reader:
            if "".join(cells).strip():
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
