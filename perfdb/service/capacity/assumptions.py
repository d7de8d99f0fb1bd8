"""What a plan was asked, in sentences, so that it can be read without its query."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from perfdb.core.errors import counted, listing
from perfdb.core.plan_words import margin_words, money
from perfdb.core.plans import Plan, rounded
from perfdb.service.capacity.fields import PlanFields
from perfdb.serving.models.checkpoints.checkpoint import CONFIG_FILE, Checkpoint
from perfdb.serving.workloads.workload import Workload

NO_MARGIN = "None. With more traffic than this, or with a GPU down, the limits may not hold."
# Any other field that the query gives is listed by its title.
IN_SENTENCES = {
    *("model", "device", "framework", "max_gpus", "gpus", "price_per_gpu_hour", "headroom", "spare_replicas"),
    *("requests", "isl", "osl", "requests_per_s", "sessions_per_s", "concurrency", "rate_multiplier"),
}


def with_assumptions(plan: Plan, fields: PlanFields, checkpoint: Checkpoint, workload: Workload) -> Plan:
    model = fields.model_path or "the given model" if checkpoint.name == CONFIG_FILE else checkpoint.name
    assumptions = {
        "Traffic": f"{_lengths(fields, workload)} {_arrivals(fields, workload)}",
        "Limits": _limits(fields),
        "Margin": margin_words(fields.headroom, fields.spare_replicas) or NO_MARGIN,
        "Hardware": _hardware(fields),
        "Prices": _prices(fields.price_per_gpu_hour),
        "Also given": "; ".join(_others(fields)),
    }
    stated = {topic: text for topic, text in assumptions.items() if text}
    return replace(plan, aim=_aim(fields, model), assumptions=stated)


def _has_arrivals(fields: PlanFields) -> bool:
    return fields.requests is not None or any(
        (fields.requests_per_s, fields.sessions_per_s, fields.concurrency)
    )


def _aim(fields: PlanFields, model: str) -> str:
    is_priced = fields.price_per_gpu_hour is not None
    if fields.gpus:
        aim = f"The most traffic that {counted(fields.gpus, 'GPU')} can carry for"
    elif _has_arrivals(fields):
        aim = f"The {'cheapest' if is_priced else 'smallest'} deployment of"
    else:
        aim = "The cheapest tokens of" if is_priced else "The most tokens a GPU from"
    return f"{aim} {model}{' within your limits' if fields.limits else ', with no limit on latency'}"


def _lengths(fields: PlanFields, workload: Workload) -> str:
    kind = "Made-up requests" if fields.requests is None else f"A log of {counted(len(workload), 'request')}"
    if workload.sessions:
        turns = len(workload) / workload.is_first_turn.sum()
        kind += f", in conversations of {rounded(turns)} turns on average"
    isl, osl = (rounded(float(np.mean(lengths))) for lengths in (workload.isl, workload.osl))
    return f"{kind}. The mean request has a prompt of {isl} tokens and an answer of {osl}."


def _arrivals(fields: PlanFields, workload: Workload) -> str:
    if fields.gpus or not _has_arrivals(fields):
        return "They arrive as fast as the GPUs can take them within the limits."
    if fields.concurrency:
        return f"Each of {counted(fields.concurrency, 'user')} sends a request when the last is answered."
    times = fields.rate_multiplier or 1
    if fields.sessions_per_s:
        return f"New conversations begin at {rounded(fields.sessions_per_s * times)} a second on average."
    rate = fields.requests_per_s * times if fields.requests_per_s else workload.requests_per_s
    if not rate:
        return "They all arrive at once."
    if fields.requests is None:
        return f"They arrive at random, {rounded(rate)} a second on average."
    pace = "as in the log" if times == 1 and not fields.requests_per_s else "which is not the log's own pace"
    return f"They arrive at {rounded(rate)} a second on average, {pace}."


def _limits(fields: PlanFields) -> str:
    limits = [f"{metric.name} within {limit_ms:,g} ms" for metric, limit_ms in fields.limits.items()]
    return (
        f"Users must get {listing(limits, separator=' and ')}."
        if limits
        else "None was set, so users may have to wait long."
    )


def _hardware(fields: PlanFields) -> str:
    size = counted(fields.gpus, "GPU") if fields.gpus else f"up to {counted(fields.max_gpus, 'GPU')}"
    return f"The search covered {size} of {_shown(fields.device)}, running {_shown(fields.framework)}."


def _prices(prices: float | Mapping[str, float] | None) -> str:
    if prices is None:
        return "None was given, so all GPUs count alike."
    each = (
        listing(f"{money(price)} for {device}" for device, price in prices.items())
        if isinstance(prices, Mapping)
        else money(prices)
    )
    return f"One GPU for an hour costs {each}. Costs are in that currency, and count nothing but the GPUs."


def _others(fields: PlanFields) -> Iterator[str]:
    for name, field in PlanFields.model_fields.items():
        value = getattr(fields, name)
        if name not in IN_SENTENCES and not name.endswith("_ms") and value not in (None, field.default):
            yield f"{field.title}: {_shown(value)}"


def _shown(value: Any) -> str:
    match value:
        case list() | tuple():
            return " or ".join(map(_shown, value))
        case Mapping():
            return str(value.get("name"))  # of a described device
        case bool():
            return "on" if value else "off"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:,g}"
    return str(value)
