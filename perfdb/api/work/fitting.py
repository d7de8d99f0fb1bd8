"""Fits that a fast route turns out to need. The route is left, and tried again once the pool has the model.

So no thread waits for a fit, and requests that need one model share its fit, whatever else they ask.
"""

import math
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

import anyio
from fastapi import Request

from perfdb.api.work.pool import Job, Pool
from perfdb.api.work.waiting import attending
from perfdb.connections.local import Database
from perfdb.core.results import Progress
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.fits import Fit

Answer = TypeVar("Answer")
# The fits that a request has waited for. A database that is read-only or busy has not stored them.
Fitted = dict[Hashable, Future[bytes]]
# It raises Unfitted if it needs a model that is neither stored nor among those fitted.
Attempt = Callable[[Snapshot, Fitted], Awaitable[Answer]]

_fitted: ContextVar[Fitted | None] = ContextVar("fitted", default=None)


class Unfitted(BaseException):
    """No Exception, so that it is not taken for a fit that failed."""

    def __init__(self, fit: Fit) -> None:
        self.fit = fit


def fit_in(pool: Pool, fit: Fit) -> bytes:
    """A server's `Fits.run_elsewhere`. Outside `in_thread`, as in a refit, the thread waits."""
    fitted = _fitted.get()
    if fitted is None:
        with _joined(pool, fit) as job:
            fitted = {fit.key: job.outcome}
            job.outcome.exception()
    if fit.key not in fitted:
        raise Unfitted(fit)
    return fitted[fit.key].result()


def in_thread(answer: Callable[[Snapshot], Answer], limiter: anyio.CapacityLimiter) -> Attempt[Answer]:
    def without_fitting(snapshot: Snapshot, fitted: Fitted) -> Answer:
        _fitted.set(fitted)  # in the thread's own copy of the context
        return answer(snapshot)

    async def attempt(snapshot: Snapshot, fitted: Fitted) -> Answer:
        return await anyio.to_thread.run_sync(without_fitting, snapshot, fitted, limiter=limiter)

    return attempt


async def with_fits(request: Request, attempt: Attempt[Answer], most_fits: float = math.inf) -> Answer:
    """Raises Unfitted if it needs more than `most_fits`.

    Every attempt has the same snapshot, or a stream of uploads could outdate each fit before its use.
    """
    state = request.app.state
    snapshot = state.database.catalog.fresh() or await anyio.to_thread.run_sync(state.database.catalog.now)
    fitted: Fitted = {}
    while True:
        try:
            return await attempt(snapshot, fitted)
        except Unfitted as missing:
            if len(fitted) >= most_fits:
                raise
            fit = missing.fit
        with _joined(state.pools.fits, fit) as job, attending(job, request.receive) as has_ended:
            await has_ended(None)
        fitted[fit.key] = job.outcome


def _joined(pool: Pool, fit: Fit) -> AbstractContextManager[Job]:
    return pool.joined("fits", fit.key, partial(_read_or_fit, fit))


def _read_or_fit(fit: Fit, database: Database, progress: Progress) -> bytes:
    """Another process may have stored it while this job waited."""
    return fit.stored(database.store) or fit.run(database.store)
