"""Checking a column's cells, whether they arrive as text or typed, with errors that name the line."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
from numpy.typing import NDArray

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import Size, parse_text
from perfdb.formats.delimited import unescape_formula
from perfdb.formats.sections import column_name

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "<na>")
_FLOAT = r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)"


@dataclass(frozen=True)
class Source:
    """Where a frame came from. Its index counts in `unit`s."""

    name: str
    unit: str = "line"
    kind: str = ""  # of table, where the file's name tells

    def error(self, place: object, message: object) -> PerfDBError:
        return PerfDBError(f"{self.name}, {self.unit} {place}: {message}")


def is_blank(value: Any) -> bool:
    if isinstance(value, list):  # which pandas would test item by item
        return False
    return not value.strip() if isinstance(value, str) else pd.isna(value) is True


def is_filled(column: pd.Series) -> NDArray[np.bool_]:
    """R, spreadsheets and databases save a blank as a word, such as NA or NULL."""
    filled = column.notna().to_numpy(bool)
    if column.dtype.kind not in "OU":
        return filled
    return filled & ~column.astype(str).str.strip().str.lower().isin(_MISSING).to_numpy(bool)


def joined(value: Any) -> Any:
    """A cell that holds a list, as a CSV would hold it. Any other cell stays as it is."""
    is_list = isinstance(value, list | tuple | range | np.ndarray | pd.Series)
    return ",".join(map(str, value)) if is_list else value


def with_plain_header(frame: pd.DataFrame, source: Source) -> pd.DataFrame:
    """Lower-case names, without the nameless column that a saved index or a stray delimiter leaves."""
    names = pd.Index([column_name(name) for name in frame.columns])
    named = (names != "") & ~names.str.startswith("unnamed:")
    if repeated := [shown(name) for name in names[named & names.duplicated()]]:
        raise PerfDBError(f"{source.name}: the header names {listing(repeated)} more than once")
    for name in names[named]:
        parse_text(f"{source.name}: a column's name", name)
    return frame.set_axis(names, axis="columns").loc[:, named]


def map_cells(column: pd.Series, parse: Callable[[Any], Any], source: Source, dtype: type) -> NDArray[Any]:
    """Parse each distinct value once. Blank cells arrive as None."""
    try:
        codes, values = pd.factorize(column, use_na_sentinel=False)
    except TypeError:
        raise PerfDBError(f"{source.name}: {column.name} must hold numbers or text") from None
    parsed: NDArray[Any] = np.empty(len(values), dtype=dtype)
    for code, value in enumerate(values.tolist()):
        try:
            parsed[code] = parse(None if is_blank(value) else unescape_formula(value))
        except PerfDBError as error:
            raise source.error(column.index[int(np.argmax(codes == code))], error) from None
    return parsed[codes]


def sizes(column: pd.Series, size: Size, source: Source) -> NDArray[np.int64]:
    def parse(value: object) -> int:
        if value is None and size.default is None:
            raise PerfDBError(f"{size.name} is blank")
        return size.parse(size.default if value is None else value)

    return map_cells(column, parse, source, np.int64)


def texts(column: pd.Series, source: Source, required: bool = True) -> NDArray[np.object_]:
    def parse(value: object) -> str:
        if value is None and required:
            raise PerfDBError(f"{column.name} is blank")
        return "" if value is None else parse_text(str(column.name), value)

    return map_cells(column, parse, source, object)


def floats(column: pd.Series, source: Source) -> NDArray[np.float64]:
    """Numbers with decimal points or decimal commas; NaN where there is none."""
    if pd.api.types.is_float_dtype(column) or pd.api.types.is_integer_dtype(column):
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    with suppress(
        pyarrow.ArrowException, OverflowError
    ):  # plain numbers are many times faster to read at once
        cells = pyarrow.array(column, from_pandas=True)
        if not pyarrow.types.is_boolean(cells.type):
            return np.array(cells.cast(pyarrow.float64()).to_numpy(zero_copy_only=False), np.float64)
    text = column.astype(str).where(column.notna(), "").str.strip().str.lower()
    commas = text.str.contains(",", regex=False)
    grouped = text.str.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}")
    if grouped.any() and (grouped == commas).all():  # no other cell shows what the comma is
        place = grouped.idxmax()
        raise source.error(
            place,
            f"{column.name} is {shown(text[grouped].iloc[0])}, where the comma could mark thousands "
            "or decimals; write it with a decimal point and no grouping",
        )
    text = text.str.replace(",", ".", regex=False).mask(text.isin(_MISSING), "nan")
    readable = text.str.fullmatch(_FLOAT) | (text == "nan")
    if not readable.all():
        place = readable.idxmin()
        raise source.error(
            place, f"{column.name} is {shown(column[~readable].iloc[0])}, which is not a plain number"
        )
    return text.to_numpy(dtype=object).astype(np.float64)


def refuse_first(column: pd.Series, wrong: NDArray[np.bool_], allowed: str, source: Source) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        value = "blank" if is_blank(column.iloc[row]) else shown(column.iloc[row])
        raise source.error(column.index[row], f"{column.name} is {value}; it must be {allowed}")
