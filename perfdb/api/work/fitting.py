"""The fits of a server: those that a fast route turns out to need, and refits after a write.

Such a route is left, and tried again once the pool has the model. So no thread waits for a fit, and requests
that need one model share its fit, whatever else they ask.
"""

import logging
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

import anyio
from fastapi import Request

from perfdb.api.work.pool import Job, Pool
from perfdb.api.work.waiting import attending
from perfdb.connections.local import Database
from perfdb.core.errors import PerfDBError, with_notes
from perfdb.core.results import Progress
from perfdb.service.query.catalog import POLL_S, Snapshot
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


def catch_up(database: Database, wait_s: float = 0) -> None:
    """Start refitting the outdated models, and wait for them for at most so long."""
    deadline, models = time.monotonic() + wait_s, database.models
    with suppress(PerfDBError):  # requests report an outage
        for series in database.catalog.now().series:
            while series.rows and models.refresh(series):
                if time.monotonic() >= deadline:
                    return
                time.sleep(0.01)


async def follow_writes(database: Database) -> None:
    """Refits in a lull, so that a stream of uploads does not keep every worker fitting."""
    seen, outage = -1, ""

    def look() -> None:
        nonlocal seen
        revision = database.catalog.check().revision  # so often that no request has to
        if revision == seen:
            catch_up(database)
        seen = revision

    own_thread = anyio.CapacityLimiter(1)
    while True:
        try:
            await anyio.to_thread.run_sync(look, limiter=own_thread)
            outage = ""
        except PerfDBError as error:
            if with_notes(error) != outage:  # replies do not say why, so the log does
                outage = with_notes(error)
                logging.getLogger(__name__).warning(outage)
        await anyio.sleep(POLL_S / 2)
