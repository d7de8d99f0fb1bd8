"""Fitting a series' latency model, step by step."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from perfdb.core.op import Columns, Op
from perfdb.model.arrays import Floats, Rows
from perfdb.model.latency.backbone import Amounts, PowerLaws, amounts_of, linearise, to_backbone
from perfdb.model.latency.backbone_fit import fit_backbone, fit_power_laws
from perfdb.model.latency.coordinates import shapes_at, take
from perfdb.model.latency.grid import Grid, choose_grid, nodes_of_shapes
from perfdb.model.latency.intervals import (
    Intervals,
    calibrate,
    choose_probes,
    local_scales,
    node_distances,
    regress_sds,
)
from perfdb.model.latency.lattice import Bumps, Lattice
from perfdb.model.latency.model import Domain, Fit, Measurements, Skew
from perfdb.model.latency.process.hyperparameters import learn_covariance
from perfdb.model.latency.process.inputs import FIXED, Inputs, inputs_of
from perfdb.model.latency.process.posterior import Normal, posterior
from perfdb.model.latency.repeats import DistinctShapes, combine_repeats, find_spikes
from perfdb.model.latency.roughness import Margins, margins_needed, off_grid, roughness_of_series

AMOUNT_RANGE = (1e-9, 1e150)  # so that logarithms and squares are finite, even of shapes that cannot exist
COVERED_WORK = 1.1  # a shape with more than this of the most work measured is beyond the data
LONE_SHAPE_HALF_WIDTH = 0.2  # one shape shows nothing of the noise
REPEAT_MARGIN = 1.05  # by which a measured shape's interval exceeds the spread of its repeats
MIN_GROWTH = 0.25  # of the backbone's, that the surface keeps beyond the data
DRIFT, FEW_SHAPES_DRIFT = 0.3, 0.5  # see `Fit.drift`; the second falls with the root of the shapes' number


class ProcessFit(NamedTuple):
    """What the Gaussian process makes of the residuals."""

    leave_one_out: Normal
    node_means: Floats
    intervals: Intervals


def fit(op: Op, columns: Columns, latency_ms: Floats) -> Fit:
    """`columns` has an entry a row. Repeats count as their median."""
    # The matrices are small, and the thread pools of numpy and scipy fight over the cores: 3 times slower.
    with threadpool_limits(1, "blas"):
        return _fit(op, combine_repeats(op, columns, latency_ms))


def _fit(op: Op, shapes: DistinctShapes) -> Fit:
    coordinates, log_coordinates = shapes.coordinates, np.log2(shapes.coordinates)
    log_ms = np.log(shapes.latency_ms) - (np.log(op.steps(shapes.columns)) if op.steps else 0)

    # The backbone, and the residuals that it leaves.
    power_laws = PowerLaws(np.empty(0), np.empty(0)) if op.work else fit_power_laws(log_coordinates, log_ms)
    amounts = _amount_arrays(op, shapes.columns, coordinates, power_laws)
    parameters = fit_backbone(amounts, log_ms, has_work=op.work is not None)
    at_shapes = linearise(parameters, amounts)
    residuals = log_ms - at_shapes.log_ms

    # The Gaussian process, at the nodes of a grid.
    grid = choose_grid(coordinates)
    nodes = grid.nodes()
    with np.errstate(all="ignore"):  # a grid's corners may be shapes that cannot exist
        node_amounts = _amount_arrays(op, shapes_at(op, take(shapes.columns, 0), nodes), nodes, power_laws)
    at_nodes = linearise(parameters, node_amounts)
    inputs, node_inputs = inputs_of(coordinates, amounts, at_shapes), inputs_of(nodes, node_amounts, at_nodes)
    process = _fit_process(log_coordinates, inputs, residuals, np.log2(nodes), node_inputs)

    # A lattice of its results, made to pass through every measurement but the spikes.
    is_spike = find_spikes(shapes, residuals, *process.leave_one_out)
    trusted = np.where(is_spike, process.leave_one_out.mean, residuals)
    node_of_shape = nodes_of_shapes(grid, coordinates)
    lattice = _tabulate(grid, process, shapes, trusted, node_of_shape)
    lattice = _keep_growing(lattice, at_nodes.log_ms, coordinates.max(axis=0))
    between_nodes = np.flatnonzero(node_of_shape < 0)
    missed = trusted[between_nodes] - lattice.at(coordinates[between_nodes]).residual
    own_margins = _own_margins(lattice, process, coordinates, residuals, np.flatnonzero(off_grid(op, shapes)))

    return Fit(
        measurements=Measurements(coordinates, shapes.latency_ms, shapes.repeat_ratio, is_spike),
        domain=Domain(
            lowest=coordinates.min(axis=0),
            highest=coordinates.max(axis=0),
            max_flops=COVERED_WORK * amounts.flops.max(),
            max_bytes=COVERED_WORK * amounts.bytes.max(),
        ),
        backbone=to_backbone(parameters, amounts),
        power_laws=power_laws,
        lattice=lattice,
        bumps=Bumps.at_rows(log_coordinates, between_nodes, missed),
        skew=process.intervals.skew,
        roughness=roughness_of_series(op, coordinates, lattice, own_margins),
        drift=DRIFT + FEW_SHAPES_DRIFT / len(coordinates) ** 0.5,
    )


def _amount_arrays(op: Op, columns: Columns, coordinates: Floats, power_laws: PowerLaws) -> Amounts:
    def as_array(amount: Any) -> Floats:
        least, most = AMOUNT_RANGE
        at_least: Floats = np.fmax(np.broadcast_to(amount, len(coordinates)), least)  # NaN too becomes that
        return at_least.clip(max=most)

    *others, costs = amounts_of(op, columns, coordinates, power_laws)
    cost_arrays = np.reshape([as_array(cost) for cost in costs], (-1, len(coordinates)))
    return Amounts._make([*map(as_array, others), cost_arrays])


def _fit_process(
    log_coordinates: Floats, inputs: Inputs, residuals: Floats, log_nodes: Floats, node_inputs: Inputs
) -> ProcessFit:
    if len(residuals) == 1:
        width = np.full(1, LONE_SHAPE_HALF_WIDTH)
        return ProcessFit(Normal(residuals, width), residuals, Intervals(width, width, Skew(0.0, 0.0)))
    covariance = learn_covariance(log_coordinates, inputs, residuals)
    distances = node_distances(log_nodes, log_coordinates)
    leave_one_out, at_nodes = posterior(covariance, inputs, residuals, node_inputs, choose_probes(distances))
    node_sds = regress_sds(at_nodes.sd, covariance.noise(node_inputs), node_inputs.regimes[FIXED], distances)
    errors = residuals - leave_one_out.mean
    row_scales, node_scales = local_scales(errors / leave_one_out.sd, inputs, node_inputs)
    intervals = calibrate(errors, leave_one_out.sd * row_scales, node_sds * node_scales, distances)
    return ProcessFit(leave_one_out, at_nodes.mean, intervals)


def _tabulate(
    grid: Grid, process: ProcessFit, shapes: DistinctShapes, trusted: Floats, node_of_shape: Rows
) -> Lattice:
    """A node that was measured takes its own residual, and an interval that holds its repeats."""
    row_half_widths, node_half_widths, skew = process.intervals
    greatest_shift = abs(skew.share) * skew.max_half_width
    holding_repeats = REPEAT_MARGIN * shapes.spread + greatest_shift * (shapes.repeats > 1)
    residuals, half_widths = process.node_means.astype(np.float32), node_half_widths.astype(np.float32)
    is_node = node_of_shape >= 0
    residuals[node_of_shape[is_node]] = trusted[is_node]
    half_widths[node_of_shape[is_node]] = np.maximum(row_half_widths, holding_repeats)[is_node]
    return Lattice(grid, residuals, half_widths)


def _keep_growing(lattice: Lattice, log_backbone: Floats, highest: Floats) -> Lattice:
    """Past the highest measured value of an axis, the residual may not undo the backbone's growth."""
    grid = lattice.grid
    residuals, log_backbone = lattice.residuals.reshape(grid.shape).copy(), log_backbone.reshape(grid.shape)
    for dimension, (axis, knots) in enumerate(zip(grid.axes, grid.knots, strict=True), start=1):
        along, backbone_along = np.moveaxis(residuals, dimension, 0), np.moveaxis(log_backbone, dimension, 0)
        for knot in np.flatnonzero(knots > highest[axis]):
            growth = backbone_along[knot] - backbone_along[knot - 1]
            least = along[knot - 1] - (1 - MIN_GROWTH) * growth
            along[knot] = np.where(growth >= 0, np.maximum(along[knot], least), along[knot])
    return replace(lattice, residuals=residuals.ravel())


def _own_margins(
    lattice: Lattice, process: ProcessFit, coordinates: Floats, residuals: Floats, odd_rows: Rows
) -> Margins | None:
    """What the series' shapes off the grid need, if it has any.

    Each counts with the greater of its two errors: the process's, and that of the lattice's interpolation.
    """
    if not len(odd_rows):
        return None
    served = lattice.at(coordinates[odd_rows])
    of_process = (residuals - process.leave_one_out.mean)[odd_rows]
    of_lattice = residuals[odd_rows] - served.residual
    errors = np.where(np.abs(of_lattice) > np.abs(of_process), of_lattice, of_process)
    # Where such a shape is a node, its own interval is wider than that of a fresh shape beside it.
    unmeasured = replace(lattice, half_widths=process.intervals.node_half_widths.astype(np.float32))
    half_widths = np.minimum(served.half_width, unmeasured.at(coordinates[odd_rows]).half_width)
    return margins_needed(errors - process.intervals.skew.shift(half_widths), half_widths)
