"""Which series a query means."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import parse_text
from perfdb.core.names import DEFAULT_DTYPE, SERIES_FIELDS, TIMINGS, is_dtype, match_key
from perfdb.core.op import Op
from perfdb.core.records import Series
from perfdb.core.versions import newness
from perfdb.ops import op_of, ops_filed_as, ops_named
from perfdb.ops.stored import pooling_warnings

TINY_ROWS, MUCH_LARGER = 200, 10
ABSENT = "none"  # what a series that lacks an optional label matches


class PassedOver(NamedTuple):
    warning: str
    is_other_kernel: bool  # and no more; an engine may well run a kernel at only a few shapes


def passed_over(series: Series, candidates: Sequence[Series]) -> PassedOver | None:
    """Warn if a default picked a tiny series over a much larger one, as one mislabelled row can make it do.

    `candidates` are all that fit what the query stated. The most alike of the larger ones is named.
    """
    larger = [other for other in candidates if other.rows >= MUCH_LARGER * series.rows]
    if not (0 < series.rows < TINY_ROWS and larger):
        return None
    other = min(larger, key=lambda other: (len(_differing(series, other)), -other.rows))
    fields = _differing(series, other)
    ours, theirs = (", ".join(f"{f}={s.key.fields.get(f, 'none')}" for f in fields) for s in (series, other))
    rows = f"{series.rows} row{'s' * (series.rows > 1)}"
    return PassedOver(
        f"by default a {series.key.op_name} series of only {rows} answers ({ours}); "
        f"one with {theirs} has {other.rows} rows",
        fields == ["kernel_source"],
    )


def _differing(a: Series, b: Series) -> list[str]:
    ours, theirs = a.key.match_keys, b.key.match_keys
    return [field for field in ours | theirs if ours.get(field) != theirs.get(field)]


@dataclass(frozen=True, eq=False)
class Choice:
    """The series that remain before the shape is looked at: versions newest first, each with its kernels."""

    borrows: ClassVar[bool] = False  # other devices' series may answer too
    op: Op
    versions: tuple[tuple[Series, ...], ...]
    warnings: tuple[str, ...]
    passed_over: Mapping[int, PassedOver] = dataclasses.field(default_factory=dict)  # by a tiny series' id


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


def choose(candidates: Sequence[Series], given: Mapping[str, Any]) -> Choice:
    """Narrow an op's series by the fields given, and then by the defaults for those omitted."""
    fitting = narrow(candidates, given)
    _require_one(fitting, ["device"])  # no default may pick the hardware
    chosen, warnings = with_defaults(fitting)
    versions = by_version(chosen)
    if any(series.declarations for series in versions[0]):  # a user's older code never answers for the newer
        versions, chosen = versions[:1], versions[0]
        warnings += tuple(warning for series in chosen for warning in pooling_warnings(series))
    sizes = tuple(dict.fromkeys(name for series in chosen for name in series.size_names))
    tiny = {series.id: found for series in chosen if (found := passed_over(series, fitting))}
    return Choice(op_of(replace(chosen[0], size_names=sizes)), versions, warnings, tiny)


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
