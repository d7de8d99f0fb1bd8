"""The keywords of a connection's methods: each call's fields, in the wider forms that a caller may give.

These models are never validated. Type checkers and `inspect.signature` read them, through `takes`.
"""

# mypy: disable-error-code="assignment, misc"

import os
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict

from perfdb.core.results import Progress
from perfdb.service.capacity.fields import (
    BenchFields,
    CalibrateFields,
    EstimateFields,
    PercentileLimits,
    PlanFields,
    ProfileFields,
    SimulateFields,
)

Source = str | os.PathLike[str] | Mapping[str, Any]  # a name, a file, or what the file would hold


class Keywords(BaseModel):
    model_config = ConfigDict(defer_build=True)


class WithProgress(Keywords):
    progress: Progress | None = None


class Estimate(Keywords, EstimateFields):
    model: Source
    device: Source


class Simulate(WithProgress, PercentileLimits, SimulateFields):
    model: Source
    device: Source
    price_per_gpu_hour: float | str | Mapping[str, float] | None = None


class Bench(WithProgress, PercentileLimits, BenchFields):
    url: str
    model: Source | None = None
    device: Source | None = None


class Plan(WithProgress, PercentileLimits, PlanFields):
    model: Source
    device: Source | Sequence[Source]
    framework: str | Sequence[str]
    prefill_device: Source | Sequence[Source] | None = None
    # Any setting may be a list. These are the ones that often are.
    gemm_dtype: str | Sequence[str] | None = None
    moe_dtype: str | Sequence[str] | None = None
    kv_cache_dtype: str | Sequence[str] | None = None
    router: str | Sequence[str] | None = None
    tp_size: int | Sequence[int] | None = None
    max_num_batched_tokens: int | Sequence[int] | None = None
    max_num_seqs: int | Sequence[int] | None = None
    max_graph_tokens: int | Sequence[int] | None = None
    speculative_tokens: int | Sequence[int] | None = None
    acceptance_length: float | Sequence[float] | None = None
    host_cache_gib: float | Sequence[float] | None = None
    price_per_gpu_hour: float | str | Mapping[str, float] | None = None


class Profile(WithProgress, ProfileFields):
    url: str
    model: Source
    device: Source


class Calibrate(WithProgress, CalibrateFields):
    model: Source
    device: Source
    results: Any
