"""Held-out error and interval coverage of series' models."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from perfdb.core.names import SERIES_FIELDS
from perfdb.core.records import notices_of
from perfdb.core.results import Progress
from perfdb.ops import op_of
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.frames import with_warnings
from perfdb.service.query.listing import series_to_model
from perfdb.service.query.models import usable_rows
from perfdb.store.store import Store

# Each series is fitted seven times.
MOST_SERIES, MOST_ROWS = 50, 200_000


def evaluate(
    store: Store, snapshot: Snapshot, filters: Mapping[str, Any], progress: Progress | None = None
) -> pd.DataFrame:
    """A row for each series and way of holding shapes out."""
    from perfdb.model.evaluation import Score, scores  # scipy is slow to import

    found = []
    chosen, _, warnings = series_to_model(snapshot, filters, MOST_SERIES, MOST_ROWS)
    for done, series in enumerate(chosen, 1):
        columns, latency_ms = usable_rows(store, series)
        found += [series.key.fields | score._asdict() for score in scores(op_of(series), columns, latency_ms)]
        if progress:
            progress(done, len(chosen))
    fields = dict.fromkeys([*SERIES_FIELDS, *(name for series in chosen for name in series.key.fields)])
    return with_warnings(
        pd.DataFrame(found, columns=[*fields, *Score._fields]), warnings + notices_of(chosen)
    )
