"""What the capacity calls answer with."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from perfdb.core.results import Readable

if TYPE_CHECKING:
    import pandas as pd

Prior = Literal["tables", "borrowed", "roofline"]  # what gives the times of kernels


@dataclass(frozen=True)
class Part:
    """The time that one op takes in one step, over all layers. `series` is the table that gave it."""

    step: Literal["prefill", "decode"]
    name: str
    op_name: str | None
    latency_ms: float
    source: Literal["measured", "interpolated", "extrapolated", "borrowed", "formula"]
    series: dict[str, str] | None


@dataclass(frozen=True)
class Memory:
    """What one GPU holds. `kv_cache_gib` is that of the running requests at their full length."""

    weights_gib: float
    kv_cache_gib: float
    workspace_gib: float
    total_gib: float
    usable_gib: float
    cache_room_gib: float  # what the weights and the workspace leave of usable_gib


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
    deployment: dict[str, str | int | float | bool]
    breakdown: list[Part]
    warnings: list[str]


@dataclass(frozen=True)
class Latency:
    """Over requests. `low_ms` to `high_ms` is a 90% interval for the mean of a real run."""

    mean_ms: float
    p50_ms: float
    p90_ms: float
    p99_ms: float
    low_ms: float
    high_ms: float


@dataclass(frozen=True)
class LimitCheck:
    """A limit beside the run's own figure. `measured_ms` is None if no request has that latency."""

    name: str  # such as "p99 TTFT"
    limit_ms: float
    measured_ms: float | None
    is_met: bool  # never in a run that is overloaded, or too short to tell
    sustained_ms: float | None = None  # when a short load goes on until the queues have settled


@dataclass(frozen=True)
class SessionMetrics:
    """What came of a load's sessions. A request that is in none counts as a session of one turn."""

    count: int
    completed: int  # all of whose turns were served
    mean_turns: float
    max_turns: int
    duration: Latency | None  # of those completed, from sending the first turn to the last token
    first_ttft: Latency | None  # None if no such turn was served
    later_ttft: Latency | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Metrics(Readable):
    """What a simulated and a measured run both have. Rates are from the first arrival to the last token."""

    ttft: Latency
    tpot: Latency | None  # None if no request has a second token
    itl: Latency | None  # the gaps between a request's tokens, over all tokens
    e2e: Latency
    requests_per_s: float
    tokens_per_s: float  # of output
    goodput_requests_per_s: float  # of the requests that meet every limit
    share_within_limits: float  # of all requests, also those that were not served
    limits: list[LimitCheck]  # over the whole run; one with no percentile is on the mean
    duration_s: float
    completed: int
    overloaded: bool  # the queue only grows, so a longer run would have longer latencies
    warnings: list[str]
    requests: "pd.DataFrame" = field(repr=False)
    timeline: "pd.DataFrame" = field(repr=False)
    sessions: SessionMetrics | None = None  # None if the load has none
    # Each limit, in a steady state. None with no limits, and for a measured run that only was too short.
    meets_limits: bool | None = None
    settled: bool = True  # the load lasted, or could be repeated, long enough to tell


@dataclass(frozen=True, eq=False, kw_only=True)
class Simulation(Metrics):
    """What a deployment does with a workload."""

    tokens_per_s_per_gpu: float
    rejected: int  # these exceed max_model_len, or can never fit in the cache
    kv_cache_tokens: int  # of one attention rank, as the engine's log counts them
    gpu_cache_gib: float  # of all the GPUs of a replica that computes prompts, to set beside host_cache_gib
    preemptions: int
    mean_cache_use: float  # the share of the cache that running requests hold
    peak_cache_use: float  # on the fullest attention rank
    cache_hit_rate: float  # the share of prompt tokens found in the prefix cache, in either tier
    gpu_cache_hit_rate: float  # this and the next add up to that
    host_cache_hit_rate: float
    best_cache_hit_rate: float | None  # of one endless cache for all replicas; None if caching is off
    gpus: int
    validated: bool
    extrapolated_share: float  # of the GPU's time, that priced beyond the tables' shapes
    deployment: dict[str, str | int | float | bool]
    steady_requests_per_s: float = 0  # as a plan gives it: the rate of arrival, if that is kept up with
    steady_tokens_per_s_per_gpu: float = 0
    cost_per_hour: float | None = None  # with price_per_gpu_hour
    cost_per_million_tokens: float | None = None  # of output, at the steady rate
    steps: "pd.DataFrame | None" = field(default=None, repr=False)  # with record_steps
    unchecked: list[str] = field(default_factory=list)  # why it is not validated


@dataclass(frozen=True, eq=False, kw_only=True)
class BenchResult(Metrics):
    """What a running server did with a workload. What the server does not tell is None."""

    url: str  # with no credentials
    model: str  # as the server names it
    deployment: dict[str, str | int | float | bool]  # the settings that the server tells
    concurrency: int | None  # the clients of a closed loop
    paced: bool  # those clients also kept to a rate
    failed: int
    failures: dict[str, int]  # how many failed for each cause
    rejected: int  # of the failed, those that the server refused as they were, as beyond its context
    interrupted: bool  # by Ctrl-C; the requests that it cut off have an error, but have not failed
    cache_hit_rate: float | None
    gpu_cache_hit_rate: float | None
    host_cache_hit_rate: float | None
    host_copy_gbps: float | None  # of its loads from the host cache, for each GPU
    preemptions: int | None
    gpus: int | None  # of the deployment that was given
    tokens_per_s_per_gpu: float | None
    processes: int  # of the client
    token_ids: bool  # prompts were sent as ids, so TTFT lacks the time to tokenize them
    client_limited: bool  # the client did not keep up, so the latencies are not the server's alone
    predicted: Simulation | None = field(repr=False)  # of the same load, on the deployment that was given
    tokens: "pd.DataFrame" = field(repr=False)  # each token's request, time_s and gap_ms


@dataclass(frozen=True)
class Comparison:
    """One figure of a measured run, beside the simulation's before and after calibration."""

    result: str
    figure: str
    measured_ms: float
    before_ms: float
    after_ms: float


@dataclass(frozen=True)
class Curve:
    """Factors on a part of a step's time, by its size. The runs had steps from `measured[0]` to `[1]`."""

    sizes: list[int]
    factors: list[float]
    measured: list[int]  # empty if they had none


@dataclass(frozen=True)
class Calibration(Readable):
    """A correction fitted to measured runs. Errors are means over `comparisons`, in percent."""

    name: str
    constants: dict[str, float]
    default_constants: dict[str, float]
    error_before_pct: float
    error_after_pct: float
    ttft_range: list[float]  # a real run's latency over the simulated one: a 90% interval
    tpot_range: list[float]
    comparisons: list[Comparison]
    deployment: dict[str, str | int | float | bool]
    warnings: list[str]
    prior: Prior = "tables"
    curves: dict[str, Curve] = field(default_factory=dict)
    settings: dict[str, str | int | float | bool] = field(default_factory=dict)  # a query's defaults under it
    caveats: list[str] = field(default_factory=list)  # the warnings that go with every answer
