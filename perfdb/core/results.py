"""What perfdb answers with."""

from dataclasses import dataclass, field
from typing import Any, Literal

PREDICTION_SOURCES = ("measured", "interpolated", "extrapolated")


@dataclass(frozen=True)
class Prediction:
    """A latency, with a 90% interval for a fresh measurement of the same shape."""

    latency_ms: float
    low_ms: float
    high_ms: float
    source: Literal["measured", "interpolated", "extrapolated"]
    series: dict[str, str]
    warnings: list[str]


@dataclass(frozen=True)
class Recommendation:
    """A kernel config. Where trials exist, `speedup` is over the kernel's default config."""

    config: dict[str, Any]
    source: Literal["measured", "interpolated", "table", "default"]
    warnings: list[str] = field(default_factory=list)
    latency_ms: float | None = None
    speedup: float | None = None
    series: dict[str, str] | None = None
    details: dict[str, Any] = field(default_factory=dict)


@dataclass
class ImportReport:
    """What an import did. `skipped` names the files of a folder or wheel that it could not use."""

    added: int = 0
    already_stored: int = 0
    warnings: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def __add__(self, other: "ImportReport") -> "ImportReport":
        return ImportReport(**{name: value + getattr(other, name) for name, value in vars(self).items()})
