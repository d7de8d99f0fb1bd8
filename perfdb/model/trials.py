"""Choosing a config from measured trials."""

import json
from typing import Any

import numpy as np
import pandas as pd

from perfdb.core.op import Columns, Op
from perfdb.core.results import Recommendation
from perfdb.model.latency import log_points

REACH_OCTAVES = 1.0  # a winner says little about shapes further off than this


class TrialModel:
    def __init__(self, op: Op, columns: Columns, outcomes: pd.DataFrame) -> None:
        self._op = op
        self._outcomes = outcomes
        self._points = log_points(op, columns, len(outcomes))

    def recommend(self, columns: Columns) -> Recommendation | None:
        distances = np.linalg.norm(self._points - log_points(self._op, columns, 1), axis=1)
        nearest = np.where(self._outcomes["is_trial"], distances, np.inf).argmin()
        if distances[nearest] > REACH_OCTAVES:
            return None
        there = self._outcomes[(self._points == self._points[nearest]).all(axis=1)]
        by_config = there.groupby("config")["latency_ms"].median()
        default = there.loc[~there["is_trial"], "latency_ms"]
        config: dict[str, Any] = json.loads(str(by_config.idxmin()))
        is_measured = distances[nearest] == 0
        return Recommendation(
            config,
            "measured" if is_measured else "interpolated",
            latency_ms=float(by_config.min()) if is_measured else None,
            speedup=float(default.median() / by_config.min()) if len(default) else None,
        )
