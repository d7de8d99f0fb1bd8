"""What a deployment costs."""

from collections.abc import Mapping
from typing import NamedTuple

from perfdb.core.devices import Device
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.names import match_key
from perfdb.serving.deployment import Deployment

Prices = float | Mapping[str, float] | None  # of a GPU-hour: one for all devices, or one for each


class Costs(NamedTuple):
    """Both are None without prices."""

    cost_per_hour: float | None
    cost_per_million_tokens: float | None  # of output


def price_of(prices: Prices, device: Device) -> float | None:
    if not isinstance(prices, Mapping):
        return prices
    for name, price in prices.items():
        if match_key("device", name) == match_key("device", device.name):
            return price
    raise PerfDBError(
        f"price_per_gpu_hour has no price for {device.name}, only for {listing(map(shown, prices))}"
    )


def cost_per_hour(deployment: Deployment, prices: Prices) -> float | None:
    costs = (group.gpus * (price_of(prices, group.replica.device) or 0) for group in deployment.groups)
    return sum(costs) or None


def costs_of(deployment: Deployment, prices: Prices, tokens_per_s: float) -> Costs:
    hourly = cost_per_hour(deployment, prices)
    return Costs(hourly, hourly / 3600 / tokens_per_s * 1e6 if hourly and tokens_per_s else None)
