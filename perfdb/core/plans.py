"""What `plan` answers with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any, Literal, get_args

from perfdb.core.results import Readable
from perfdb.core.schedules import Schedule

if TYPE_CHECKING:
    import pandas as pd

Mode = Literal["aggregated", "disaggregated"]
Role = Literal["both", "prefill", "decode"]
Target = Literal["kubernetes", "dynamo"]

FILE_NAMES = {target: f"{target}.yaml" for target in get_args(Target)}  # one, so no folder mixes two plans

# The attributes of an option that each row of a plan's frame has.
COLUMNS = (
    *("gpus", "device", "framework", "version", "mode", "layout", "router"),
    *("gemm_dtype", "moe_dtype", "kv_cache_dtype", "cost_per_hour", "cost_per_million_tokens"),
    *("requests_per_s", "tokens_per_s_per_gpu", "ttft_ms", "tpot_ms"),
    *("validated", "borrowed", "extrapolated_share"),
)


@dataclass(frozen=True)
class Pool:
    """Identical workers, each a whole copy of the model.

    `batch_size` is the requests in flight on one attention rank, and `memory_gib` the most that a GPU holds.
    """

    role: Role
    workers: int
    tp_size: int
    attention_dp_size: int
    moe_tp_size: int | None
    moe_ep_size: int | None
    batch_size: int
    memory_gib: float
    pp_size: int
    device: str = ""

    @property
    def gpus(self) -> int:
        return self.workers * self.tp_size * self.attention_dp_size * self.pp_size

    @property
    def layout(self) -> str:
        """Names the pool in the form `2 x decode tp1 dp8 ep8`."""
        sizes = {
            "dp": self.attention_dp_size,
            "moe_tp": self.moe_tp_size,
            "ep": self.moe_ep_size,
            "pp": self.pp_size,
        }
        words = [] if self.role == "both" else [self.role]
        others = [f"{name}{size}" for name, size in sizes.items() if size and size > 1]
        return " ".join([f"{self.workers} x", *words, f"tp{self.tp_size}", *others])


@dataclass(frozen=True)
class Statistic:
    """A simulated mean or percentile, with a 90% interval for a real run, and the limit on it."""

    name: str  # such as "p99 TTFT"
    latency_ms: float
    low_ms: float
    high_ms: float
    limit_ms: float | None

    @property
    def column(self) -> str:
        """Returns the name as a limit's field has it, such as ttft_p99."""
        statistic, latency = self.name.lower().split()
        return latency if statistic == "mean" else f"{latency}_{statistic.replace('.', '_')}"

    @property
    def is_at_risk(self) -> bool:
        """Tells whether a real run could miss the limit."""
        return self.limit_ms is not None and self.high_ms > self.limit_ms


@dataclass(frozen=True)
class Change:
    """A setting that the search chose, in place of the engine's default."""

    name: str
    value: str | int | float | bool
    default: str | int | float | bool


@dataclass(frozen=True)
class Option:
    """One way to serve a workload. `validated` is true if real runs checked all that it rests on."""

    mode: Mode
    device: str
    gpus: int
    ttft_ms: float
    tpot_ms: float
    tokens_per_s_per_gpu: float
    requests_per_s: float
    validated: bool
    extrapolated_share: float  # of the GPUs' time, that priced beyond the tables' shapes
    pools: list[Pool]
    framework: str
    version: str | None  # of the tables
    gemm_dtype: str
    moe_dtype: str | None
    kv_cache_dtype: str
    cost_per_hour: float | None
    cost_per_million_tokens: float | None  # of output
    latencies: list[Statistic]
    simulated_share: float  # of the load; always 1
    query: dict[str, Any]  # the fields for `simulate`, but for files
    command: str | None  # a POSIX shell's, for one replica of each pool
    borrowed: bool  # some of its tables are other GPUs'
    bench_command: str | None = None  # sends it the plan's load once it runs, and checks the limits
    unchecked: list[str] = field(default_factory=list)  # why it is not validated
    router: str = "round_robin"
    spare_replicas: int = 0  # of each pool; `gpus`, the costs and `query` include them
    changes: list[Change] = field(default_factory=list)
    gain: str = ""  # what those changes bring, in a sentence
    listed: dict[str, Any] = field(default_factory=dict)  # its value of each field that was given as a list
    doubt: str = ""  # what makes its size a guess, such as "borrowed tables"
    files: dict[str, str] = field(default_factory=dict)  # that deploy it on the plan's target, by name
    file_warnings: list[str] = field(default_factory=list)  # how those differ from it, or why there are none
    release: str | None = None  # of `framework`, which it is planned for

    @property
    def layout(self) -> str:
        return " + ".join(pool.layout for pool in self.pools)

    @property
    def hardware(self) -> str:
        """Names its GPUs, in the form `4 x NVIDIA H100 + 8 x NVIDIA H200` if the pools' differ."""
        if len({pool.device for pool in self.pools}) == 1:
            return f"{self.gpus} x {self.device}"
        return " + ".join(f"{pool.gpus} x {pool.device}" for pool in self.pools)

    @property
    def settings(self) -> list[str]:
        """Names what the search chose: its values of the lists, and the settings that left their defaults."""
        chosen = self.listed | {each.name: each.value for each in self.changes}
        return [setting_text(name, value) for name, value in chosen.items()]

    @property
    def worst_excess(self) -> float:
        """Returns the greatest of its limited latencies over its limit."""
        return max((each.latency_ms / each.limit_ms for each in self.latencies if each.limit_ms), default=0)


@dataclass(frozen=True)
class Plan(Readable):
    """Deployments that fit in memory, and met the limits in a simulation.

    `answer` names the first of `options`. That is the cheapest, unless a cheaper one is a guess that saves
    less than its error. The others follow by cost, or without prices by size, or for a fleet by rate.
    `fewest_gpus` has the smallest that carries the load for each device and mode, smallest first.
    `front` trades TPOT against tokens a second per GPU, lowest TPOT first.
    `schedule` scales the first option through a trace of several hours.
    """

    answer: str
    options: list[Option]
    front: list[Option]
    fewest_gpus: list[Option]
    warnings: list[str]
    schedule: Schedule | None = None
    aim: str = ""  # what was sought, as a heading
    assumptions: dict[str, str] = field(default_factory=dict)  # what was asked, in sentences, by topic

    def to_frame(self) -> "pd.DataFrame":
        """Returns a row for each of `options`, with its figures as numbers."""
        import pandas as pd

        return pd.DataFrame(map(_row_of, self.options), columns=None if self.options else list(COLUMNS))

    def _repr_html_(self) -> str:
        import pandas as pd

        table = (
            pd.DataFrame(map(cells_of, self.options)).to_html(index=False, na_rep="") if self.options else ""
        )
        commands = [self.options[0].command, self.options[0].bench_command] if self.options else []
        command = "\n\n".join(filter(None, commands))
        warnings = "".join(f"<li>{escape(warning)}</li>" for warning in self.warnings)
        return f"<p><b>{escape(self.answer)}</b></p>{table}<pre>{escape(command)}</pre><ul>{warnings}</ul>"


def _row_of(option: Option) -> dict[str, Any]:
    """A latency's columns are named as its limit is, as in ttft_p99_ms and ttft_p99_high_ms."""
    row = {name: getattr(option, name) for name in COLUMNS}
    for each in option.latencies:
        row |= {
            f"{each.column}_ms": each.latency_ms,
            f"{each.column}_low_ms": each.low_ms,
            f"{each.column}_high_ms": each.high_ms,
        }
    return row | {change.name: change.value for change in option.changes} | option.listed


def cells_of(option: Option) -> dict[str, str]:
    """Returns the option's row in a table of options."""
    cells = {
        "GPUs": option.hardware,
        "replicas": option.layout,
        "engine": engine_of(option),
        "types": types_of(vars(option)),
        "settings": ", ".join(option.settings),
        "requests/s": rounded(option.requests_per_s),
        "tokens/s/GPU": rounded(option.tokens_per_s_per_gpu),
    }
    if option.cost_per_million_tokens is not None:
        cells["cost/M tokens"] = rounded(option.cost_per_million_tokens)
    for each in option.latencies:
        cells[each.name] = (
            f"{rounded(each.latency_ms)} ms ({rounded(each.low_ms)} to {rounded(each.high_ms)})"
        )
    return cells | {
        "extrapolated": f"{option.extrapolated_share:.0%}",
        "validated": "yes" if option.validated else "no: borrowed" if option.borrowed else "no",
    }


def setting_text(name: str, value: object) -> str:
    if isinstance(value, bool):
        return f"{name} {'on' if value else 'off'}"
    return f"{name} {value:.12g}" if isinstance(value, float) else f"{name} {value}"


def engine_of(option: Option) -> str:
    return " ".join(filter(None, (option.framework, option.release)))


def types_of(fields: Mapping[str, Any]) -> str:
    weights, experts = fields["gemm_dtype"], fields.get("moe_dtype")
    own = f"{experts} experts, " if experts not in (None, weights) else ""
    return f"{weights} weights, {own}{fields['kv_cache_dtype']} cache"


def rounded(number: float) -> str:
    """Writes a number to three figures, but with all its whole part."""
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
