"""Answering concurrent requests together, as a model takes little longer for thirty shapes than for one."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import anyio

from perfdb.api.work.fitting import Fitted, in_thread
from perfdb.connections.local import Database
from perfdb.core.errors import PerfDBError
from perfdb.core.results import Prediction
from perfdb.service.prediction.predict import Query, Result, predict_shapes, read_query
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.resolve import Choice


class Waiting(NamedTuple):
    shapes: list[Mapping[str, int]]
    fitted: Fitted
    results: asyncio.Task[list[Result]]


class Batcher:
    """Gathers the requests of one turn of the event loop, so none waits for others to arrive."""

    def __init__(self, database: Database, threads: anyio.CapacityLimiter) -> None:
        self._threads = threads
        self._models = database.models
        self._waiting: dict[Choice, Waiting] = {}

    async def predict(self, query: Query, snapshot: Snapshot, fitted: Fitted) -> Prediction:
        """With its query, an attempt for `with_fits`."""
        choice, shape = read_query(snapshot, query)
        if choice not in self._waiting:
            self._waiting[choice] = Waiting([], {}, asyncio.create_task(self._answer(snapshot, choice)))
        shapes, all_fitted, results = self._waiting[choice]
        position = len(shapes)
        shapes.append(shape)
        all_fitted.update(fitted)
        result = (await asyncio.shield(results))[position]
        if isinstance(result, PerfDBError):
            raise result
        return result

    async def _answer(self, snapshot: Snapshot, choice: Choice) -> list[Result]:
        shapes, fitted, _ = self._waiting.pop(choice)
        answer = partial(predict_shapes, models=self._models, choice=choice, shapes=shapes)
        if self._models.holds(snapshot, choice):  # going to a thread would take longer than answering
            return answer(snapshot)
        return await in_thread(answer, self._threads)(snapshot, fitted)
