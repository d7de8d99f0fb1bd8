"""Fitting a series' latency model."""

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from sklearn.neighbors import NearestNeighbors

from perfdb.core.op import Columns, Op
from perfdb.model.latency import NEIGHBOURS, Arrays, Floats, backbone_terms, blend, log_points

SPIKE = np.log(2.0)  # a measurement this far above its neighbours is not trusted
UNCALIBRATED = np.log(2.0)  # the interval's half-width where there are too few rows to hold any out


def fit(op: Op, columns: Columns, latency_ms: Floats) -> Arrays:
    """`columns` has an entry a row. Repeats count as their median."""
    all_points = log_points(op, columns, len(latency_ms))
    points, first, shape = np.unique(all_points, axis=0, return_index=True, return_inverse=True)
    measured = np.asarray(pd.Series(latency_ms).groupby(shape).median(), dtype=np.float64)
    terms = backbone_terms(op, columns, all_points)[first]
    weights = _fit_backbone(terms, measured)
    residuals = np.log(measured / (terms @ weights))
    is_spike, half_width = np.zeros(len(points), dtype=bool), UNCALIBRATED
    if len(points) > 2 * NEIGHBOURS:
        distances, others = NearestNeighbors(n_neighbors=NEIGHBOURS + 1).fit(points).kneighbors()
        usual = np.median(residuals[others], axis=1)
        half_width = np.quantile(np.abs(residuals - blend(distances, residuals[others])), 0.9)
        is_spike = residuals - usual > SPIKE
        residuals = np.where(is_spike, usual, residuals)
    return {
        "points": points,
        "weights": weights,
        "residuals": residuals,
        "half_width": np.array(half_width),
        "distrusted_ms": np.where(is_spike, measured, np.nan),
    }


def _fit_backbone(terms: Floats, measured: Floats) -> Floats:
    start = np.log((measured[:, None] / terms).min(axis=0) / 2)

    def misfit(log_weights: Floats) -> Floats:
        # The pull towards the start settles the weights that the rows leave open.
        return np.concatenate([np.log(terms @ np.exp(log_weights) / measured), 0.01 * (log_weights - start)])

    return np.asarray(np.exp(least_squares(misfit, start, loss="soft_l1", f_scale=0.1).x))
