"""The mean function of a latency model. It is plain arithmetic, for one shape or for arrays of them.

    device = launch + norm(FLOPs, bytes, a tile's steps) + waves of tiles + split steps + other costs
    latency = norm(host, device)

Each amount stands for itself times a fitted time a unit. A p-norm joins times that overlap: it is their sum
at p = 1, and tends to the greatest as p grows. The host's time matters where calls were timed eagerly.

`Backbone` answers queries. `linearise` is the same function as a fit needs it: in logarithms of its
parameters, and with derivatives.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from perfdb.core.op import Columns, Op, Tiling
from perfdb.model.arrays import Floats

TILES_A_WAVE = 132  # recent accelerators have 108 to 188 multiprocessors
SPLIT_EXPONENT = 0.3  # kernels split a long chain of steps among idle multiprocessors, at a price
NO_TILING = Tiling(tiles=0.0, steps=1.0)
# With AVX-512, `**` rounds an array otherwise than a number (https://github.com/numpy/numpy/issues/25269).
# A shape's answer would then depend on whether a server happened to batch it with others.
_power = np.float_power


class Amounts(NamedTuple):
    """What takes time in one call. Each is a number, or an array with an entry a shape."""

    flops: Any
    bytes: Any
    steps: Any  # that a tile takes one after another
    waves: Any  # of tiles; never under one
    split_steps: Any
    costs: Any  # a sequence of them: the op's own, or else its axes


@dataclass(frozen=True)
class PowerLaws:
    """An exponent an axis. For an op with no work formulas, these products stand in for its work."""

    flops: Floats
    bytes: Floats


def amounts_of(op: Op, columns: Columns, coordinates: Floats, power_laws: PowerLaws) -> Amounts:
    axes = coordinates.T
    if op.work:
        flops, bytes_moved, _ = op.work(columns)
    else:
        flops, bytes_moved = (
            math.prod(map(_power, axes, law)) for law in (power_laws.flops, power_laws.bytes)
        )
    tiles, steps = op.tiling(columns) if op.tiling else NO_TILING
    return Amounts(
        flops=flops,
        bytes=bytes_moved,
        steps=steps,
        waves=np.sqrt(1 + np.square(tiles / TILES_A_WAVE)),
        split_steps=_power(steps, SPLIT_EXPONENT),
        costs=op.costs(columns) if op.costs else axes,
    )


@dataclass(frozen=True)
class Backbone:
    host_ms: float
    host_norm: float  # the p that joins the host's time and the device's
    device_norm: float  # the p that joins FLOPs, bytes and steps
    launch_ms: float
    flop_ms: float
    byte_ms: float
    step_ms: float
    wave_ms: float
    split_step_ms: float
    cost_ms: Floats

    def latency_ms(self, amounts: Amounts) -> Any:
        overlapping = self.flop_ms * amounts.flops, self.byte_ms * amounts.bytes, self.step_ms * amounts.steps
        device_ms = (
            self.launch_ms
            + _norm(overlapping, self.device_norm)
            + self.wave_ms * amounts.waves
            + self.split_step_ms * amounts.split_steps
            + sum(unit_ms * cost for unit_ms, cost in zip(self.cost_ms.tolist(), amounts.costs, strict=True))
        )
        return _norm((self.host_ms, device_ms), self.host_norm)


def _norm(times: Sequence[Any], p: float) -> Any:
    total = sum(times)  # dividing by it keeps the powers from overflowing
    return total * _power(sum(_power(time / total, p) for time in times), 1 / p)


class Parameters(NamedTuple):
    """An entry for each parameter of `Backbone`: its value, a figure of its prior, or a derivative.

    A time is held as its logarithm, and a norm's p as log(p - 1).
    """

    host: Any
    host_norm: Any
    device_norm: Any
    launch: Any
    flops: Any
    bytes: Any
    steps: Any
    waves: Any
    split_steps: Any
    costs: Any  # one for each

    def stacked(self) -> Floats:
        *others, costs = self
        return np.array([*others, *costs])

    @classmethod
    def of(cls, stacked: Floats) -> "Parameters":
        others = len(cls._fields) - 1
        return cls._make([*stacked[:others], stacked[others:]])


class Linearised(NamedTuple):
    """The backbone at some shapes."""

    log_ms: Floats
    gradient: Parameters  # of `log_ms`; for a time, that is the share of the latency that it accounts for


def linearise(parameters: Parameters, amounts: Amounts) -> Linearised:
    """`amounts` are positive arrays."""
    log_overlapping = np.log([amounts.flops, amounts.bytes, amounts.steps])
    log_overlapping += [[parameters.flops], [parameters.bytes], [parameters.steps]]
    busy = _log_norm(log_overlapping, parameters.device_norm)
    launch_ms, busy_ms = np.exp(parameters.launch), np.exp(busy.value)
    waves_ms = np.exp(parameters.waves) * amounts.waves
    split_steps_ms = np.exp(parameters.split_steps) * amounts.split_steps
    costs_ms = np.exp(parameters.costs)[:, None] * amounts.costs
    device_ms = launch_ms + busy_ms + waves_ms + split_steps_ms + costs_ms.sum(axis=0)
    log_host_ms = np.full(len(device_ms), parameters.host)
    latency = _log_norm(np.array([log_host_ms, np.log(device_ms)]), parameters.host_norm)

    host_share, device_share = latency.shares
    share_a_ms = device_share / device_ms
    flops_share, bytes_share, steps_share = share_a_ms * busy_ms * busy.shares
    gradient = Parameters(
        host=host_share,
        host_norm=latency.by_p,
        device_norm=share_a_ms * busy_ms * busy.by_p,
        launch=share_a_ms * launch_ms,
        flops=flops_share,
        bytes=bytes_share,
        steps=steps_share,
        waves=share_a_ms * waves_ms,
        split_steps=share_a_ms * split_steps_ms,
        costs=share_a_ms * costs_ms,
    )
    return Linearised(latency.value, gradient)


def to_backbone(parameters: Parameters, amounts: Amounts) -> Backbone:
    """A cost that never varied among the measured `amounts` is only more launch time."""
    linear = Parameters.of(np.exp(parameters.stacked()))
    is_constant = np.ptp(amounts.costs, axis=1) == 0
    constant_ms = linear.costs[is_constant] @ amounts.costs[is_constant].max(axis=1)
    return Backbone(
        host_ms=linear.host,
        host_norm=1 + linear.host_norm,
        device_norm=1 + linear.device_norm,
        launch_ms=linear.launch + constant_ms,
        flop_ms=linear.flops,
        byte_ms=linear.bytes,
        step_ms=linear.steps,
        wave_ms=linear.waves,
        split_step_ms=linear.split_steps,
        cost_ms=np.where(is_constant, 0, linear.costs),
    )


class LogNorm(NamedTuple):
    value: Floats
    shares: Floats  # its derivative by the logarithm of each term
    by_p: Floats  # its derivative by log(p - 1)


def _log_norm(log_terms: Floats, log_p_less_one: float) -> LogNorm:
    """The logarithm of the p-norm of [terms, shapes]."""
    p, greatest = 1 + np.exp(log_p_less_one), log_terms.max(axis=0)
    powers = np.exp(p * (log_terms - greatest))
    total = powers.sum(axis=0)
    value, shares = greatest + np.log(total) / p, powers / total
    return LogNorm(value, shares, ((shares * log_terms).sum(axis=0) - value) * (1 - 1 / p))
