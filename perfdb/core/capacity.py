"""What `estimate` and `plan` answer with."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from perfdb.core.results import Readable

Mode = Literal["aggregated", "disaggregated"]
Role = Literal["both", "prefill", "decode"]


@dataclass(frozen=True)
class Part:
    """The time that one op takes in one step, over all layers. `series` is the table that gave it."""

    step: Literal["prefill", "decode"]
    name: str
    op_name: str | None
    latency_ms: float
    source: Literal["measured", "interpolated", "extrapolated", "formula"]
    series: dict[str, str] | None


@dataclass(frozen=True)
class Memory:
    """What one GPU holds. `kv_cache_gib` is that of the running requests at their full length."""

    weights_gib: float
    kv_cache_gib: float
    workspace_gib: float
    total_gib: float
    usable_gib: float


@dataclass(frozen=True)
class Estimate(Readable):
    """Mean latencies of one replica under a closed loop, each with a 90% interval for a real run."""

    ttft_ms: float
    ttft_low_ms: float
    ttft_high_ms: float
    tpot_ms: float
    tpot_low_ms: float
    tpot_high_ms: float
    tokens_per_s_per_gpu: float
    requests_per_s: float
    gpus: int
    running_batch_size: int
    memory: Memory
    deployment: dict[str, str | int]
    breakdown: list[Part]
    warnings: list[str]

    @classmethod
    def from_json(cls, body: Mapping[str, Any]) -> Self:
        nested = {"memory": Memory(**body["memory"]), "breakdown": [Part(**p) for p in body["breakdown"]]}
        return cls(**{**body, **nested})


@dataclass(frozen=True)
class Pool:
    """Identical workers, each a whole copy of the model. `memory_gib` is what one of their GPUs holds."""

    role: Role
    workers: int
    tp_size: int
    attention_dp_size: int
    moe_tp_size: int | None
    moe_ep_size: int | None
    batch_size: int
    memory_gib: float


@dataclass(frozen=True)
class Deployment:
    """One way to serve a workload. `validated` says whether its kind has been scored against real runs."""

    mode: Mode
    device: str
    gpus: int
    ttft_ms: float
    tpot_ms: float
    tokens_per_s_per_gpu: float
    requests_per_s: float
    validated: bool
    extrapolated_share: float  # of a step's GPU time, that priced beyond the tables' shapes
    pools: list[Pool]

    @classmethod
    def from_json(cls, body: Mapping[str, Any]) -> Self:
        return cls(**{**body, "pools": [Pool(**pool) for pool in body["pools"]]})


@dataclass(frozen=True)
class Plan(Readable):
    """Deployments that fit in memory and meet the limits.

    `front` trades TPOT against tokens a second per GPU, lowest TPOT first. `fewest_gpus` has the smallest
    deployment that carries the request rate for each device and mode, smallest first.
    """

    front: list[Deployment]
    fewest_gpus: list[Deployment]
    warnings: list[str]

    @classmethod
    def from_json(cls, body: Mapping[str, Any]) -> Self:
        front, fewest = ([Deployment.from_json(d) for d in body[name]] for name in ("front", "fewest_gpus"))
        return cls(front, fewest, body["warnings"])
