"""Each series' latency model: fitted on first use, stored, and kept in memory."""

import threading
from collections import defaultdict

import numpy as np
import pandas as pd

from perfdb.core.op import Columns
from perfdb.core.records import OK, Series
from perfdb.model.arrays import dump_arrays, load_arrays
from perfdb.model.latency import METHOD, Arrays, LatencyModel
from perfdb.ops import op_of
from perfdb.store.store import Store

MAX_IN_MEMORY = 512


def columns_of(series: Series, shapes: pd.DataFrame) -> Columns:
    """What an op's formulas take. Sizes are floats, since their products overflow integers."""
    return dict(series.key.labels) | {str(name): shapes[name].to_numpy(np.float64) for name in shapes}


class Models:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._held: dict[int, tuple[int, LatencyModel]] = {}
        self._fitting: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)

    def of(self, series: Series) -> LatencyModel:
        held = self._held.get(series.id)
        if held is None or held[0] < series.revision:
            with self._fitting[series.id]:
                held = self._held.get(series.id)
                if held is None or held[0] < series.revision:
                    held = self._held[series.id] = (
                        series.revision,
                        LatencyModel(op_of(series), self._arrays(series)),
                    )
            for oldest in list(self._held)[:-MAX_IN_MEMORY]:
                self._held.pop(oldest, None)
        return held[1]

    def _arrays(self, series: Series) -> Arrays:
        with self._store.read() as reader:
            if stored := reader.model(series, METHOD):
                return load_arrays(stored)
            shapes, outcomes = reader.samples(series.id)
        from perfdb.model.fit import fit  # scikit-learn is slow to import, and serving needs none

        rows = (outcomes["status"] == OK) & ~outcomes["is_trial"]
        arrays = fit(op_of(series), columns_of(series, shapes[rows]), outcomes["latency_ms"][rows].to_numpy())
        self._store.save_model(series, METHOD, dump_arrays(arrays))
        return arrays
