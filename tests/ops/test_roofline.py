"""An op's `work` is the least that a call must do, so no real measurement may beat its roofline."""

from functools import cache

import numpy as np

from perfdb.core.devices import find_device
from perfdb.kernels.moe.config import layer_of
from perfdb.kernels.moe.routing import route
from perfdb.model.latency.roofline import floor_ms
from perfdb.model.ragged.model import equal_batches
from perfdb.ops import op_of
from tests.support.recorded import recorded


def test_no_bundled_row_beats_its_device_s_roofline(bundled):
    shares = {}
    stored = [series for series in bundled.catalog.now().series if series.rows]
    # NVIDIA's H100 tables do not say that their caches were cold, and some rows do beat the memory's speed.
    for series in (each for each in stored if each.key.timing != "unknown" or "L40S" in each.key.device):
        if (
            series.key.op_name == "moe"
        ):  # its work is a mean over routings; the next test takes the one that ran
            continue
        op, (columns, latency_ms) = op_of(series), bundled.models.rows_of(series)
        least_ms = floor_ms(op.work(equal_batches(op, columns)), find_device(series.key.device))
        shares[series.key] = (least_ms / latency_ms).max()
    assert max(shares.values()) > 0.9
    assert {key: share for key, share in shares.items() if share > 1} == {}


def test_no_bundled_trial_of_experts_is_faster_than_reading_those_that_its_routing_touched():
    shares = []
    for record in recorded("measured/h100_moe_trials"):
        point = dict(record.series.labels) | record.shape
        layer, device = layer_of(point), find_device(record.series.device)
        touched = touched_experts(layer.tokens, layer.experts, point["topk"], point["distribution"])
        weight_bytes = touched * 3 * layer.hidden * layer.width * (1 if layer.is_fp8 else 2)
        shares.append(weight_bytes / device.bandwidth_gbps / 1e6 / record.latency_ms)
    assert 0.8 < max(shares) < 1


@cache
def touched_experts(*routing):
    return np.unique(route(*routing)).size
