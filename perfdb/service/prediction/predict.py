"""Predictions for one query, a list of them, or a frame."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from perfdb.core.errors import PerfDBError
from perfdb.core.names import BORROW
from perfdb.core.results import PREDICTION_SOURCES, Prediction
from perfdb.model.arrays import Rows
from perfdb.service.prediction.batches import Batch
from perfdb.service.prediction.fallbacks import Parts, sound_answers
from perfdb.service.prediction.warnings import borrowed_warnings, doubted_rows, warnings_of
from perfdb.service.query.answers import Answers, Borrowed, Refused, Shapes, answer
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.frames import GRAVEST, NUMBER_COLUMNS, plain_queries, stated, with_columns
from perfdb.service.query.models import Models
from perfdb.service.query.resolve import Choice

if TYPE_CHECKING:
    from perfdb.service.borrowing.lenders import Transfer

Query = Mapping[str, Any]
Result = Prediction | PerfDBError


def predict(snapshot: Snapshot, models: Models, query: Query, ignore_unknown: bool = False) -> Prediction:
    choice, shape = read_query(snapshot, query, ignore_unknown)
    [result] = predict_shapes(snapshot, models, choice, [shape])
    if isinstance(result, PerfDBError):
        raise result
    return result


def read_query(
    snapshot: Snapshot, query: Query, ignore_unknown: bool = False
) -> tuple[Choice, dict[str, int]]:
    given = stated(query)
    choice = _choice(snapshot, given)
    return choice, _shape(choice, given, ignore_unknown)


def predict_shapes(
    snapshot: Snapshot, models: Models, choice: Choice, shapes: Sequence[Mapping[str, int]]
) -> list[Result]:
    return _in_order(snapshot, models, _answer_shapes(snapshot, models, choice, shapes), len(shapes))


def predict_many(
    snapshot: Snapshot, models: Models, queries: Sequence[Query], ignore_unknown: bool = False
) -> list[Result]:
    """In order; a query that is refused does not stop the others."""
    found = _answer_batch(snapshot, models, Batch.of_list(queries), ignore_unknown)
    return _in_order(snapshot, models, found, len(queries))


def predict_frame(snapshot: Snapshot, models: Models, queries: pd.DataFrame) -> pd.DataFrame:
    batch = Batch.of_frame(plain_queries(queries))
    numbers, sources = np.full((len(NUMBER_COLUMNS), len(queries)), np.nan), np.full(len(queries), -1)
    errors: dict[int, str] = {}
    doubted: dict[str, list[int]] = {doubt: [] for doubt in GRAVEST}
    for found in _answer_batch(snapshot, models, batch, ignore_unknown=True):
        if isinstance(found, Refused):
            errors |= dict.fromkeys(found.rows.tolist(), str(found.error))
        else:
            numbers[:, found.rows] = [getattr(found.estimates, name) for name in NUMBER_COLUMNS]
            sources[found.rows] = found.estimates.source
            for doubt, rows in _doubted(snapshot, models, found).items():
                doubted[doubt] += found.rows[rows].tolist()
    return with_columns(queries, numbers, sources, errors, doubted)


def _choice(snapshot: Snapshot, given: Query) -> Choice:
    if BORROW not in given:
        with suppress(PerfDBError):  # refused again below, and with a word on borrowing if that would help
            return snapshot.choice(given)
    from perfdb.service.borrowing.choosing import choice_for  # other queries do not wait for it to load

    return choice_for(snapshot, given)


def _shape(choice: Choice, given: Query, ignore_unknown: bool) -> dict[str, int]:
    if not ignore_unknown:
        choice.op.refuse_unknown(given, (BORROW,))
    return choice.op.parse_shape(given)


def _answer(snapshot: Snapshot, models: Models, choice: Choice, shapes: Shapes, count: int) -> Parts:
    return sound_answers(
        snapshot, models, partial(_answer_as_chosen, snapshot, models), choice, shapes, count
    )


def _answer_as_chosen(
    snapshot: Snapshot, models: Models, choice: Choice, shapes: Shapes, count: int
) -> Parts:
    if not choice.borrows:
        return answer(models, choice, shapes, count)
    from perfdb.service.borrowing.borrower import borrower_of

    return borrower_of(snapshot, models, cast("Transfer", choice)).answer(models, shapes, count)


def _answer_shapes(
    snapshot: Snapshot, models: Models, choice: Choice, shapes: Sequence[Mapping[str, int]]
) -> Parts:
    by_size = np.array([list(shape.values()) for shape in shapes], np.float64).T
    return _answer(snapshot, models, choice, dict(zip(shapes[0], by_size, strict=True)), len(shapes))


def _answer_batch(snapshot: Snapshot, models: Models, batch: Batch, ignore_unknown: bool) -> Parts:
    for group, fields in batch.groups(snapshot.series_fields | {BORROW}):
        try:
            choice = _choice(snapshot, stated(fields))
        except PerfDBError as error:
            yield Refused(group, error)
            continue
        left = group
        known = group if ignore_unknown else batch.with_only(choice.op.field_names | {BORROW}, group)
        for rows, shapes in batch.valid_shapes(choice.op, known):
            left = np.setdiff1d(left, rows, assume_unique=True)
            for found in _answer(snapshot, models, choice, shapes, len(rows)):
                yield found._replace(rows=rows[found.rows])
        yield from _answer_rest(snapshot, models, choice, left, batch.queries(left), ignore_unknown)


def _answer_rest(
    snapshot: Snapshot,
    models: Models,
    choice: Choice,
    rows: Rows,
    queries: Sequence[Query],
    ignore_unknown: bool,
) -> Parts:
    """Reads the queries one by one, which gives each refusal its own message."""
    shapes = {}
    for row, query in zip(rows.tolist(), queries, strict=True):
        try:
            shapes[row] = _shape(choice, stated(query), ignore_unknown)
        except PerfDBError as error:
            yield Refused(np.array([row]), error.with_traceback(None))
    if shapes:
        valid = np.array(list(shapes))
        for found in _answer_shapes(snapshot, models, choice, list(shapes.values())):
            yield found._replace(rows=valid[found.rows])


def _in_order(snapshot: Snapshot, models: Models, parts: Parts, count: int) -> list[Result]:
    results: list[Any] = [None] * count
    for part in parts:
        each = repeat(part.error) if isinstance(part, Refused) else _predictions(snapshot, models, part)
        for row, result in zip(part.rows.tolist(), each, strict=False):
            results[row] = result
    return results


def _predictions(snapshot: Snapshot, models: Models, answers: Answers | Borrowed) -> list[Prediction]:
    each_warnings = _warnings(snapshot, models, answers)
    found, fields = answers.estimates, answers.series.key.fields
    columns = (column.tolist() for column in (found.latency_ms, found.low_ms, found.high_ms, found.source))
    return [
        Prediction(latency_ms, low_ms, high_ms, PREDICTION_SOURCES[source], fields.copy(), warnings)
        for latency_ms, low_ms, high_ms, source, warnings in zip(*columns, each_warnings, strict=True)
    ]


def _warnings(snapshot: Snapshot, models: Models, answers: Answers | Borrowed) -> list[list[str]]:
    if isinstance(answers, Borrowed):
        return borrowed_warnings(answers, answers.own and _warnings(snapshot, models, answers.own))
    series = answers.series
    return warnings_of(answers, models.contradictions.of(snapshot, series), models.failures_of(series))


def _doubted(snapshot: Snapshot, models: Models, answers: Answers | Borrowed) -> dict[str, list[int]]:
    if isinstance(answers, Borrowed):
        of_lenders = {text: shapes.nonzero()[0].tolist() for shapes, text in answers.notes if text in GRAVEST}
        return of_lenders | (_doubted(snapshot, models, answers.own) if answers.own else {})
    series = answers.series
    return doubted_rows(answers, models.contradictions.of(snapshot, series), models.failures_of(series))
