"""A table's columns give its latency, in whichever unit, and an undeclared op's sizes, labels and results."""

import difflib
import re
from collections.abc import Iterator
from decimal import Decimal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import Size
from perfdb.core.names import SERIES_FIELDS, is_dtype
from perfdb.core.op import Op, undeclared_op
from perfdb.formats import cells
from perfdb.formats.cells import Source
from perfdb.ops import declared_ops

# The results in AIConfigurator's tables: those of these names, and those that end so.
RESULT_COLUMNS = ("power", "power_limit", "dispatch_bandwidth_gbps", "combine_bandwidth_gbps")
RESULT_UNITS = "_us"
TYPO_LIKENESS = 0.9  # by difflib's measure: one wrong letter in ten
FEWEST_ROWS_TO_JUDGE = 4  # in a shorter table, any column may differ in every row

_WHEN = re.compile(r"(.*_)?(time_?stamp|date_?time|date)(_.*)?|.*_at|time|ts")
_STATISTIC = re.compile(
    r"latency[_(\[].*|.*_(latency|time|ms|ns|tflops|gflops|gbps)|tflops|gflops|gbps|throughput"
    r"|std|std_?dev|stdev|variance|cv|mean|median|min|max|p\d\d"
)
_NOTE = re.compile(r"(note|comment|remark)s?")
_SETTING_TOO = re.compile(r"time|ts|min|max|.*_(time|ms|ns)")  # of those, names that an op may give a size
_SMALL_WHOLE_NUMBER = re.compile(r"\d{1,6}(\.0*)?")  # so no date, and no count of seconds since 1970
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*(e[+-]?\d+)?|nan", re.IGNORECASE)
_DATE_AND_TIME = re.compile(r"\d+[-/.]\d+[-/.]\d+[T ]+\d+:\d\d.*")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,_'\N{RIGHT SINGLE QUOTATION MARK}\s]\d{3})+")
_ANY_SIZE = Size("", default=0, minimum=0)
# A unit's power of ten, in milliseconds. Case folding turns the micro sign into the Greek letter.
_EXPONENTS = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 3),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 0),
    **dict.fromkeys(("us", "\N{GREEK SMALL LETTER MU}s", "usec", "micros", "microseconds"), -3),
    **dict.fromkeys(("ns", "nsec", "nanos", "nanoseconds"), -6),
}
_WITH_UNIT = re.compile(rf"latency[\W_]*(?:in_)?({'|'.join(_EXPONENTS)})[\W_]*")
UNIT_AGREEMENT = 0.01  # between columns that give one latency in two units, each rounded


def is_result(column: str) -> bool:
    return column in RESULT_COLUMNS or column.endswith(RESULT_UNITS)


def own_columns(rows: pd.DataFrame) -> list[str]:
    """Those that may describe a call: not a note, when it was timed, or how the timing came out."""
    others = [
        name for name in rows.columns if name not in (*SERIES_FIELDS, "latency") and not is_result(name)
    ]
    declared = _declared_fields()
    own = [name for name in others if name in declared or not _is_record_of_timing(rows[name])]
    settings = [name for name in others if name not in own and _may_be_setting(rows[name])]
    return [name for name in others if name in own or (name in settings and _tells_apart(rows, name, own))]


def op_from_columns(name: str, rows: pd.DataFrame, source: Source, warnings: list[str]) -> Op:
    """Whole numbers are sizes. The rest are labels, but for numbers that vary as only a result does."""
    for meant in difflib.get_close_matches(name.casefold(), declared_ops().keys() - {name}, 1, TYPO_LIKENESS):
        warnings.append(f"{source.name}: {shown(name)} is stored as an op of its own; did you mean {meant}?")
    own = own_columns(rows)
    sizes = [column for column in own if _holds_sizes(rows[column])]
    others = [column for column in own if column not in sizes]
    for column in others:
        _refuse_grouped_digits(rows[column], source)
    varying = [column for column in others if _varies_by_row(rows[column]) and _all(_NUMBER, rows[column])]
    describing = [column for column in own if column not in varying]
    # Two rows that differ in nothing else may be unlike calls, which must never be pooled.
    is_needed = bool(varying) and _repeats(rows, describing) > 0
    labels = [column for column in others if is_needed or column not in varying]
    warnings.extend(
        list(_split_warnings(name, rows[labels], source))
        or _needless_warnings(name, rows, sizes, labels, source)
    )
    return undeclared_op(name.casefold(), labels, sizes)


def _declared_fields() -> set[str]:
    return {name for op in declared_ops().values() for name in op.field_names}


def _repeats(rows: pd.DataFrame, names: list[str]) -> int:
    """The rows that agree with an earlier one in these columns and in the series fields."""
    return int(
        rows[[name for name in rows if name in (*SERIES_FIELDS, *names)]].astype(str).duplicated().sum()
    )


def _tells_apart(rows: pd.DataFrame, name: str, others: list[str]) -> bool:
    return _repeats(rows, [*others, name]) < _repeats(rows, others)


def _may_be_setting(column: pd.Series) -> bool:
    is_named_so = _SETTING_TOO.fullmatch(str(column.name)) is not None
    return is_named_so and _all(_SMALL_WHOLE_NUMBER, column) and not _varies_by_row(column)


def _is_record_of_timing(column: pd.Series) -> bool:
    name = str(column.name)
    if _NOTE.fullmatch(name) or _WHEN.fullmatch(name) or _all(_DATE_AND_TIME, column):
        return True
    return _STATISTIC.fullmatch(name) is not None and _all(_NUMBER, column)


def _texts(column: pd.Series) -> Iterator[str]:
    """Its distinct cells, without the blank ones."""
    return filter(None, (str(cell).strip() for cell in column.dropna().astype(str).unique()))


def _all(pattern: re.Pattern[str], column: pd.Series) -> bool:
    return all(map(pattern.fullmatch, _texts(column)))


def _varies_by_row(column: pd.Series) -> bool:
    return len(column) >= FEWEST_ROWS_TO_JUDGE and 2 * column.astype(str).nunique() > len(column)


def _holds_sizes(column: pd.Series) -> bool:
    try:
        cells.sizes(column, _ANY_SIZE, Source(""))
    except PerfDBError:
        return False
    return True


def _refuse_grouped_digits(column: pd.Series, source: Source) -> None:
    """Whole numbers but for their separators. A lone 1.250 is more likely a setting than a size."""
    if pd.api.types.is_numeric_dtype(column):
        return
    unread = [text for text in _texts(column) if not text.isdecimal()]
    if all(map(_GROUPED.fullmatch, unread)) and (column.nunique() > 1 or "." not in "".join(unread)):
        cells.refuse_first(
            column,
            column.astype(str).str.strip().isin(unread).to_numpy(),
            "written with digits alone if it is a size: the separator could mark thousands or decimals",
            source,
        )


def _split_warnings(op_name: str, labels: pd.DataFrame, source: Source) -> Iterator[str]:
    for name, column in labels.items():
        is_whole = column.astype(str).str.fullmatch(r"\s*\d{1,9}(\.0*)?\s*").fillna(False).astype(bool)
        if 2 * is_whole.sum() > len(column) and not is_whole.all():
            place = is_whole.idxmin()
            yield (
                f"{source.name}, {source.unit} {place}: {name} is {shown(column[~is_whole].iloc[0])}, "
                f"not a whole number, so {name} is no size of {op_name}, and each of its values is a series"
            )
    series = len(labels.astype(str).drop_duplicates()) if len(labels.columns) else 1
    if len(labels) >= FEWEST_ROWS_TO_JUDGE and 2 * series > len(labels):
        counts = labels.astype(str).nunique().sort_values(ascending=False)
        yield (
            f"{source.name}: {listing(counts.index[counts > 1])} divides {len(labels)} rows of {op_name} "
            f"into {series} series; remove a column that does not describe the call"
        )


def _needless_warnings(
    op_name: str, rows: pd.DataFrame, sizes: list[str], labels: list[str], source: Source
) -> Iterator[str]:
    """Of a host's name or a count of iterations, say, without which every row is still a call of its own."""
    declared = _declared_fields()
    unknown = [name for name in (*sizes, *labels) if name not in declared and not is_dtype(name)]
    counters = [name for name in unknown if name in sizes and _varies_by_row(rows[name])]
    words = [name for name in unknown if name in labels and not _all(_NUMBER, rows[name])]
    words = [name for name in words if rows[name].astype(str).nunique(dropna=False) > 1]
    if not (counters or words) or _repeats(rows, [n for n in (*sizes, *labels) if n not in counters + words]):
        return
    for names, effect in (
        (counters, "a size, which queries must give"),
        (words, "a label, which divides series"),
    ):
        for name in names:
            yield (
                f"{source.name}: {name} is taken as {effect}, though the other columns tell every row of "
                f"{op_name} apart; remove it if it does not describe the call"
            )


def states_latency(column: str) -> bool:
    return column == "latency" or _WITH_UNIT.fullmatch(column) is not None


def with_latency(frame: pd.DataFrame, source: Source) -> pd.DataFrame:
    """The frame, which has a plain header, with a column `latency` if any of its columns gives one."""
    if "latency" in frame:
        return frame
    for op in declared_ops().values():  # some source tables give only the parts of a call
        if op.latency_columns_us and set(op.latency_columns_us) <= set(frame.columns):
            total_us = sum(cells.floats(frame[name], source) for name in op.latency_columns_us)
            return frame.assign(latency=total_us / 1000)
    names = list(filter(states_latency, frame.columns))
    if not names:
        return frame
    latency_ms = _milliseconds(frame[names[0]], source)
    for other in names[1:]:
        agree = np.isclose(latency_ms, _milliseconds(frame[other], source), UNIT_AGREEMENT, 0, equal_nan=True)
        cells.refuse_first(frame[other], ~agree, f"the same time as {names[0]}; keep one of the two", source)
    return frame.drop(columns=names[1:]).rename(columns={names[0]: "latency"}).assign(latency=latency_ms)


def _milliseconds(column: pd.Series, source: Source) -> NDArray[np.float64]:
    """The decimal point is moved, so that 280.3 us is the very number that 0.2803 ms is. Division is not."""
    values, with_unit = cells.floats(column, source), _WITH_UNIT.fullmatch(str(column.name))
    if not (with_unit and (exponent := _EXPONENTS[with_unit[1]])):
        return values
    return np.fromiter((Decimal(str(value)).scaleb(exponent) for value in values), np.float64, len(values))
