"""Which series a query means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import parse_text
from perfdb.core.names import DEFAULT_DTYPE, SERIES_FIELDS, TIMINGS, is_dtype, match_key
from perfdb.core.op import Op
from perfdb.core.records import Series
from perfdb.core.versions import newness
from perfdb.ops import op_of, ops_filed_as, ops_named
from perfdb.ops.stored import pooling_warnings
from perfdb.service.query import outliers
from perfdb.service.query.outliers import ROWS, Count

ABSENT = "none"  # what a series that lacks an optional label matches


@dataclass(frozen=True, eq=False)
class Choice:
    """The series that remain before the shape is looked at: versions newest first, each with its kernels."""

    borrows: ClassVar[bool] = False  # other devices' series may answer too
    op: Op
    versions: tuple[tuple[Series, ...], ...]
    warnings: tuple[str, ...]
    candidates: tuple[Series, ...] = ()  # all that fit what the query stated
    small: frozenset[int] = frozenset()  # the ids of those chosen that are small beside another candidate
    passed_over: tuple[tuple[Series, str], ...] = ()  # what the defaults would have picked, and why not

    def passed_over_for(self, series: Series) -> list[str]:
        """The warnings of the series that were passed over, for an answer from this one."""
        return [outliers.passed_over_warning(other, series, cause) for other, cause in self.passed_over]


def series_of_op(
    everything: Sequence[Series], op_name: str, given: Mapping[str, Any] | None = None
) -> list[Series]:
    """Rows of another op may carry this op_name, as an engine's own all-reduce does.

    They are meant if there are no others, or if only they have the kernel and labels `given`.
    """
    names = {op.name for op in ops_named(op_name)} or {op_name.strip().casefold()}
    named = [series for series in everything if series.key.op_name in names]
    sharing = {op.name for op in ops_filed_as(op_name)}
    filed = [series for series in everything if series.key.op_name in sharing]
    if not (named and filed and given):
        return named or filed
    own_labels = {label for series in named for label, _ in series.key.labels}
    if any(label in given and label not in own_labels for series in filed for label, _ in series.key.labels):
        return filed
    is_row = "kernel_source" in given
    return filed if is_row and _any_fits(filed, given) and not _any_fits(named, given) else named


def _any_fits(candidates: Sequence[Series], given: Mapping[str, Any]) -> bool:
    for field in given.keys() - {"op_name"}:
        candidates = matching(candidates, field, given[field]) or with_size(candidates, field)
    return bool(candidates)


def with_size(candidates: Sequence[Series], name: str) -> list[Series]:
    """One name may be a label in some series and a size in others."""
    return [series for series in candidates if any(size.name == name for size in op_of(series).query_sizes)]


def matching(candidates: Sequence[Series], field: str, value: Any) -> list[Series]:
    wanted = match_key(field, parse_text(field, value))
    spelt_alike = [series for series in candidates if series.key.match_keys.get(field, ABSENT) == wanted]
    return spelt_alike or [series for series in candidates if _has_number(series, field, wanted)]


def _has_number(series: Series, label: str, text: str) -> bool:
    """A user's op may have numbers for labels, which rows hold as Python prints them: 1e-5 as 1e-05."""
    if not series.declarations:
        return False
    try:
        number = float(text)
    except ValueError:
        return False
    return dict(series.key.labels).get(label) in (repr(number), repr(number).removesuffix(".0"))


def values_of(candidates: Sequence[Series], field: str) -> list[str]:
    """The distinct values, each in one spelling."""
    return list({s.key.match_keys.get(field): s.key.fields.get(field, ABSENT) for s in candidates}.values())


def choose(candidates: Sequence[Series], given: Mapping[str, Any], count: Count | None = ROWS) -> Choice:
    """Narrow an op's series by the fields given, and then by the defaults for those omitted.

    No default picks an outlier by `count`, unless perfdb collected it: its user wants those very shapes.
    """
    fitting = narrow(candidates, given)
    _require_one(fitting, ["device"])  # no default may pick the hardware
    chosen, warnings = with_defaults(fitting)
    unfit = [s for s in fitting if count and not s.is_collected and outliers.is_outlier(s, fitting, count)]
    passed_over = tuple((s, outliers.few_rows(count(s))) for s in unfit if count and s in chosen)
    if passed_over:
        chosen, warnings = with_defaults([series for series in fitting if series not in unfit])
    versions = by_version(chosen)
    if any(series.declarations for series in versions[0]):  # a user's older code never answers for the newer
        versions, chosen, fitting = versions[:1], versions[0], versions[0]
        warnings += tuple(warning for series in chosen for warning in pooling_warnings(series))
    sizes = tuple(dict.fromkeys(name for series in chosen for name in series.size_names))
    small = frozenset(series.id for series in chosen if outliers.is_small(series, fitting))
    op = op_of(replace(chosen[0], size_names=sizes))
    return Choice(op, versions, warnings, tuple(fitting), small, passed_over)


def with_defaults(candidates: Sequence[Series]) -> tuple[Sequence[Series], tuple[str, ...]]:
    """Those of one op, framework, set of labels and timing; and what to say of that choice."""
    frameworks = values_of(candidates, "framework")
    labels = list(dict.fromkeys(name for series in candidates for name, _ in series.key.labels))
    for name in filter(is_dtype, labels):
        candidates = matching(candidates, name, DEFAULT_DTYPE) or candidates
    candidates = matching(candidates, "timing", min(values_of(candidates, "timing"), key=TIMINGS.index))
    _require_one(candidates, ["op_name", "framework", *labels])
    warnings = []
    if len(frameworks) > 1:
        chosen = candidates[0].key.framework
        warnings.append(
            f"framework was omitted and {chosen} answers; there are rows of {listing(frameworks)}"
        )
    return candidates, tuple(warnings)


def by_version(candidates: Sequence[Series]) -> tuple[tuple[Series, ...], ...]:
    """As a `Choice` holds them."""
    return tuple(map(tuple, newest_first(candidates)))


def newest_first(candidates: Sequence[Series]) -> list[list[Series]]:
    """The series of each version."""
    versions = [matching(candidates, "version", version) for version in values_of(candidates, "version")]
    return sorted(versions, key=newness, reverse=True)


def ambiguous(candidates: Sequence[Series], fields: Sequence[str]) -> PerfDBError:
    choices = (", ".join(f"{f}={s.key.fields.get(f, ABSENT)}" for f in fields) for s in candidates)
    message = f"several series fit; choose by {listing(fields)}: {listing(choices, 20, '; ')}"
    return PerfDBError(message, "ambiguous")


def narrow(candidates: Sequence[Series], given: Mapping[str, Any]) -> Sequence[Series]:
    applied = [candidates[0].key.op_name]
    broad_first = ["device", "framework", *(f for f in given if f not in SERIES_FIELDS), *SERIES_FIELDS]
    for field in dict.fromkeys(f for f in broad_first if f in given and f != "op_name"):
        found = matching(candidates, field, given[field])
        if not found and (sized := with_size(candidates, field)):
            candidates = sized
            continue
        if not found:
            raise PerfDBError(
                f"no rows of {', '.join(applied)} have {field} {shown(given[field])}; "
                f"those that exist have {listing(values_of(candidates, field), 20)}",
                "not_found",
            )
        candidates = found
        applied.append(f"{field} {values_of(found, field)[0]}")
    return candidates


def _require_one(candidates: Sequence[Series], fields: Sequence[str]) -> None:
    if open_fields := [field for field in fields if len(values_of(candidates, field)) > 1]:
        raise ambiguous(candidates, open_fields)
