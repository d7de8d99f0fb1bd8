"""Series that are tiny beside another that fits the same query, as one mislabelled row's series is."""

from collections.abc import Callable, Sequence
from operator import attrgetter

from perfdb.core.errors import counted
from perfdb.core.records import Series

MUCH_LARGER = 10
OUTLIER_ROWS = 8  # fewer are too few to model from, or to check against other tables
SMALL_ROWS = 200  # fewer seldom span the shapes that a whole sweep does

Count = Callable[[Series], int]
ROWS: Count = attrgetter("rows")
TRIALS: Count = attrgetter("trials")


def is_small(series: Series, candidates: Sequence[Series], count: Count = ROWS) -> bool:
    """A user's own code never is, since an older version of it must not answer for the newer."""
    own = count(series)
    return (
        0 < own < SMALL_ROWS
        and not series.declarations
        and MUCH_LARGER * own <= max(map(count, candidates), default=0)
    )


def is_outlier(series: Series, candidates: Sequence[Series], count: Count = ROWS) -> bool:
    return count(series) < OUTLIER_ROWS and is_small(series, candidates, count)


def without_outliers(candidates: Sequence[Series]) -> list[Series]:
    return [series for series in candidates if not is_outlier(series, candidates)]


def differing_fields(a: Series, b: Series) -> list[str]:
    ours, theirs = a.key.match_keys, b.key.match_keys
    return [field for field in ours | theirs if ours.get(field) != theirs.get(field)]


def told_apart(series: Series, other: Series) -> str:
    """The fields of a series in which the other differs, as a query would state them."""
    return ", ".join(f"{f}={series.key.fields.get(f, 'none')}" for f in differing_fields(series, other))


def passed_over_warning(series: Series, chosen: Series, cause: str) -> str:
    passed, answering = told_apart(series, chosen), told_apart(chosen, series)
    return f"the series with {passed} is passed over, as {cause}; that with {answering} answers"


def few_rows(count: int) -> str:
    return f"it has only {counted(count, 'row')}"


def larger_series(series: Series, candidates: Sequence[Series]) -> Series:
    """Of the candidates that make a series small, the most alike."""
    larger = (other for other in candidates if other.rows >= MUCH_LARGER * series.rows)
    return min(larger, key=lambda other: (len(differing_fields(series, other)), -other.rows))


def small_series_warning(series: Series, candidates: Sequence[Series]) -> str | None:
    """What to say if a small series answers by default."""
    if not is_small(series, candidates):
        return None
    other, rows = larger_series(series, candidates), counted(series.rows, "row")
    return (
        f"by default a {series.key.op_name} series of only {rows} answers ({told_apart(series, other)}); "
        f"one with {told_apart(other, series)} has {other.rows} rows"
    )
