"""A connection to a SQLite or PostgreSQL database."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from perfdb.core.errors import PerfDBError
from perfdb.core.results import ConfigTable, ImportReport, Prediction, Progress, Recommendation, RunReport
from perfdb.formats.files import read_frame
from perfdb.formats.queries import near_misses
from perfdb.service.connection import (
    RUN_COLUMNS,
    Connection,
    with_device_read,
)
from perfdb.service.data import correcting, importing
from perfdb.service.data.exporting import Selection
from perfdb.service.measuring.sinks import ConnectionSink, Sink
from perfdb.service.prediction import predict
from perfdb.service.query import listing
from perfdb.service.query.catalog import Catalog
from perfdb.service.query.frames import series_frame, warned
from perfdb.service.query.models import Models
from perfdb.service.tuning.config_tables import config_table
from perfdb.service.tuning.recommend import Recommender
from perfdb.store.store import Store

if TYPE_CHECKING:
    from perfdb.service.capacity.calls import CapacityCalls


class Database(Connection):
    """Safe to share between threads. What `Connection` does not declare is for perfdb's own use."""

    def __init__(self, url: str, read_only: bool = False) -> None:
        self.store = Store(url, read_only)
        self.catalog = Catalog(self.store)
        self.models = Models(self.store)
        self.recommender = Recommender(self.store, self.models)

    def __repr__(self) -> str:
        return f"<perfdb {self.store.name}>"

    def import_file(self, path: str | os.PathLike[str], *, device: str | None = None) -> ImportReport:
        return importing.import_paths(self.store, [Path(path).expanduser()], device)

    def import_bytes(self, data: bytes, name: str) -> ImportReport:
        return importing.import_bytes(self.store, data, name)

    def import_frame(self, frame: pd.DataFrame) -> ImportReport:
        if not isinstance(frame, pd.DataFrame):
            raise PerfDBError(f"expected a pandas DataFrame of rows, not {type(frame).__name__}")
        return importing.import_contents(self.store, read_frame(frame))

    def runs(self) -> pd.DataFrame:
        return pd.DataFrame(correcting.list_runs(self.store), columns=RUN_COLUMNS)

    def _correct(self, run: str, action: str, undo: bool) -> RunReport:
        return correcting.correct(self.store, run, action, undo)

    def measurements(self, *, details: bool = False, **filters: Any) -> pd.DataFrame:
        with self.select(filters, details) as selection:
            return warned(selection.all_rows(), selection.warnings)

    def series(self, **filters: Any) -> pd.DataFrame:
        listed, warnings = listing.list_series(self.catalog.now(), filters)
        return warned(series_frame(listed), warnings)

    def predict(self, /, **query: Any) -> Prediction:
        return predict.predict(self.catalog.now(), self.models, with_device_read(query))

    def predict_frame(self, queries: pd.DataFrame) -> pd.DataFrame:
        return warned(predict.predict_frame(self.catalog.now(), self.models, queries), near_misses(queries))

    def recommend(self, /, **query: Any) -> Recommendation:
        return self.recommender.recommend(self.catalog.now(), query)

    def export_configs(self, /, **query: Any) -> ConfigTable:
        return config_table(self.recommender, self.catalog.now(), query)

    @contextmanager
    def _sink(self, warn: Callable[[str], None]) -> Iterator[Sink]:
        sink = ConnectionSink(self)
        yield sink
        for warning in sink.closing_warnings():
            warn(warning)

    def evaluate(self, *, progress: Progress | None = None, **filters: Any) -> pd.DataFrame:
        from perfdb.service.quality.evaluating import evaluate

        return warned(evaluate(self.store, self.catalog.now(), filters, progress))

    def audit(self, *, progress: Progress | None = None, **filters: Any) -> pd.DataFrame:
        from perfdb.service.quality.auditing import audit

        return warned(audit(self.store, self.catalog.now(), self.models, filters, progress))

    def _compare(self, query: dict[str, Any]) -> pd.DataFrame:
        from perfdb.service.quality.comparing import compare

        return compare(self.store, self.catalog.now(), self.models, query)

    def rank(self, /, *, progress: Progress | None = None, **query: Any) -> pd.DataFrame:
        from perfdb.service.quality.ranking import rank

        return warned(rank(self.catalog.now(), self.models, with_device_read(query), progress))

    def regressions(self, /, *, progress: Progress | None = None, **query: Any) -> pd.DataFrame:
        from perfdb.service.quality.regressions import regressions

        return warned(regressions(self.store, self.catalog.now(), self.models, query, progress))

    @cached_property
    def capacity(self) -> "CapacityCalls":
        from perfdb.service.capacity.calls import CapacityCalls

        return CapacityCalls(self.store, self.catalog, self.models)

    def close(self) -> None:
        self.store.close()

    @contextmanager
    def select(self, filters: Mapping[str, Any], details: bool = False) -> Iterator[Selection]:
        snapshot = self.catalog.now()
        with self.store.read() as reader:
            yield Selection(reader, snapshot, filters, details)
