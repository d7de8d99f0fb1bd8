"""Series, runs and the record of one measurement."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from perfdb.core.bench import Config
from perfdb.core.names import SERIES_FIELDS, match_key, standard
from perfdb.core.provenance import provenances_of

OK = "ok"
INVALID = "invalid"  # an imported latency that is missing or not plausible
WRONG_RESULT = "wrong_result"
FAILURES = (WRONG_RESULT, "out_of_memory", "compile_error", "unsupported", "error", "crash", "timeout")
STATUSES = (OK, INVALID, *FAILURES)
# A stored row's standing, which docs/corrections.md explains. Only active rows enter answers.
ACTIVE, UNCONFIRMED, SUPERSEDED, RETRACTED = "active", "unconfirmed", "superseded", "retracted"
# A picosecond and 11 days. No call takes less or more, and a model's arithmetic overflows far beyond them.
MIN_LATENCY_MS, MAX_LATENCY_MS = 1e-9, 1e9
IMPLAUSIBLE = "latency is not a positive number from 1e-9 to 1e9 ms; kept, but left out of models"


def is_plausible(latency_ms: Any) -> Any:
    """Of a number or an array. NaN is not."""
    return (latency_ms >= MIN_LATENCY_MS) & (latency_ms <= MAX_LATENCY_MS)


def to_json(value: object) -> str:
    """JSON in which equal values are equal text."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


@dataclass(frozen=True)
class SeriesKey:
    """The fields that comparable rows share."""

    framework: str
    version: str
    device: str
    op_name: str
    kernel_source: str
    timing: str
    labels: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, fields: Mapping[str, str]) -> "SeriesKey":
        values = {name: standard(name, value) for name, value in {"timing": "unknown", **fields}.items()}
        labels = tuple((name, value) for name, value in values.items() if name not in SERIES_FIELDS)
        return cls(**{name: values[name] for name in SERIES_FIELDS}, labels=labels)

    @cached_property
    def fields(self) -> dict[str, str]:
        return {name: getattr(self, name) for name in SERIES_FIELDS} | dict(self.labels)

    @cached_property
    def match_keys(self) -> dict[str, str]:
        return {name: match_key(name, value) for name, value in self.fields.items()}

    @cached_property
    def identity(self) -> str:
        return to_json(self.match_keys)

    @cached_property
    def notices(self) -> tuple[str, ...]:
        """What every answer from the series says of its provenance."""
        return tuple(each.notice for each in provenances_of(self.match_keys))

    @cached_property
    def is_withdrawn(self) -> bool:
        return any(each.is_withdrawn for each in provenances_of(self.match_keys))


@dataclass(frozen=True)
class Series:
    """A series as stored. `revision` changes whenever its rows do."""

    id: int
    key: SeriesKey
    size_names: tuple[str, ...]
    revision: int
    rows: int  # usable ones, at the default config
    trials: int  # usable ones, at other configs
    unusable: int
    declarations: tuple[str, ...] = ()  # of users' code, as JSON, from its runs; the last stored is last
    measured_at: str = ""  # when its latest run started, or else was stored
    position: int = 0  # of the last run that gave it rows, in the order of storing
    is_collected: bool = False  # perfdb measured some of its rows, where others were imported as a table


def withdrawals_of(series: Iterable[Series]) -> list[str]:
    """The notices that go with stored rows too: those of series that their publisher has withdrawn."""
    return notices_of(each for each in series if each.key.is_withdrawn)


def notices_of(series: Iterable[Series]) -> list[str]:
    """The notices of an answer that draws on several series, each given once."""
    return list(dict.fromkeys(notice for each in series for notice in each.key.notices))


@dataclass(frozen=True)
class Run:
    """One collection or one imported file, with its provenance."""

    id: str
    provenance: dict[str, Any]


@dataclass(frozen=True)
class Record:
    """One attempt to measure. A failure has a status and no latency."""

    id: str
    run: Run
    series: SeriesKey
    shape: dict[str, int]
    config: Config
    is_trial: bool  # the config was chosen for the implementation, not by it
    status: str
    latency_ms: float | None
    details: dict[str, Any] = field(default_factory=dict)  # spread, samples, clocks, or the error
