"""The covariance function is a weighted sum of terms, plus a linear part, plus noise.

A term is a product of Matérn correlations over one feature, two, or all the axes. Some are also scaled by a
regime's share of the latency at both shapes, so that they act only where that regime sets the latency. The
linear part is in the backbone's gradient, and stands for the uncertainty of the backbone's own times.
Matrices are in single precision, which halves the time that they take to fill.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np

from perfdb.model.arrays import Floats, Rows, Singles
from perfdb.model.latency.process.inputs import LATENCY, Inputs

MAX_PAIRED_FEATURES = 11
MIN_RANGE = 1e-3  # octaves; a feature that varies less is constant
MAX_CORRELATION = 0.985  # with a feature already chosen; beyond it, another adds nothing
JITTER, RELATIVE_JITTER = 1e-5, 1e-4  # enough that single precision never makes a matrix singular
BLOCK_ENTRIES = 2**18  # of a matrix at a time, which then stays in the processor's cache
MATRIX_PRODUCT_SPEEDUP = 50  # an entry of a matrix product, over a dot product of two gathered rows


class Matern(NamedTuple):
    order: float  # 1/2 or 3/2
    length_scale: float  # octaves

    def between(self, a: Singles, b: Singles) -> Singles:
        """The [a, b] correlations along one feature. Each distinct value of `a` is worked out once."""
        values = np.unique(a)
        r = np.abs(np.subtract.outer(values, b)) / np.float32(self.length_scale)
        correlations: Singles = np.exp(-r) if self.order == 0.5 else np.exp(-r) * (1 + r)
        return correlations[values.searchsorted(a)]


SHORT = Matern(order=0.5, length_scale=1.5)
LONG = Matern(order=0.5, length_scale=8.0)
SMOOTH = Matern(order=1.5, length_scale=2.0)


class Term(NamedTuple):
    features: tuple[str, ...]
    matern: Matern
    regime: str | None = None


def candidate_terms(inputs: Inputs) -> list[Term]:
    features = _informative_features(inputs)
    axes = tuple(name for name in features if name in inputs.axes)
    return [
        *(Term((feature,), matern) for feature in features for matern in (SHORT, LONG)),
        *(Term(pair, SMOOTH) for pair in combinations(features[:MAX_PAIRED_FEATURES], 2)),
        *(Term(axes, matern) for matern in (SHORT, LONG, SMOOTH)),
        *(Term((axis,), LONG, regime) for axis in axes for regime in inputs.regimes),
    ]


def term_matrices(terms: Sequence[Term], a: Inputs, b: Inputs) -> Iterator[Singles]:
    """An [a, b] matrix a term."""

    @cache
    def along(feature: str, matern: Matern) -> Singles:
        return matern.between(a.features[feature], b.features[feature])

    for features, matern, regime in terms:
        scale = [] if regime is None else [np.outer(a.regimes[regime], b.regimes[regime])]
        yield reduce(np.multiply, [*scale, *(along(feature, matern) for feature in features)])


def _informative_features(inputs: Inputs) -> list[str]:
    """The main features that vary, and the amounts that are not nearly copies of them or of each other."""
    varying = [name for name, values in inputs.features.items() if np.ptp(values) > MIN_RANGE]
    chosen = [name for name in varying if name in inputs.main_features]
    for amount in (name for name in varying if name not in inputs.main_features):
        # Latency follows any large amount, so it does not count as a copy of one.
        others = [inputs.features[name] for name in chosen if name != LATENCY]
        correlations = np.corrcoef([inputs.features[amount], *others])[0, 1:]
        if np.abs(correlations).max() < MAX_CORRELATION:
            chosen.append(amount)
    return chosen


def jitter(prior_variance: Floats | Singles) -> Floats:
    return np.asarray(JITTER + RELATIVE_JITTER * prior_variance)


@dataclass(frozen=True)
class Covariance:
    terms: Sequence[Term]
    term_variances: Singles
    linear_variances: Singles  # one for each row of the inputs' gradient
    noise_variances: Floats  # one for each row of their noise basis

    def between(self, a: Inputs, b: Inputs) -> Singles:
        """K(a, b), without noise."""
        total: Singles = (a.gradient.T * self.linear_variances) @ b.gradient
        block_rows = max(1, BLOCK_ENTRIES // len(b))
        for start in range(0, len(a), block_rows):
            rows = slice(start, start + block_rows)
            matrices = term_matrices(self.terms, a.take(rows), b)
            for variance, matrix in zip(self.term_variances, matrices, strict=True):
                total[rows] += variance * matrix
        return total

    def diagonal(self, inputs: Inputs) -> Floats:
        """The prior variance, without noise."""
        of_terms = sum(
            variance * (1 if term.regime is None else inputs.regimes[term.regime] ** 2)
            for variance, term in zip(self.term_variances, self.terms, strict=True)
        )
        return np.asarray(of_terms + self.linear_variances @ inputs.gradient**2, np.float64)

    def noise(self, inputs: Inputs) -> Floats:
        """The variance of one measurement about the process."""
        return np.asarray(self.noise_variances @ inputs.noise_basis() + jitter(self.diagonal(inputs)))

    def times_vector(self, a: Inputs, b: Inputs, vector: Floats) -> Floats:
        """K(a, b) @ vector, without forming K.

        `a` are a lattice's nodes, which share few values of any one feature. So a term is split into two
        factors, each over half its features, and each is worked out only for the distinct values.
        """

        @cache
        def levels(features: tuple[str, ...]) -> Levels:
            return _levels(a, features)

        @cache
        def factor(features: tuple[str, ...], matern: Matern) -> Singles:
            """[levels, b]"""
            product = np.ones((1, len(b)), np.float32)
            for name in features:
                values = a.features[name][levels(features).examples]
                product = product * matern.between(values, b.features[name])
            return product

        total = ((b.gradient @ vector) * self.linear_variances) @ a.gradient
        weights = vector.astype(np.float32)
        for variance, (features, matern, regime) in zip(self.term_variances, self.terms, strict=True):
            a_scale, b_scale = (1, 1) if regime is None else (a.regimes[regime], b.regimes[regime])
            half = (len(features) + 1) // 2
            first, second = features[:half], features[half:]
            left, right = factor(first, matern) * (weights * b_scale), factor(second, matern)
            products = _row_products(left, levels(first).of_shape, right, levels(second).of_shape)
            total += variance * (products * a_scale)
        return np.asarray(total)


class Levels(NamedTuple):
    """The distinct combinations of some features."""

    examples: Rows  # a shape that has each
    of_shape: Rows  # which each shape has


def _levels(inputs: Inputs, features: Sequence[str]) -> Levels:
    examples, of_shape = np.zeros(1, np.intp), np.zeros(len(inputs), np.intp)
    for name in features:
        value_bits = inputs.features[name].view(np.uint32)
        keys = of_shape << 32 | value_bits  # the level so far, and this feature's value
        _, examples, of_shape = np.unique(keys, return_index=True, return_inverse=True)
    return Levels(examples, of_shape)


def _row_products(left: Singles, left_rows: Rows, right: Singles, right_rows: Rows) -> Singles:
    """The dot product of each pair of rows."""
    if len(left) * len(right) < MATRIX_PRODUCT_SPEEDUP * len(left_rows):
        return np.asarray((left @ right.T)[left_rows, right_rows])
    return np.asarray(np.einsum("ij,ij->i", left[left_rows], right[right_rows]))
