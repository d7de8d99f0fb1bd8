"""Logs of millions of lines, which Arrow reads by column.

Each reader returns None for text that is not regular. The readers of any file then take it, line by line.
"""

import csv
from itertools import islice

import pandas as pd
import pyarrow
import pyarrow.csv
import pyarrow.json

from perfdb.core import limits
from perfdb.core.errors import PerfDBError
from perfdb.formats.delimited import BOM, header_and_delimiter, text_lines
from perfdb.formats.dialects import COLUMNS, KNOWN, LENGTHS
from perfdb.formats.sections import HEADER_SEARCH_LINES, column_name
from perfdb.formats.unpacking import count_lines

SAMPLE_BYTES = 2**16  # of JSON lines, which tell the keys and types of the rest

_JSON_IDS = pyarrow.list_(pyarrow.int64())


def read_regular_csv(data: bytes, name: str) -> pd.DataFrame | None:
    """Returns the known columns as text, indexed by line."""
    start = list(islice(text_lines(data, name), HEADER_SEARCH_LINES))
    skipped, delimiter = header_and_delimiter(start, name, COLUMNS)
    cells = next(csv.reader([start[skipped]], delimiter=delimiter, skipinitialspace=True))
    header = {str(place): cell for place, cell in enumerate(cells) if column_name(cell) in KNOWN}
    if len(header) < 2:
        return None
    try:
        table = pyarrow.csv.read_csv(
            pyarrow.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, skip_rows=skipped + 1, column_names=list(map(str, range(len(cells))))
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=b'"' in data, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=list(header),
                column_types=dict.fromkeys(header, pyarrow.large_string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pyarrow.ArrowInvalid as error:
        if len(data) > limits.MAX_FILE_BYTES or count_lines(data) > limits.MAX_FILE_ROWS:
            raise PerfDBError(f"{name} cannot be read: {str(error)[:200]!r}") from None
        return None
    frame: pd.DataFrame = table.to_pandas(use_threads=False).set_axis(list(header.values()), axis="columns")
    frame.index += skipped + 2
    is_header = frame.iloc[:, -1].isin(cells)  # concatenating files repeats it
    if not is_header.any():
        return frame
    repeats = frame[is_header].apply(lambda column: column.str.lstrip(BOM))
    return frame[~is_header] if (repeats.to_numpy(object) == frame.columns.to_numpy()).all() else None


def read_regular_json_lines(data: bytes, first_line: int) -> pd.DataFrame | None:
    """Returns the known keys, indexed by line. Each line must be like the first ones."""
    whole = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    sample = data[: data.find(b"\n", SAMPLE_BYTES) + 1 or None]
    try:
        found = pyarrow.json.read_json(pyarrow.BufferReader(sample), whole).schema
        if "requests" in found.names:
            return None
        schema = pyarrow.schema([field.with_type(_wide_type(field)) for field in found])
        options = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
        table = pyarrow.json.read_json(pyarrow.BufferReader(data), whole, options)
        table = table.select([key for key in table.column_names if column_name(key) in KNOWN])
        table.validate(full=True)
    except (pyarrow.ArrowInvalid, pyarrow.ArrowNotImplementedError, UnicodeDecodeError):
        return None
    if table.num_columns < 2 or table.num_rows != data.rstrip().count(b"\n") + 1:
        return None
    frame: pd.DataFrame = table.to_pandas(
        use_threads=False, integer_object_nulls=True, types_mapper={_JSON_IDS: pd.ArrowDtype(_JSON_IDS)}.get
    )
    frame.index += first_line
    return frame


def _wide_type(field: pyarrow.Field) -> pyarrow.DataType:
    """A later line may have a fraction where the first have whole numbers or whole seconds."""
    name = column_name(field.name)
    if name == "hash_ids" and pyarrow.types.is_list(field.type):
        return _JSON_IDS
    if pyarrow.types.is_integer(field.type) and not (name in LENGTHS or name.endswith("_id")):
        return pyarrow.float64()
    return pyarrow.string() if pyarrow.types.is_timestamp(field.type) else field.type
