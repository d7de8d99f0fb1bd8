"""Telling a change in latency from noise, over the shapes that two series share."""

import numpy as np
from numpy.typing import NDArray

from perfdb.model.arrays import Floats
from perfdb.model.latency.coordinates import kd_tree
from perfdb.model.latency.repeats import SD_A_MEDIAN_ERROR, robust_sd

FALSE_ALARM = 0.01  # the chance that two runs of one kernel show any change at all, under normal noise
NEIGHBOURS = 6
MIN_AGREEING = 2  # of the neighbours, which must change by half as much to bear a change out
NOISE_SHAPES = 20  # that a local estimate of the noise takes; with fewer, there is none
LARGE = np.log(1.5)  # a change that needs no neighbour to bear it out
DECISIVE = np.log(1.99)  # a doubling, however it rounds, counts whatever the noise


def verdicts(log_coordinates: Floats, log_ratios: Floats, sds: Floats, threshold: float) -> NDArray[np.str_]:
    """`log_ratios` are of candidate over baseline; `sds` their noise as far as repeats show it, or 0."""
    from scipy.special import ndtri

    noise, is_borne_out = sds, np.ones(len(sds), bool)
    if len(log_ratios) >= NOISE_SHAPES:
        nearest = kd_tree(log_coordinates).query(log_coordinates, k=NOISE_SHAPES)[1]
        of_neighbours = log_ratios[nearest[:, 1 : NEIGHBOURS + 1]]  # the nearest of all is the shape itself
        # A real change moves neighbouring shapes together, so it adds little to these deviations.
        deviations = np.abs(log_ratios - np.median(of_neighbours, axis=1))
        local_noise = SD_A_MEDIAN_ERROR * np.median(deviations[nearest], axis=1)
        noise = np.maximum(sds, np.maximum(local_noise, robust_sd(deviations)))
        agrees = of_neighbours * np.sign(log_ratios)[:, None] > np.abs(log_ratios)[:, None] / 2
        is_lone = (agrees.sum(axis=1) < MIN_AGREEING) & (sds == 0)  # so it may be a spike
        is_borne_out = ~is_lone | (np.abs(log_ratios) >= LARGE)
    critical_sds = ndtri(1 - FALSE_ALARM / (2 * len(log_ratios)))  # two-sided, with Bonferroni's correction
    is_significant = (np.abs(log_ratios) > critical_sds * noise) & is_borne_out
    is_significant |= np.abs(log_ratios) >= DECISIVE
    counts = np.abs(log_ratios) > np.log1p(threshold)
    return np.select([~counts, ~is_significant, log_ratios > 0], ["same", "unclear", "slower"], "faster")
