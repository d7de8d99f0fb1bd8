"""The times in a request log as seconds. Their unit is known from the log's format, or the log is refused."""

import re
from contextlib import suppress
from typing import NamedTuple
from warnings import catch_warnings

import numpy as np
import pandas as pd
import pyarrow
from numpy.typing import NDArray

from perfdb.core.errors import PerfDBError, shown
from perfdb.formats.cells import Source, floats, refuse_first

UNIX_TIME_S = (1e9, 1e10)  # the years 2001 to 2286; the same date in ms, us or ns falls outside
MAX_ARRIVAL_S = UNIX_TIME_S[1]
SPREADSHEET_DAYS = (36_526, 73_051)  # the years 2000 to 2099
YEAR_S = 365 * 86_400
NAMED_UNITS_S = {"arrival_s": 1, "arrival_ms": 0.001, "arrived_at": 1}
ARRIVAL_NAMES = (*NAMED_UNITS_S, "timestamp", "arrival_time")
ISO_DATE = "a date and time like 2026-01-31 18:15:46.68"
CELL_FORMAT = "yyyy-mm-dd hh:mm:ss.000"

# Logs in seconds borrow Mooncake's names too. Its own times are whole ms, so others must be plainly too far
# apart to be seconds. Whole seconds show as a log that is both too dense and too short to be in ms.
MIN_FRACTIONAL_GAP_MS = 100
MIN_GAP_MS, MIN_DURATION_MS = 5, 100_000  # a day has fewer seconds than that
MIN_MISNAMED_GAP_S = 0.001  # between times that could be dates in another unit than their column's
FEW_REQUESTS = 20  # fewer can share an instant by chance, so their times tell nothing of their clock


class Times(NamedTuple):
    seconds: NDArray[np.float64]
    origin_s: float = 0  # the Unix time from which they count, where the log gave dates or Unix times


def read_arrivals(column: pd.Series, format_unit_s: float | None, is_certain: bool, source: Source) -> Times:
    """Dates and Unix times count from the first request. Other numbers keep their origin.

    `format_unit_s` is the unit that the log's format gives to a column whose name has none. Unless that
    `is_certain`, a log in seconds may only have borrowed the format's names.
    """
    if _holds_dates(column):
        times = _between_dates(column, source)
    elif column.name in NAMED_UNITS_S or _holds_durations(column):
        unit_s = NAMED_UNITS_S.get(str(column.name), 1)
        times = Times(read_durations(column, unit_s, source))
        _refuse_misnamed(column, times.seconds, unit_s, source)
    else:
        times = _in_unit_of_format(column, format_unit_s, is_certain, source)
    _refuse_strays(column, times, source)
    return times


def read_durations(column: pd.Series, unit_s: float, source: Source) -> NDArray[np.float64]:
    if _holds_durations(column):
        column, unit_s = pd.to_timedelta(column).dt.total_seconds(), 1
    seconds = _numbers(column, source) / round(1 / unit_s)
    refuse_first(column, seconds > MAX_ARRIVAL_S, f"a time of at most {MAX_ARRIVAL_S:g} seconds", source)
    return seconds


def _numbers(column: pd.Series, source: Source) -> NDArray[np.float64]:
    numbers = floats(column, source)
    refuse_first(column, ~(np.isfinite(numbers) & (numbers >= 0)), "a time of 0 or more", source)
    return numbers


def _in_unit_of_format(column: pd.Series, unit_s: float | None, is_certain: bool, source: Source) -> Times:
    numbers = _numbers(column, source)
    if not numbers.any():
        return Times(numbers)
    early = np.quantile(numbers[numbers > 0], 0.1, method="higher")  # a stray time does not move this
    for per_second in (1, 1e3, 1e6, 1e9):
        if UNIX_TIME_S[0] <= early / per_second < UNIX_TIME_S[1]:
            return Times((numbers - numbers.min()) / per_second, numbers.min() / per_second)
    if unit_s is None or _are_days(numbers) or (not is_certain and _could_be_seconds(numbers)):
        raise _unknown_unit(column, numbers, unit_s, source)
    return Times(read_durations(pd.Series(numbers, column.index, name=column.name), unit_s, source))


def _are_days(numbers: NDArray[np.float64]) -> bool:
    """A spreadsheet saves a date as its days since 1900, unless the cell has a date's format."""
    first, last = numbers.min(), numbers.max()
    is_dated = SPREADSHEET_DAYS[0] <= first and last < min(first + 365, SPREADSHEET_DAYS[1])
    return bool(is_dated and (numbers % 1).any())


def _could_be_seconds(numbers_ms: NDArray[np.float64]) -> bool:
    duration_ms, gaps = np.ptp(numbers_ms), len(numbers_ms) - 1
    if (abs(numbers_ms - numbers_ms.round()) > 1e-6).any():
        return bool(0 < duration_ms < MIN_FRACTIONAL_GAP_MS * gaps)
    return bool(len(numbers_ms) >= FEW_REQUESTS and 0 < duration_ms < min(MIN_GAP_MS * gaps, MIN_DURATION_MS))


def _unknown_unit(
    column: pd.Series, numbers: NDArray[np.float64], unit_s: float | None, source: Source
) -> PerfDBError:
    cure = "name the column arrival_s if it is in seconds, or arrival_ms if it is in milliseconds"
    if _are_days(numbers):
        cause = "which could be a spreadsheet's days"
        cure = f"save it with the cell format {CELL_FORMAT}, or {cure}"
    elif unit_s:
        cause = f"which for {len(numbers):,} requests looks more like seconds than Mooncake's milliseconds"
    else:
        cause = "and neither its name nor the log's format tells its unit"
    return PerfDBError(
        f"{source.name}: {column.name} runs from {numbers.min():.10g} to {numbers.max():.10g}, "
        f"{cause}; {cure}"
    )


def _refuse_misnamed(column: pd.Series, seconds: NDArray[np.float64], unit_s: float, source: Source) -> None:
    """Renaming a column leaves its dates in a larger unit, so that all the requests seem to come at once."""
    numbers, gaps = seconds / unit_s, len(seconds) - 1
    if len(seconds) < FEW_REQUESTS or not 0 < np.ptp(seconds) < MIN_MISNAMED_GAP_S * gaps:
        return
    if _are_days(numbers) and np.ptp(numbers) < MIN_MISNAMED_GAP_S * gaps:
        cause, cure = "a spreadsheet's days", f"save it with the cell format {CELL_FORMAT}"
    elif unit_s < 1 and UNIX_TIME_S[0] <= numbers.min() < UNIX_TIME_S[1]:
        cause, cure = "Unix times in seconds", "name the column arrival_s"
    else:
        return
    raise PerfDBError(
        f"{source.name}: {column.name} runs from {numbers.min():.12g} to {numbers.max():.12g}, which for "
        f"{len(numbers):,} requests looks like {cause}; {cure}, or else count it from 0"
    )


def _refuse_strays(column: pd.Series, times: Times, source: Source) -> None:
    """A logger writes 0, or 1970, for a time that it lacks."""
    seconds = times.seconds
    if times.origin_s + seconds.max() < UNIX_TIME_S[0] or np.ptp(seconds) < YEAR_S:
        return
    ordered = np.sort(seconds)
    gaps = np.diff(ordered)
    if gaps.max() > YEAR_S:
        is_early = seconds <= ordered[gaps.argmax()]
        row = int((is_early if is_early.mean() <= 0.5 else ~is_early).argmax())
        raise source.error(
            column.index[row],
            f"{column.name} is {shown(column.iloc[row])}, which is {gaps.max() / YEAR_S:.3g} years from the "
            "other requests; correct it, or remove the request",
        )


def _holds_durations(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column) in ("timedelta", "timedelta64")


def _holds_dates(column: pd.Series) -> bool:
    """A time with no date is not one: a spreadsheet shortens 18:15:46.68 to 15:46.7."""
    return re.search(r"\d[-/]\d|\d{4}.*:\d", str(column.iloc[0])) is not None


def _between_dates(column: pd.Series, source: Source) -> Times:
    """Day and month may come in either order, if only one reading is possible or both give the same gaps."""
    readings = _readings_as_dates(column)
    fewest_faults = min(readings, key=lambda dates: dates.isna().sum())
    refuse_first(column, fewest_faults.isna().to_numpy(), ISO_DATE, source)
    times = [
        Times(np.asarray((dates - first) / pd.Timedelta(seconds=1), np.float64), first.timestamp())
        for dates in readings
        if dates.notna().all() and (first := dates.min())
    ]
    differs = times[0].seconds != times[-1].seconds
    refuse_first(column, differs, f"{ISO_DATE}, since its day could be its month", source)
    return times[0]


def _readings_as_dates(column: pd.Series) -> list[pd.Series]:
    if pd.api.types.is_datetime64_any_dtype(column):
        return [column]
    text = column.astype(str)
    for zone in (None, "UTC"):
        with suppress(pyarrow.ArrowException):  # Arrow reads only strict ISO dates, but ten times as fast
            cells, instant = pyarrow.array(text), pyarrow.timestamp("ns", zone)
            cells[:1].cast(instant)  # a cast that fails goes on to the end, slowly
            return [cells.cast(instant).to_pandas()]
    text = text.str.strip().str.replace(r"(:\d\d),", r"\1.", regex=True)
    if pd.notna(pd.to_datetime(text.iloc[0], format="ISO8601", errors="coerce")):
        return [pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")]
    with catch_warnings(action="ignore"):  # pandas warns of the order that it could not use
        return [pd.to_datetime(text, dayfirst=first, utc=True, errors="coerce") for first in (False, True)]
