"""Shapes as the Gaussian process sees them: their coordinates, and what the backbone says of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from perfdb.model.arrays import Floats, Singles
from perfdb.model.latency.backbone import Amounts, Linearised

THROUGHPUT, LATENCY, ROOFLINE, FIXED = "throughput", "latency", "roofline", "fixed"
# Features are in octaves. These put the two that are no sizes on a like scale.
OCTAVES_A_THROUGHPUT_SHARE, OCTAVES_A_LOG_LATENCY = 4, 2
LEVELS_AN_OCTAVE = 8  # features other than the axes are rounded to these, so that few values occur


@dataclass(frozen=True)
class Inputs:
    """The last dimension of every array runs over the shapes."""

    axes: tuple[str, ...]  # the features that are log coordinates
    features: dict[str, Singles]  # the axes, THROUGHPUT, LATENCY, and the logarithms of amounts
    regimes: dict[str, Singles]  # the shares of the latency that are FIXED, THROUGHPUT and ROOFLINE time
    gradient: Singles  # of the backbone, by each of its times
    host_share: Singles

    def __len__(self) -> int:
        return len(self.host_share)

    def take(self, rows: Any) -> "Inputs":
        return Inputs(
            self.axes,
            {name: values[rows] for name, values in self.features.items()},
            {name: values[rows] for name, values in self.regimes.items()},
            self.gradient[:, rows],
            self.host_share[rows],
        )

    @property
    def main_features(self) -> tuple[str, ...]:
        return (*self.axes, THROUGHPUT, LATENCY)

    def log_coordinates(self) -> Singles:
        return np.array([self.features[axis] for axis in self.axes])

    def noise_basis(self) -> Floats:
        """Noise may be in proportion to the whole latency, to its fixed part, or to the host's part."""
        return np.array([np.ones(len(self)), self.regimes[FIXED] ** 2, self.host_share**2])


def inputs_of(coordinates: Floats, amounts: Amounts, backbone: Linearised) -> Inputs:
    share = backbone.gradient
    roofline_share = share.flops + share.bytes
    later_waves_share = share.waves * (1 - amounts.waves**-2)  # the first wave takes a fixed time
    throughput_share = roofline_share + later_waves_share + share.costs.sum(axis=0)
    axes = {f"axis {n}": values for n, values in enumerate(np.log2(coordinates).T)}
    derived = {
        THROUGHPUT: OCTAVES_A_THROUGHPUT_SHARE * throughput_share,
        LATENCY: OCTAVES_A_LOG_LATENCY * backbone.log_ms,
        **{f"cost {n}": np.log2(cost) for n, cost in enumerate(amounts.costs)},
        "bytes": np.log2(amounts.bytes),
        "flops": np.log2(amounts.flops),
    }
    rounded = {
        name: (values * LEVELS_AN_OCTAVE).round() / LEVELS_AN_OCTAVE for name, values in derived.items()
    }
    regimes = {FIXED: 1 - throughput_share, THROUGHPUT: throughput_share, ROOFLINE: roofline_share}
    times = [share.host, share.launch, share.flops, share.bytes, share.steps, share.waves, share.split_steps]
    return Inputs(
        axes=tuple(axes),
        features={name: values.astype(np.float32) for name, values in (axes | rounded).items()},
        regimes={name: values.astype(np.float32) for name, values in regimes.items()},
        gradient=np.array([*times, *share.costs], np.float32),
        host_share=share.host.astype(np.float32),
    )
