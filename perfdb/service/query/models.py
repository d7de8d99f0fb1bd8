"""Each series' latency model: fitted on first use, stored, and kept in memory."""

import contextlib
import logging
import threading
from collections import defaultdict
from functools import lru_cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfdb.core.errors import PerfDBError
from perfdb.core.op import Columns, Op
from perfdb.core.records import Series
from perfdb.model.arrays import Floats, from_bytes, to_bytes
from perfdb.model.latency.coordinates import ExactIndex, coordinates_of
from perfdb.model.latency.model import MEASURED, METHOD, Estimates
from perfdb.model.ragged.model import RAGGED_METHOD, SeriesFit, SeriesModel
from perfdb.model.siblings.contradictions import SOUND, Contradiction
from perfdb.ops import op_of
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.contradictions import Contradictions
from perfdb.service.query.fits import Fits
from perfdb.service.query.resolve import Choice
from perfdb.store.store import Store

MAX_IN_MEMORY, MAX_REPAIRED_IN_MEMORY = 512, 64


def columns_of(series: Series, shapes: pd.DataFrame) -> Columns:
    """What an op's formulas take. Sizes are floats, since their products overflow integers."""
    return dict(series.key.labels) | {str(name): shapes[name].to_numpy(np.float64) for name in shapes}


def usable_rows(store: Store, series: Series) -> tuple[Columns, Floats]:
    """The shapes and latencies that train its model: those that succeeded at the default config."""
    with store.read() as reader:
        shapes, latency_ms = reader.latencies(series.id)
    if not latency_ms:
        raise PerfDBError("the series' rows have just been retracted", "not_found")
    return columns_of(series, shapes), np.array(latency_ms)


class Failures:
    """The shapes at which a series was tried and gave no latency. Its model answers there as elsewhere."""

    def __init__(self, op: Op, columns: Columns, statuses: list[str]) -> None:
        self._op, self._statuses = op.with_all_axes, statuses
        self._index = ExactIndex(coordinates_of(self._op, columns, len(statuses))) if statuses else None

    def among(self, columns: Columns, estimates: Estimates) -> dict[int, str]:
        """The status of each of these shapes that failed, and never succeeded."""
        if self._index is None:
            return {}
        rows, found = self._index.find(coordinates_of(self._op, columns, len(estimates.source)))
        never = (estimates.source[rows] != MEASURED) & (estimates.spike_ms[rows] == 0)
        return {
            row: self._statuses[each] for row, each in zip(rows[never].tolist(), found[never], strict=True)
        }


def _failures(store: Store, series: Series) -> Failures:
    if not series.unusable:
        return Failures(op_of(series), {}, [])
    with store.read() as reader:
        shapes, statuses = reader.failures(series.id)
    shapes = shapes.reindex(columns=list(series.size_names), fill_value=0)
    return Failures(op_of(series), columns_of(series, shapes), statuses)


class HeldModel(NamedTuple):
    revision: int  # of the series, when the model was fitted
    model: SeriesModel
    failures: Failures


class Models:
    def __init__(self, store: Store) -> None:
        self.refit_in_background = False  # if so, an outdated model answers while a thread fits the next
        self.fits = Fits(store)
        self.contradictions = Contradictions(self.fits, usable_rows)
        self.repaired = lru_cache(MAX_REPAIRED_IN_MEMORY)(self._read_or_fit)
        self._store = store
        self._held: dict[int, HeldModel] = {}  # by series id, the oldest first
        self._failed: dict[int, int] = {}  # series id to the revision that could not be fitted
        self._fitting: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)
        self._refitting = threading.Lock()

    def detach(self) -> None:
        """In a forked process, it keeps to the models in memory. No thread is there to release a lock."""
        self._store.detach()
        self._fitting.clear()
        self.refit_in_background = False

    def holds(self, snapshot: Snapshot, choice: Choice) -> bool:
        """Whether each of its series would answer without touching the database or fitting."""
        if choice.borrows or choice.small:
            return False
        for series in chain.from_iterable(choice.versions):
            held = self._held.get(series.id)
            if held is None or (held.revision < series.revision and not self.refit_in_background):
                return False
            if not self.contradictions.holds(snapshot, series):
                return False
            if len(choice.candidates) > 1 and self.contradictions.of(snapshot, series):
                return False  # another series may answer in its place
        return True

    def rows_of(self, series: Series) -> tuple[Columns, Floats]:
        return usable_rows(self._store, series)

    def of(self, series: Series) -> SeriesModel:
        return self.with_age(series)[0]

    def failures_of(self, series: Series) -> Failures:
        """As they were when its model was loaded."""
        return (self._held.get(series.id) or self._load(series)).failures

    def with_age(self, series: Series) -> tuple[SeriesModel, bool]:
        """The model, and whether the series has changed since it was fitted."""
        held = self._held.get(series.id)
        if held is not None and held.revision >= series.revision:
            return held.model, False
        if held is None or not self.refit_in_background:
            return self._load(series).model, False
        self.refresh(series)
        return held.model, True

    def refresh(self, series: Series) -> bool:
        """Start to refit a held model that is outdated. Returns whether a newer one is still to come."""
        held = self._held.get(series.id)
        if held is None or held.revision >= series.revision or self._has_failed(series):
            return False
        if self._refitting.acquire(blocking=False):
            threading.Thread(target=self._refit, args=(series,), daemon=True).start()
        return True

    def _has_failed(self, series: Series) -> bool:
        return self._failed.get(series.id) == series.revision

    def _refit(self, series: Series) -> None:
        try:
            with contextlib.suppress(PerfDBError):  # if the database is down, the next query tries again
                self._load(series)
        finally:
            self._refitting.release()

    def _load(self, series: Series) -> HeldModel:
        with self._fitting[series.id]:
            held = self._held.get(series.id)
            if held is None or held.revision < series.revision:
                held = HeldModel(series.revision, self._build(series), _failures(self._store, series))
                self._held[series.id] = held
        for oldest in list(self._held)[:-MAX_IN_MEMORY]:
            self._held.pop(oldest, None)
        return held

    def _build(self, series: Series) -> SeriesModel:
        """The same rows would fail in the same way, so a failed fit is not tried again until they change."""
        if not self._has_failed(series):
            try:
                return self._read_or_fit(series)
            except PerfDBError:
                raise
            except Exception:
                logging.getLogger(__name__).exception("could not fit the model of %s", series.key.fields)
                self._failed[series.id] = series.revision
        raise PerfDBError(
            f"fitting the model of {series.key.op_name} on {series.key.device} failed; the log says why",
            "internal",
        )

    def _read_or_fit(self, series: Series, contradiction: Contradiction = SOUND) -> SeriesModel:
        """Contradicted rows are scaled to their siblings' latency."""
        declared = self.fits.fingerprint(series, contradiction.ratios.round(6).tolist())
        method = f"{'repaired-' if contradiction else ''}{METHOD}-{RAGGED_METHOD}-{declared}"
        arrays = self.fits.read_or_fit(series, method, partial(_fit, series, contradiction))
        return SeriesModel(op_of(series), from_bytes(SeriesFit, arrays))


def _fit(series: Series, contradiction: Contradiction, store: Store) -> bytes:
    from perfdb.model.ragged.fit import fit_series  # scipy is slow to import; serving needs little of it

    op, (columns, latency_ms) = op_of(series), usable_rows(store, series)
    if contradiction:
        latency_ms = latency_ms / contradiction.ratios_at(op, columns, len(latency_ms))
    return to_bytes(fit_series(op, columns, latency_ms))


class SoundModels:
    """Gives each series' latency model. Where its siblings contradict a series, their rows stand in."""

    def __init__(self, snapshot: Snapshot, models: Models) -> None:
        self._snapshot, self._models = snapshot, models

    def of(self, series: Series) -> SeriesModel:
        return self.with_age(series)[0]

    def with_age(self, series: Series) -> tuple[SeriesModel, bool]:
        if contradiction := self._models.contradictions.of(self._snapshot, series):
            return self._models.repaired(series, contradiction), False
        return self._models.with_age(series)

    def warning(self, series: Series) -> str | None:
        contradiction, key = self._models.contradictions.of(self._snapshot, series), series.key
        if not contradiction:
            return None
        labels = "".join(f" {value}" for _, value in key.labels)
        return (
            f"the{labels} {key.op_name} rows of {key.framework} {key.version} ({key.kernel_source}) on "
            f"{key.device} are contradicted: {contradiction.summary}; sound rows of those stand in for them"
        )
