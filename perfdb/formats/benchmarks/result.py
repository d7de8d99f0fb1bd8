"""What a benchmark's file says of one run, whichever client saved it."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator

from perfdb.core.fields import MAX_SIZE
from perfdb.formats.cells import Source
from perfdb.formats.traces import Trace, as_log, log_of
from perfdb.serving.workloads.synthetic import EVEN_BURSTINESS

Json = Mapping[str, Any]
Count = Annotated[int, Field(ge=0, le=MAX_SIZE)]
Rate = Annotated[float, Field(ge=1e-6, le=1e9)]
Share = Annotated[float, Field(ge=0, le=1)]
Log = Annotated[Trace, PlainValidator(lambda log: as_log(log, "a result")), PlainSerializer(Trace.to_json)]

STATISTIC = re.compile(r"mean|avg|median|p(?P<percentile>\d{1,2}(\.\d+)?)", re.ASCII)
# In a closed loop, all clients begin together, and each sends again at once. These are shares of a latency.
OPENING_SPREAD, RESEND_DELAY = 0.25, 0.05


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", protected_namespaces=())


class Lengths(Strict):
    """They are replayed as uniform, from `spread` of the mean below it to as much above."""

    mean: Annotated[float, Field(ge=1, le=MAX_SIZE / 2)]
    spread: Share | None = None  # None if the file does not tell


class Summary(Strict):
    """It covers the requests that succeeded."""

    completed: Annotated[Count, Field(gt=0)]
    failed: Count = 0
    isl: Lengths
    osl: Lengths
    latencies_ms: dict[str, dict[str, float]]  # by a latency such as ttft_ms, then by what STATISTIC matches
    warm_up: Count = 0  # requests just before these, which overlap them
    cool_down: Count = 0  # likewise, after them


class Ramp(Strict):
    """The rate goes from the run's `requests_per_s` at its first request to this at its last."""

    end_requests_per_s: Rate
    is_exponential: bool


class Result(Strict):
    """One run, with a summary, a log of its requests, or both."""

    name: str
    model: str | None = None  # as the server named it
    tokenizer: str | None = None  # the checkpoint whose tokenizer the client used
    summary: Summary | None = None
    log: Log | None = None  # with the requests that failed

    concurrency: Annotated[Count, Field(gt=0)] | None = None
    requests_per_s: Rate | None = None  # that were sent; with a concurrency, each waits for a free client
    is_paced: bool = False  # the log's times were set by a schedule, though it has a concurrency
    burstiness: Annotated[float, Field(ge=0.01, le=EVEN_BURSTINESS)] = 1.0
    ramp: Ramp | None = None
    unknown_timing: str | None = None  # what shaped the times of sending, that the fields above cannot hold

    prefix_len: Count = 0
    num_prefixes: Annotated[Count, Field(gt=0)] = 1
    cache_hit_rate: Share | None = None
    unknown_sharing: str | None = None  # what made prompts share tokens, that the fields above cannot hold

    range_ratio: Share | None = None  # as the client's own flag had it
    has_centred_range: bool = False  # that flag is a spread, as vLLM's is, and not the shortest share
    acceptance_length: Annotated[float, Field(ge=0, le=1000)] | None = None


def statistics_ms(statistics: Json | None, unit_ms: float = 1) -> dict[str, float]:
    """Keeps the mean and the percentiles of one latency."""
    found = (statistics or {}).items()
    return {name: unit_ms * float(value) for name, value in found if STATISTIC.fullmatch(name) and value}


def lengths_of(mean: float, deviation: float | None) -> Json:
    """Gives the uniform lengths that have this mean and standard deviation, as nearly as they can."""
    return {
        "mean": mean,
        "spread": None if deviation is None else min(1, 3**0.5 * float(deviation) / max(1, float(mean))),
    }


def log_in_order(table: pd.DataFrame, name: str) -> Trace:
    """Checks a client's requests. Its `arrival_s` may have any origin, and be 0 for one that never began."""
    table = table.set_axis(pd.RangeIndex(1, len(table) + 1))
    if "arrival_s" in table:
        starts_s = table["arrival_s"].astype(float)
        first_s = starts_s[table["output_tokens"].astype(float) > 0].min()
        table = table.assign(arrival_s=(starts_s - first_s).clip(lower=0).fillna(0))
    return log_of(table, Source(name, "request"))


def result_of_records(records: list[Json], name: str) -> dict[str, Any]:
    """Records do not say how they were sent, but a closed loop shows in their `arrival_s` and `end_s`."""
    table = pd.DataFrame(records)
    measured = table[~table["warm_up"]] if "warm_up" in table else table
    starts_s, ends_s = (np.sort(measured[column].to_numpy(float)) for column in ("arrival_s", "end_s"))
    clients = int(
        np.max(np.arange(1, len(starts_s) + 1) - np.searchsorted(ends_s, starts_s, "right"), initial=0)
    )
    is_closed = False
    if 0 < clients <= len(starts_s) / 2:
        latency_s = np.median(ends_s - starts_s)
        began_together = starts_s[clients - 1] - starts_s[0] < OPENING_SPREAD * latency_s
        delay_s = np.percentile(starts_s[clients:] - ends_s[:-clients], 90)
        is_closed = began_together and delay_s < RESEND_DELAY * latency_s
    if is_closed:  # its clients began anew after the warm-up
        return {"log": log_in_order(measured, name), "concurrency": clients}
    return {"log": log_in_order(table, name)}
