"""Predictions for one query, a list of them, or a frame."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from perfdb.core.errors import PerfDBError
from perfdb.core.results import Prediction
from perfdb.service.answers import answer
from perfdb.service.catalog import Snapshot
from perfdb.service.frames import frame_queries, stated, with_results
from perfdb.service.models import Models
from perfdb.service.resolve import Choice

Query = Mapping[str, Any]


def predict(snapshot: Snapshot, models: Models, query: Query) -> Prediction:
    [result] = predict_many(snapshot, models, [query])
    if isinstance(result, PerfDBError):
        raise result
    return result


def predict_many(
    snapshot: Snapshot, models: Models, queries: Sequence[Query], ignore_unknown: bool = False
) -> list[Prediction | PerfDBError]:
    """In order; a query that is refused does not stop the others."""
    results: dict[int, Prediction | PerfDBError] = {}
    groups: dict[int, tuple[Choice, dict[int, dict[str, int]]]] = {}
    for place, query in enumerate(map(stated, queries)):
        try:
            choice = snapshot.choice(query)
            if not ignore_unknown:
                choice.op.refuse_unknown(query)
            shape = choice.op.parse_shape(query)
            groups.setdefault(id(choice), (choice, {}))[1][place] = shape
        except PerfDBError as error:
            results[place] = error
    for choice, shapes in groups.values():
        results.update(_answer_group(models, choice, shapes))
    return [results[place] for place in range(len(queries))]


def predict_frame(snapshot: Snapshot, models: Models, queries: pd.DataFrame) -> pd.DataFrame:
    return with_results(queries, predict_many(snapshot, models, frame_queries(queries), ignore_unknown=True))


def _answer_group(
    models: Models, choice: Choice, shapes: Mapping[int, Mapping[str, int]]
) -> Iterator[tuple[int, Prediction | PerfDBError]]:
    places = np.array(list(shapes))
    columns = {s.name: np.array([shape[s.name] for shape in shapes.values()], float) for s in choice.op.sizes}
    for found in answer(models, choice, columns, len(places)):
        if isinstance(found, tuple):
            yield from ((place, found[1]) for place in places[found[0]].tolist())
        else:
            yield from zip(places[found.rows].tolist(), found.predictions(), strict=True)
