"""What a plan is asked for: the load, the limits, and the devices with their prices."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from perfdb.core.devices import Device
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.limits import MAX_OUTPUT_TOKENS, MAX_PLAN_REQUESTS, MAX_REQUESTS
from perfdb.core.names import match_key
from perfdb.service.capacity.checkpoints import checkpoint_of
from perfdb.service.capacity.devices import device_of
from perfdb.service.capacity.fields import PlanFields
from perfdb.service.capacity.workloads import DEFAULT_REQUESTS, workload_of
from perfdb.service.query.catalog import Snapshot
from perfdb.serving.models.checkpoints.checkpoint import Checkpoint
from perfdb.serving.planner.demand import Demand, demand_of, enough_requests
from perfdb.serving.workloads.synthetic import synthetic
from perfdb.serving.workloads.workload import Workload

# A made-up load lasts this many times a request's life, so that most requests meet a server that has filled.
LIFETIMES = 8
NEED_A_LOAD = ("num_requests", "rate_multiplier", "burstiness", "prefix_len", "max_e2e_ms")


class Platform(NamedTuple):
    """A device and an engine. `given_device` is the name or mapping in the query."""

    device: Device
    given_device: str | dict[str, Any]
    framework: str
    price_per_gpu_hour: float | None


@dataclass(frozen=True)
class Brief:
    fields: PlanFields
    checkpoint: Checkpoint
    platforms: list[Platform]
    workload: Workload  # with no load, only a sample of the lengths
    demand: Demand
    has_front: bool  # the query is of `estimate`'s kind: made-up lengths, and limits on mean TTFT and TPOT

    @property
    def has_load(self) -> bool:
        return has_load(self.fields)

    def lasting(self, lifetime_s: float) -> "Brief":
        """With a made-up load that is long enough for requests of this life, unless its length was given."""
        fields = self.fields
        if fields.requests is not None or fields.num_requests or not self.demand.requests_per_s:
            return self
        count = max(enough_requests(fields.limits), LIFETIMES * lifetime_s * self.demand.requests_per_s)
        count = min(math.ceil(count / 100) * 100, MAX_REQUESTS, MAX_OUTPUT_TOKENS // (fields.osl or 1))
        fields = fields.model_copy(update={"num_requests": max(1, count)})
        return replace(self, fields=fields, workload=workload_of(fields))


def brief_of(fields: PlanFields, snapshot: Snapshot) -> Brief:
    checkpoint = checkpoint_of(fields.model, fields.gemm_dtype, fields.moe_dtype)
    devices = {device_of(given, snapshot): given for given in fields.device}
    frameworks = dict.fromkeys(match_key("framework", name) for name in fields.framework)
    platforms = [
        Platform(device, given, framework, _price(fields.price_per_gpu_hour, device))
        for device, given in devices.items()
        for framework in frameworks
    ]
    workload = _workload(fields)
    if (fields.requests is not None or fields.num_requests) and len(workload) * len(
        platforms
    ) > MAX_PLAN_REQUESTS:
        raise PerfDBError(
            f"{len(workload):,} requests on each of {len(platforms)} pairs of device and engine are "
            f"over a plan's limit of {MAX_PLAN_REQUESTS:,} in all; give fewer with num_requests, or the "
            "trace's busiest part",
            "too_large",
        )
    demand = demand_of(workload, fields.limits, fields.prefix_caching is not False)
    has_front = fields.requests is None and not _beyond_estimates(fields)
    return Brief(fields, checkpoint, platforms, workload, demand, has_front)


def has_load(fields: PlanFields) -> bool:
    return bool(fields.requests is not None or fields.requests_per_s or fields.concurrency)


def _workload(fields: PlanFields) -> Workload:
    if fields.requests is not None:
        return workload_of(fields)
    if missing := [name for name in ("isl", "osl") if not getattr(fields, name)]:
        raise PerfDBError(f"plan needs {listing(missing)}, or a trace as requests")
    if not has_load(fields):
        if names := _beyond_estimates(fields):
            raise PerfDBError(f"{listing(names)} needs a load: give requests_per_s, concurrency or requests")
        return synthetic(fields.isl or 1, fields.osl or 1, DEFAULT_REQUESTS, range_ratio=fields.range_ratio)
    if fields.num_requests or fields.concurrency:
        return workload_of(fields)
    count = max(2, min(DEFAULT_REQUESTS, MAX_OUTPUT_TOKENS // (fields.osl or 1)))
    return workload_of(fields.model_copy(update={"num_requests": count}))


def _beyond_estimates(fields: PlanFields) -> list[str]:
    return [*(name for name in NEED_A_LOAD if name in fields.model_fields_set), *(fields.model_extra or ())]


def _price(prices: float | Mapping[str, float] | None, device: Device) -> float | None:
    if not isinstance(prices, Mapping):
        return prices
    for name, price in prices.items():
        if match_key("device", name) == match_key("device", device.name):
            return price
    raise PerfDBError(
        f"price_per_gpu_hour has no price for {device.name}, only for {listing(map(shown, prices))}"
    )
