"""Parquet files, whose few bytes can stand for very many rows."""

from collections.abc import Iterator

import pandas as pd
import pyarrow
import pyarrow.compute
import pyarrow.parquet

from perfdb.core import limits
from perfdb.core.errors import PerfDBError
from perfdb.formats.unpacking import check_bytes, check_table

ROWS_A_BATCH = 65_536


def read_parquet(data: bytes, name: str, first_rows: int | None = None, scale: int = 1) -> pd.DataFrame:
    """`scale` multiplies the limits of a file. Long ids beside blanks would lose digits as floats."""
    try:
        table = _read_table(pyarrow.BufferReader(data), name, first_rows, scale)
        frame: pd.DataFrame = table.to_pandas(use_threads=False, integer_object_nulls=True)
    except MemoryError:  # Arrow's is an ArrowException too
        raise
    except (pyarrow.ArrowException, OSError) as error:
        raise PerfDBError(f"{name} is not a readable Parquet file: {error}") from None
    return frame


def _read_table(file: pyarrow.NativeFile, name: str, first_rows: int | None, scale: int) -> pyarrow.Table:
    """A text that is stored once may stand in every row, so texts are measured before they are expanded."""
    metadata = pyarrow.parquet.read_metadata(file)
    rows = min(metadata.num_rows, first_rows or metadata.num_rows)
    _check_metadata(metadata, rows, name, scale)
    texts = [column.path for column in metadata.schema if column.physical_type == "BYTE_ARRAY"]
    reader = pyarrow.parquet.ParquetFile(file, metadata=metadata, read_dictionary=texts)
    schema = pyarrow.parquet.read_schema(file)
    tables, text_bytes, rows_read = [schema.empty_table()], 0, 0
    for batch in _batches(reader):
        text_bytes += sum(map(_text_bytes, batch.columns))
        check_bytes(text_bytes, name, scale * limits.MAX_FILE_BYTES)
        tables.append(pyarrow.Table.from_batches([batch]).cast(schema))
        rows_read += len(batch)
        if rows_read >= rows:
            break
    return pyarrow.concat_tables(tables).slice(0, rows)


def _batches(reader: pyarrow.parquet.ParquetFile) -> Iterator[pyarrow.RecordBatch]:
    for group in range(reader.num_row_groups):  # each has its own dictionaries
        yield from reader.iter_batches(ROWS_A_BATCH, row_groups=[group], use_threads=False)


def _check_metadata(metadata: pyarrow.parquet.FileMetaData, rows: int, name: str, scale: int) -> None:
    """The items of a cell that holds a list count as cells."""
    check_table(name, rows=rows, columns=metadata.num_columns, scale=scale)
    groups = [metadata.row_group(place) for place in range(metadata.num_row_groups)]
    cells = sum(group.column(place).num_values for group in groups for place in range(group.num_columns))
    share = rows / max(metadata.num_rows, 1)
    check_table(name, cells=round(share * cells), scale=scale)
    check_bytes(
        round(share * sum(group.total_byte_size for group in groups)), name, scale * limits.MAX_FILE_BYTES
    )


def _text_bytes(cells: pyarrow.Array) -> int:
    if isinstance(cells, pyarrow.StructArray):
        return sum(map(_text_bytes, cells.flatten()))
    if pyarrow.types.is_nested(cells.type):
        return _text_bytes(cells.values)
    if not isinstance(cells, pyarrow.DictionaryArray):
        return 0
    return int(pyarrow.compute.binary_length(cells.dictionary).take(cells.indices).sum().as_py() or 0)
