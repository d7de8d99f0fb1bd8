"""The sound series that answer in place of a small or contradicted one, where a query leaves that open."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from perfdb.core.errors import PerfDBError
from perfdb.core.records import Series
from perfdb.model.arrays import Mask, Rows
from perfdb.model.latency.model import EXTRAPOLATED
from perfdb.service.prediction.warnings import ratios_to_siblings
from perfdb.service.query import outliers
from perfdb.service.query.answers import Answers, Borrowed, Refused, Shapes
from perfdb.service.query.caching import cached_with_owner
from perfdb.service.query.catalog import CACHED_CHOICES, Snapshot
from perfdb.service.query.models import Models
from perfdb.service.query.resolve import Choice, choose, matching

Parts = Iterator[Answers | Borrowed | Refused]  # of the answer to many shapes
Answer = Callable[[Choice, Shapes, int], Parts]


def sound_answers(
    snapshot: Snapshot, models: Models, answer: Answer, choice: Choice, shapes: Shapes, count: int
) -> Parts:
    """A doubtful series keeps a shape only if it is sound there, and the fallback would extrapolate."""

    def asked_of(asked: Choice, rows: Rows) -> Parts:
        if len(rows):
            for part in answer(asked, {name: sizes[rows] for name, sizes in shapes.items()}, len(rows)):
                yield part._replace(rows=rows[part.rows])

    for found in answer(choice, shapes, count):
        own = found.own if isinstance(found, Borrowed) else found
        if isinstance(found, Refused) or not isinstance(own, Answers) or len(choice.candidates) < 2:
            yield found
            continue
        doubts = _doubts(snapshot, models, own, found.estimates.source)
        if doubts is None or (other := _fallback(snapshot, models, choice, own.series)) is None:
            yield found
            continue
        may_go, must_go = np.zeros((2, count), bool)
        may_go[own.rows], must_go[own.rows] = doubts
        if isinstance(other, PerfDBError):
            goes = must_go
            yield from [Refused(np.flatnonzero(goes), other)] if goes.any() else ()
        else:
            goes = must_go.copy()
            for part in asked_of(other, np.flatnonzero(may_go & ~must_go)):
                if not isinstance(part, Refused):
                    goes[part.rows[part.estimates.source != EXTRAPOLATED]] = True
            yield from asked_of(other, np.flatnonzero(goes))
        yield from asked_of(choice, own.rows[~goes[own.rows]]) if goes.any() else [found]


def sound_choice(snapshot: Snapshot, models: Models, choice: Choice) -> Choice:
    """The choice for an answer that takes one whole series, whatever the shape."""
    [series, *other_kernels] = choice.versions[0]
    if other_kernels or len(choice.candidates) < 2 or not models.contradictions.of(snapshot, series):
        return choice
    other = _fallback(snapshot, models, choice, series)
    if isinstance(other, PerfDBError):
        raise other.with_traceback(None)
    return other or choice


def _doubts(snapshot: Snapshot, models: Models, own: Answers, sources: Rows) -> tuple[Mask, Mask] | None:
    """The shapes that may go to a fallback, and those that must. None if no shape is in doubt."""
    is_beyond = sources == EXTRAPOLATED
    if contradiction := models.contradictions.of(snapshot, own.series):
        return np.ones(len(own.rows), bool), is_beyond | (ratios_to_siblings(own, contradiction) != 1)
    if own.series.id in own.choice.small and is_beyond.any():
        return is_beyond, is_beyond & outliers.is_outlier(own.series, own.choice.candidates)
    return None


@cached_with_owner(CACHED_CHOICES)
def _fallback(
    snapshot: Snapshot, models: Models, choice: Choice, series: Series
) -> Choice | PerfDBError | None:
    """The choice among sounder series: None if there are none, and an error if no default picks one.

    Another dtype asks another question, and an engine picks its kernel by the shape, so only an outlier gives
    way to those. A series that is merely small keeps its framework too.
    """
    candidates, contradiction = choice.candidates, models.contradictions.of(snapshot, series)
    is_outlier = outliers.is_outlier(series, candidates)
    others = [other for other in outliers.without_outliers(candidates) if other != series]
    if not is_outlier:
        allowed = {"version", "timing", "kernel_source", *(["framework"] if contradiction else [])}
        differing = ((other, set(outliers.differing_fields(series, other))) for other in others)
        others = [other for other, fields in differing if fields <= allowed and fields != {"kernel_source"}]
    if not contradiction:
        others = [other for other in others if not outliers.is_small(other, candidates)]
    if not (sound := [other for other in others if not models.contradictions.of(snapshot, other)]):
        return None
    try:
        other = choose(matching(sound, "framework", series.key.framework) or sound, {})
    except PerfDBError as error:
        return error.with_traceback(None)
    cause = (
        f"other tables disagree with it ({contradiction.witnesses})"
        if contradiction
        else outliers.few_rows(series.rows)
    )
    return replace(other, passed_over=((series, cause),))
