"""The fields of `estimate`, `simulate`, `plan` and `calibrate`. Flags, schemas and forms follow them."""

import difflib
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, WithJsonSchema, model_validator

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.plans import Mode, Target
from perfdb.core.values import (
    CHOICE,
    MAX_GPUS,
    MAX_LISTED,
    REAL,
    WHOLE,
    Checked,
    Count,
    CountOrZero,
    Described,
    Dtype,
    Gpus,
    Line,
    Positive,
    Prices,
    SeveralDescribed,
    Share,
    Switch,
    Text,
    Texts,
    parser_of,
)
from perfdb.service.query.frames import stated
from perfdb.serving.deployment import Router
from perfdb.serving.engines.settings import Settings
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.workloads.workload import Metric

Query = Mapping[str, Any]

MAX_PROFILE_S = 180.0
MAX_DELAY_S = 86_400.0
MAX_HEADROOM = 9  # ten times the traffic; a larger number was meant as a percentage
MAX_RESULTS = 64  # in one calibration
MAX_PROCESSES = 64  # of the client of a running server
_LIMIT = re.compile(
    r"max_(?P<latency>ttft|tpot|itl|e2e)(_p(?P<percentile>\d{1,2}([._]\d{1,3})?|100))?_ms", re.ASCII
)
_IMAGE = re.compile(r"\w[\w./:@-]*", re.ASCII)
_OBJECTS = {"type": "array", "items": {"type": "object"}}
_RESULT = {"anyOf": [{"type": "object"}, _OBJECTS]}

Limit = Annotated[Positive | None, Field(description="A limit on this percentile, in ms")]
_parse_limit = parser_of(Positive)

Seconds = Annotated[float, Field(ge=0, le=1e9), REAL]
Price = Annotated[
    Prices | None,
    Field(title="Price a GPU-hour", description="One price, or one for each device: H100=2.5,H200=3.2"),
]
RouterName = Annotated[Router, CHOICE]
ROUTER_HELP = "Picks a request's replica: round_robin, least_loaded, cache_aware or session_affinity"


def _optional(title: str, description: str) -> Any:
    return Field(None, title=title, description=description)


class Arguments(Checked):
    """The fields of one call. Give a default as `Field(default=...)`, the one form that editors see."""

    model_config = ConfigDict(frozen=True, extra="forbid", protected_namespaces=())
    call: ClassVar[str]
    also_takes: ClassVar[str] = ""  # ends a list of the fields

    @classmethod
    def parse(cls, query: Query) -> Self:
        """A field that is None or blank counts as omitted."""
        given = stated(query)
        if unknown := [name for name in given if not cls.takes(name)]:
            names = list(cls.model_json_schema()["properties"])
            close = difflib.get_close_matches(str(unknown[0]), names, 1, 0.8)
            hint = f" (is {close[0]} meant?)" if close else ""
            raise PerfDBError(
                f"{cls.call} has no field {listing(map(shown, unknown))}{hint}; "
                f"it takes {', '.join(names)}{cls.also_takes}"
            )
        required = [name for name, field in cls.model_fields.items() if field.is_required()]
        if missing := [name for name in required if name not in given]:
            raise PerfDBError(f"{cls.call} needs {listing(missing)}")
        return cls.model_validate(given)

    @classmethod
    def takes(cls, name: str) -> bool:
        return name in cls.model_fields


class _ModelFields(Arguments):
    """The model, its types and how it is split. They come first in schemas and forms."""

    model: Described = Field(title="Model", description="A built-in name, or a checkpoint's folder or config")
    version: Text | None = _optional("Engine version", "Of the engine; by default that of its newest tables")
    gemm_dtype: Dtype = _optional("Weights' type", "Type of the dense weights; by default the checkpoint's")
    moe_dtype: Dtype = _optional("Experts' type", "Type of the experts' weights; by default gemm_dtype")
    kv_cache_dtype: Dtype = _optional(
        "Cache's type", "Type of the cache; 16 bits unless the checkpoint declares one"
    )

    tp_size: Gpus | None = _optional(
        "Tensor parallelism, GPUs", "GPUs that share attention and the dense layers"
    )
    pp_size: Gpus | None = _optional("Pipeline stages", "Pipeline stages")
    attention_dp_size: Gpus | None = _optional(
        "Attention data parallelism, ranks", "Attention ranks, each with its own requests"
    )
    moe_tp_size: Gpus | None = _optional(
        "Experts' tensor parallelism, GPUs", "GPUs that share each expert's width"
    )
    moe_ep_size: Gpus | None = _optional("Expert parallelism, GPUs", "GPUs that share the set of experts")


class Fields(Settings[None], _ModelFields):
    """What all four calls take, but for the device and the engine."""

    borrow: Switch | None = _optional(
        "Borrow from other GPUs", "Whether other GPUs' rows stand in for tables that this one lacks"
    )
    calibration: Text | None = _optional("Calibration", "The name of a stored calibration")
    range_ratio: Share = Field(
        default=1.0,
        title="Shortest length, as a share",
        description="Synthetic lengths are uniform from this share of isl and osl up",
    )


class ReplicaFields(Fields):
    """Of one copy of a model, on one kind of GPU and one engine."""

    device: Described = Field(
        title="GPU", description="The GPU: a name, or a description as a mapping or JSON"
    )
    framework: Text = Field(
        title="Engine", description="The engine whose tables to use, such as trtllm, vllm or sglang"
    )


class DeploymentFields(ReplicaFields):
    """With `prefill_replicas`, the other sizes are those of the pool that decodes."""

    replicas: Gpus = Field(default=1, title="Replicas", description="Copies of the model")
    router: RouterName = Field(default="round_robin", title="Router", description=ROUTER_HELP)
    prefill_replicas: Gpus | None = _optional(
        "Prefill replicas", "Copies that only prefill, and send the cache to the others"
    )
    prefill_device: Described | None = _optional("Prefill GPU", "The prefill pool's GPU; by default device")
    prefill_tp_size: Gpus | None = _optional("Prefill tensor parallelism, GPUs", "The prefill pool's tp_size")
    prefill_pp_size: Gpus | None = _optional("Prefill pipeline stages", "The prefill pool's pp_size")
    prefill_attention_dp_size: Gpus | None = _optional(
        "Prefill attention ranks", "The prefill pool's attention_dp_size"
    )
    prefill_moe_tp_size: Gpus | None = _optional(
        "Prefill experts' tensor parallelism, GPUs", "The prefill pool's moe_tp_size"
    )
    prefill_moe_ep_size: Gpus | None = _optional(
        "Prefill expert parallelism, GPUs", "The prefill pool's moe_ep_size"
    )
    token_ids: Switch = Field(
        default=False,
        title="Prompts as ids",
        description="Prompts are sent as token ids, and so take no time to tokenize",
    )


class PercentileLimits(BaseModel):
    """The limits that schemas, errors and editors list. Any other percentile is taken too."""

    max_ttft_p50_ms: Limit = None
    max_ttft_p90_ms: Limit = None
    max_ttft_p95_ms: Limit = None
    max_ttft_p99_ms: Limit = None
    max_tpot_p50_ms: Limit = None
    max_tpot_p90_ms: Limit = None
    max_tpot_p95_ms: Limit = None
    max_tpot_p99_ms: Limit = None
    max_itl_p50_ms: Limit = None
    max_itl_p90_ms: Limit = None
    max_itl_p95_ms: Limit = None
    max_itl_p99_ms: Limit = None
    max_e2e_p50_ms: Limit = None
    max_e2e_p90_ms: Limit = None
    max_e2e_p95_ms: Limit = None
    max_e2e_p99_ms: Limit = None


def _list_limits(schema: dict[str, Any]) -> None:
    schema["properties"] |= PercentileLimits.model_json_schema()["properties"]
    pattern = re.sub(r"\?P<\w+>", "", _LIMIT.pattern)  # JSON Schema's patterns have no named groups
    schema["patternProperties"] = {f"^{pattern}$": TypeAdapter(Limit).json_schema()}
    schema["additionalProperties"] = False


class LoadFields(Fields):
    """A trace or a synthetic load, and limits on its latencies. Those on percentiles are extra fields."""

    model_config = ConfigDict(extra="allow", json_schema_extra=_list_limits)
    also_takes = ", and a limit on any other percentile, such as max_ttft_p99_9_ms"

    requests: Annotated[Any, WithJsonSchema(_OBJECTS)] = _optional(
        "Trace", "A trace: each request's arrival_s, isl and osl"
    )
    rate_multiplier: Positive | None = _optional(
        "Speed, times the log's", "Requests arrive this many times as fast"
    )
    from_s: Seconds | None = _optional("From, s", "Keeps a trace's requests from so long after its first")
    until_s: Seconds | None = _optional("Until, s", "And those before this time")
    isl: Count | None = _optional("Prompt tokens", "Prompt tokens a request, for a synthetic load")
    osl: Count | None = _optional("Output tokens", "Output tokens a request, for a synthetic load")
    num_requests: Count | None = _optional(
        "Requests to simulate", "By default all of a trace, 1,000 at a rate, or 10 a client"
    )
    requests_per_s: Positive | None = _optional(
        "Requests a second", "The mean rate of arrival; a trace is rescaled to it"
    )
    sessions_per_s: Positive | None = _optional(
        "Sessions a second", "The mean rate of new sessions, in place of requests_per_s"
    )
    concurrency: Count | None = _optional(
        "Clients", "Clients that each send a request when their last is answered; users, in sessions"
    )
    burstiness: Annotated[float, Field(ge=0.01, le=1e9), REAL] = Field(
        default=1.0,
        title="Burstiness",
        description="The shape of the gamma-distributed gaps: 1 is Poisson, and less is burstier",
    )
    prefix_len: CountOrZero | None = _optional(
        "Shared prefix, tokens", "The tokens of isl that synthetic prompts share"
    )
    num_prefixes: Count = Field(
        default=1, title="Different prefixes", description="How many different prefixes they have"
    )
    turns: Count | None = _optional(
        "Turns a session", "Makes sessions of a synthetic load; isl is the first prompt"
    )
    turn_isl: Count | None = _optional(
        "New tokens a turn", "What a later turn adds to the conversation; by default isl less prefix_len"
    )
    delay_s: Annotated[float, Field(ge=0, le=MAX_DELAY_S), REAL] | None = _optional(
        "Pause between turns, s", "The mean time from an answer's end to the next turn; by default 0"
    )
    hash_block_size: Count | None = _optional(
        "Tokens a hash", "The tokens that one of a trace's hash_ids stands for; by default as the trace tells"
    )
    arrival_tick_s: Annotated[float, Field(ge=0, le=MAX_DELAY_S), REAL] | None = _optional(
        "Tick of the log's clock, s",
        "Requests are spread over it, and 0 keeps their times; by default as they show",
    )
    seed: CountOrZero = Field(default=0, title="Random seed", description="Of all that is random")
    max_ttft_ms: Positive | None = _optional(
        "Time to first token, ms", "A limit on time to first token; max_ttft_p99_ms limits a percentile"
    )
    max_tpot_ms: Positive | None = _optional(
        "Time for each later token, ms",
        "A limit on time for each later token; also max_tpot_p90_ms and so on",
    )
    max_itl_ms: Positive | None = _optional(
        "Gap between tokens, ms",
        "A limit on the gaps between tokens; also max_itl_p99_ms and so on",
    )
    max_e2e_ms: Positive | None = _optional(
        "End-to-end time, ms", "A limit on end-to-end time; also max_e2e_p50_ms and so on"
    )

    @classmethod
    def takes(cls, name: str) -> bool:
        return super().takes(name) or bool(_LIMIT.fullmatch(str(name)))

    @property
    def limits(self) -> dict[Metric, float]:
        """In ms. A limit that names no percentile has None for it."""
        found = {}
        for name, value in self:
            if value is not None and (parts := _LIMIT.fullmatch(name)):
                percentile = float(parts["percentile"].replace("_", ".")) if parts["percentile"] else None
                found[Metric(f"{parts['latency']}_ms", percentile)] = _parse_limit(name, value)
        return found

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        _ = self.limits
        return self


class EstimateFields(ReplicaFields):
    call = "estimate"

    isl: Count = Field(title="Prompt tokens", description="Prompt tokens a request")
    osl: Count = Field(title="Output tokens", description="Output tokens a request")
    batch_size: Count = Field(
        title="Requests in flight", description="Requests in flight for each attention rank"
    )


class SimulateFields(LoadFields, DeploymentFields):
    model_config = ConfigDict(extra="allow")
    call = "simulate"

    price_per_gpu_hour: Price = None
    record_steps: Switch = Field(
        default=False, title="Record steps", description="Whether to keep a row for each step that ran"
    )


class ServerFields(Arguments):
    """A running server, and how the client drives it."""

    url: Annotated[Any, WithJsonSchema({"type": "string"})] = Field(
        repr=False, title="URL", description="Of an OpenAI-compatible server, such as http://127.0.0.1:8000"
    )
    served_model: Line | None = _optional("Served model", "Which of the server's models, if it has several")
    timeout: Positive = Field(
        default=600.0, title="Time-out, s", description="The seconds after which a request has failed"
    )
    processes: Annotated[int, Field(ge=1, le=MAX_PROCESSES), WHOLE] | None = _optional(
        "Client processes", "That send; by default one for each 20,000 tokens a second"
    )


class BenchFields(LoadFields, DeploymentFields, ServerFields):
    """The deployment is optional, and is only simulated."""

    model_config = ConfigDict(extra="allow")
    call = "bench"

    model: Described | None = _optional(  # type: ignore[assignment]
        "Model", "With device and framework, the deployment whose simulation is shown beside the run"
    )
    device: Described | None = _optional("GPU", "Of that deployment")  # type: ignore[assignment]
    framework: Text | None = _optional("Engine", "Of that deployment")  # type: ignore[assignment]


# A plan searches each value of these that is listed.
LISTABLE = (
    *("gemm_dtype", "moe_dtype", "kv_cache_dtype", *Parallelism._fields),
    *(*Settings.model_fields, "router", "prefill_device"),
)


def _allow_lists(schema: dict[str, Any]) -> None:
    _list_limits(schema)
    for name in LISTABLE:
        kinds = schema["properties"][name]["anyOf"]
        kinds.append({"type": "array", "items": {"anyOf": kinds[:-1]}, "minItems": 1, "maxItems": MAX_LISTED})


class PlanFields(LoadFields):
    """With one value of each field that may be a list. What is given is kept to, and the rest searched."""

    model_config = ConfigDict(json_schema_extra=_allow_lists)
    call = "plan"

    device: SeveralDescribed = Field(
        title="GPU", description="One or more GPUs, as a list or with commas between them"
    )
    framework: Texts = Field(title="Engine", description="One or more engines, such as vllm,sglang,trtllm")
    price_per_gpu_hour: Price = None
    model_path: Line | None = _optional(
        "Checkpoint to launch", "The checkpoint's id or folder for launch commands; by default model"
    )
    max_gpus: Gpus = Field(32, title="Most GPUs", description="The most GPUs in a deployment")
    mode: Annotated[Mode, CHOICE] | None = _optional("Mode", "Search only aggregated, or only disaggregated")
    router: RouterName | None = _optional("Router", ROUTER_HELP)
    prefill_device: Described | None = _optional("Prefill GPU", "Another GPU for the pool that prefills")
    headroom: Annotated[float, Field(ge=0, le=MAX_HEADROOM), REAL] = Field(
        default=0.0,
        title="Headroom, as a share",
        description="The limits also hold at this much more traffic: 0.2 is a fifth more",
    )
    spare_replicas: Annotated[int, Field(ge=0, le=MAX_GPUS), WHOLE] = Field(
        default=0,
        title="Spare replicas",
        description="The limits also hold with so many replicas of each pool down",
    )
    gpus: Gpus | None = _optional("Fleet, GPUs", "A fleet of this size, whose highest rate is then searched")
    startup_s: Seconds = Field(
        default=300.0,
        title="A replica's start-up, s",
        description="For a long trace's schedule: the time from asking for a replica until it serves",
    )
    target: Annotated[Target, CHOICE] | None = _optional(
        "Deploy on", "Adds each option's files, for kubernetes (aggregated only) or dynamo"
    )
    image: Line | None = _optional("Container image", "For those files, in place of the published one")

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if self.target == "kubernetes" and self.mode == "disaggregated":
            raise PerfDBError("target kubernetes deploys only the aggregated mode; give target dynamo")
        if self.image and not self.target:
            raise PerfDBError("image is for a target's files; give target kubernetes or dynamo")
        if self.image and not _IMAGE.fullmatch(self.image):
            raise PerfDBError(
                f"image is {shown(self.image)}; it must be a name such as registry/vllm:v0.24.0"
            )
        return self

    @model_validator(mode="after")
    def _check_fleet(self) -> Self:
        if self.prefill_device and "aggregated" in (self.mode, self.searched_mode):
            raise PerfDBError("prefill_device is for the disaggregated mode; leave out one or the other")
        if self.gpus and self.concurrency:
            raise PerfDBError("with gpus the rate of arrival is searched; leave out concurrency")
        if self.gpus and self.gpus > self.max_gpus and "max_gpus" in self.model_fields_set:
            raise PerfDBError(f"gpus is {self.gpus}, over max_gpus; leave that out")
        return self

    @property
    def searched_mode(self) -> Mode | None:
        if self.prefill_device and self.target != "kubernetes":
            return "disaggregated"
        return "aggregated" if self.target == "kubernetes" else self.mode


class NamedFields(DeploymentFields):
    name: Text = Field(description="What to store the calibration as; it replaces one of that name")

    @model_validator(mode="after")
    def _check_start(self) -> Self:
        if self.calibration:
            raise PerfDBError("a fit starts from the engine's own constants; leave out calibration")
        return self


class ProfileFields(NamedFields, ServerFields):
    call = "profile"
    OF_THE_CLIENT: ClassVar = {*ServerFields.model_fields, "max_duration_s"}

    max_duration_s: Annotated[float, Field(ge=10, le=MAX_PROFILE_S), REAL] = Field(
        default=MAX_PROFILE_S, title="Longest duration, s", description="A shorter profile measures less"
    )


class LiveFields(NamedFields):
    call = "calibrate"

    is_live: Switch = Field(
        default=False,
        title="The fields are a live server's",
        description="As `profile` sets it: the settings become the defaults of queries under the calibration",
    )
    client_limited: Switch = Field(
        default=False,
        title="The client fell behind",
        description="As `profile` sets it: every answer under the calibration then says so",
    )


class CalibrateFields(LiveFields):
    results: list[Annotated[Any, WithJsonSchema(_RESULT)]] = Field(
        min_length=1,
        max_length=MAX_RESULTS,
        description="Each a benchmark's JSON, or requests with their measured ttft_ms and tpot_ms",
    )
    range_ratio: Annotated[float, Field(ge=0, le=1), REAL] = Field(
        default=1.0,
        title="The benchmark's range ratio",
        description="The --random-range-ratio that the benchmark was given, where its result lacks it",
    )
