"""Bringing the models that a worker holds up to date, before a query has to ask for it."""

import logging
import time
from contextlib import suppress

import anyio

from perfdb.connections.local import Database
from perfdb.core.errors import PerfDBError, with_notes
from perfdb.service.query.catalog import POLL_S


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
    """Waits for a lull, so that a stream of uploads does not keep every worker fitting."""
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
