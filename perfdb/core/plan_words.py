"""Deployments in words for those who have not read the manual. The report and the explorer share them."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from perfdb.core.capacity import Simulation
from perfdb.core.errors import counted
from perfdb.core.plans import Option, Pool, Statistic, engine_of, rounded, types_of

NOTABLE_SHARE = 0.1  # of GPU time that is extrapolated
HOURS_A_MONTH = 730
WORDED_APART = (
    "router",
    "prefill_device",
    "gemm_dtype",
    "moe_dtype",
    "kv_cache_dtype",
)  # from other settings
SPLITS = {
    "tp": "tp_size",
    "dp": "attention_dp_size",
    "moe_tp": "moe_tp_size",
    "ep": "moe_ep_size",
    "pp": "pp_size",
}
LATENCIES = {
    "ttft": "Time to first token",
    "tpot": "Time for each later token",
    "itl": "Gap between tokens",
    "e2e": "End-to-end time",
}
TERMS = {
    "token": "The unit in which a model reads and writes text: about three quarters of an English word.",
    "TTFT": "Time to first token: from a request's arrival, through the queue and its prompt.",
    "TPOT": "Time per output token: a request's mean time for each token after its first.",
    "ITL": "Inter-token latency: each gap between two tokens of a request. A prompt in the same step makes "
    "it long.",
    "p50, p90, p99": "The latency that 50%, 90% or 99% of requests stay within.",
    "replica": "One copy of the model, on GPUs of its own.",
    "router": "What picks the replica that a request goes to.",
    "aggregated": "Each replica both reads prompts (prefill) and writes tokens (decode).",
    "disaggregated": "Prefill replicas read the prompts, and send their cache to decode replicas.",
    "tp, pp": "The GPUs of a replica that share each layer (tensor parallelism), and its stages of layers "
    "(pipeline).",
    "dp": "The groups of a replica's GPUs that each run attention for their own requests.",
    "ep, moe_tp": "The GPUs that share the set of experts, and those that share each expert.",
    "cache": "The GPU memory that holds the keys and values of running requests, and of earlier ones while "
    "there is room.",
    "session": "A conversation. Each of its turns is a request whose prompt starts with the turns before.",
    "preemption": "A running request is put back in the queue, because the cache is full.",
    "rejected": "A request is turned away if it is longer than max_model_len, or can never fit in the cache.",
    "calibration": "A correction of the predictions, fitted to benchmarks of a real server.",
}


class Evidence(NamedTuple):
    """One reason to trust a figure, or to doubt it."""

    label: str
    kind: Literal["good", "info", "warning"]
    meaning: str


def evidence_of(found: Option | Simulation) -> list[Evidence]:
    fields = found.query if isinstance(found, Option) else found.deployment
    is_borrowed = found.borrowed if isinstance(found, Option) else "borrow" in fields
    reasons = []
    if is_borrowed:
        meaning = "This GPU was not measured in full, so its speed is estimated from other GPUs."
        reasons.append(Evidence("borrowed", "warning", meaning))
    if name := fields.get("calibration"):
        meaning = f"The simulation is corrected by benchmarks of a real server, stored as {name}."
        reasons.append(Evidence("calibrated", "good", meaning))
    if found.validated:
        meaning = "Real runs have checked this kind of model, GPU and engine, with the features in use."
        reasons.append(Evidence("validated", "good", meaning))
    else:
        meaning = f"No real run has checked {'; '.join(found.unchecked)}."
        reasons.append(Evidence("unvalidated", "warning", meaning))
    share = found.extrapolated_share
    meaning = f"Of the GPUs' time, {percent(share)} goes to work of sizes beyond those that were measured."
    kind: Literal["info", "warning"] = "info" if share < NOTABLE_SHARE else "warning"
    return [*reasons, Evidence(f"{percent(share)} extrapolated", kind, meaning)]


def option_words(option: Option) -> dict[str, Any]:
    spares = f", {option.spare_replicas} of {'each' if option.pools[1:] else 'them'} spare"
    is_routed = any(pool.workers > 1 for pool in option.pools)
    return {
        "hardware": _with_times_sign(option.hardware),
        "replicas": " + ".join(map(_replicas, option.pools)) + spares * bool(option.spare_replicas),
        "router": f"{option.router} router" * is_routed,
        "engine": engine_of(option),
        "types": types_of(vars(option)),
        "settings": ", ".join(each for each in option.settings if each.split()[0] not in WORDED_APART),
        "doubt": option.doubt and f"Its size is a guess, as it rests on {option.doubt}.",
        "evidence": [each._asdict() for each in evidence_of(option)],
    }


def deployment_words(deployment: Mapping[str, Any], release: str | None) -> str:
    """Names the engine and the types of a result's `deployment`."""
    engine = " ".join(filter(None, (deployment["framework"], release)))
    return f"{engine} · {types_of(deployment)}"


def run_words(run: Simulation) -> str:
    """Names a simulation's model and GPUs."""
    fields: Mapping[str, Any] = run.deployment
    hardware = f"{run.gpus} x {fields['device']}"
    if "prefill_device" in fields:
        decoding = math.prod(fields[name] for name in ("replicas", "tp_size", "attention_dp_size", "pp_size"))
        hardware = f"{run.gpus - decoding} x {fields['prefill_device']} + {decoding} x {fields['device']}"
    return f"{fields['model']} on {_with_times_sign(hardware)}"


def _with_times_sign(hardware: str) -> str:
    return hardware.replace(" x ", " \N{MULTIPLICATION SIGN} ")


def margin_words(headroom: float, spare_replicas: int) -> str:
    """Says what else the limits hold under, if anything."""
    margins = [f"at {100 * headroom:g}% more traffic"] * bool(headroom)
    margins += [f"with {counted(spare_replicas, 'replica')} of each pool down"] * bool(spare_replicas)
    return f"The limits also hold {' '.join(margins)}." if margins else ""


def latency_words(latency: Statistic) -> tuple[str, str]:
    """Returns what a latency is, and for whom, such as "Time to first token" and "for 99% of requests"."""
    statistic, name = latency.name.lower().split(" ", 1)
    share = f"for {statistic[1:]}% of {'tokens' if name == 'itl' else 'requests'}"
    return LATENCIES[name], "on average" if statistic == "mean" else share


def _replicas(pool: Pool) -> str:
    sizes = {name: getattr(pool, field) or 1 for name, field in SPLITS.items()}
    splits = " ".join(f"{name}{size}" for name, size in sizes.items() if size > 1)
    replicas = counted(pool.workers, "replica" if pool.role == "both" else f"{pool.role} replica")
    return f"{replicas} of {counted(pool.gpus // pool.workers, 'GPU')}" + f" ({splits})" * bool(splits)


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    text = f"{share:.0%}"
    return "under 1%" if text == "0%" and share else "over 99%" if text == "100%" and share < 1 else text


def money(amount: float) -> str:
    return rounded(amount) if not 0.1 <= amount < 1000 else f"{amount:,.2f}"
