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
    price_per_gpu_hour: float | str | Mapping[str, float] | None = None


class Profile(WithProgress, ProfileFields):
    url: str
    model: Source
    device: Source


class Calibrate(WithProgress, CalibrateFields):
    model: Source
    device: Source
    results: Any
