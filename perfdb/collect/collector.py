"""One run of measurements: points and configs in, records out."""

import hashlib
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Self

from perfdb.collect.jobs import Host, Job, NoPlatformError
from perfdb.collect.worker.handle import DEFAULT_TIMEOUT_S, Worker
from perfdb.core.bench import CASE, Bench, Config, Implementation, Point
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.lengths import LISTS
from perfdb.core.op import Op
from perfdb.core.records import Record, Run, SeriesKey, to_json
from perfdb.ops.stored import CODE, DECLARATION

CPU_PLATFORMS = ("cpu", "host")


def measurement_key(series: SeriesKey, shape: Mapping[str, int], trial_config: Config | None) -> str:
    """Equal for two attempts at the same measurement, which is how a run resumes."""
    return series.identity + to_json([dict(shape), trial_config])


def shape_of(op: Op, point: Point) -> dict[str, int]:
    """The point's sizes, without its labels."""
    return {size.name: point[size.name] for size in op.sizes}


@dataclass(frozen=True)
class Setup:
    """This is what a collector is started with."""

    op: Op
    impl_name: str | None = None  # None takes the first that can run on the host
    timing: str | None = None
    timeout_s: float = DEFAULT_TIMEOUT_S
    provenance: Mapping[str, Any] = field(default_factory=dict)
    check_only: bool = False  # its records then have no latency
    version: str | None = None  # a label to store them under, in place of the implementation's own


class Collector:
    """It measures one implementation of an op on this host."""

    def __init__(self, setup: Setup, env: Mapping[str, str] | None = None) -> None:
        self.op, self.check_only = setup.op, setup.check_only
        self.worker = _start_worker(setup, env)
        self.impl, self.host = self.worker.impl, self.worker.host
        self.timing = "unknown" if self.check_only else setup.timing or self.host.timings[0]
        if not self.check_only and self.timing not in self.host.timings:
            self.close()
            allowed = listing(self.host.timings)
            raise PerfDBError(f"timing is {shown(setup.timing)}; {self.host.device.name} has {allowed}")
        self.version = setup.version or self.host.version
        self.code = _code_hash(self.impl, self.host) if setup.version or self.impl.declaration else None
        declared = {DECLARATION: self.impl.declaration} if self.impl.declaration else {}
        self.run = Run(
            uuid.uuid4().hex, {**setup.provenance, "started": _now(), **self.host.provenance, **declared}
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.worker.close()

    @property
    def series_fields(self) -> dict[str, str]:
        """Those that all of the run's series share."""
        return {
            "framework": self.impl.framework,
            "version": self.version,
            "device": self.host.device.name,
            "op_name": self.op.name,
            "kernel_source": self.impl.kernel_source,
            "timing": self.timing,
        }

    def key(self, point: Point, config: Config | None = None) -> str:
        return measurement_key(self._series(point), shape_of(self.op, point), config)

    def default_config(self, point: Point) -> Config:
        return self.impl.default_config(point, self.host.device)

    def measure(self, point: Point, config: Config | None = None) -> Record:
        """With a config, the record is a trial; with none, a row at the default config."""
        used = self.default_config(point) if config is None else config
        outcome = self.worker.run(Job(point, used, None if self.check_only else self.timing))
        return Record(
            id=uuid.uuid4().hex,
            run=self.run,
            series=self._series(point),
            shape=shape_of(self.op, point),
            config=used,
            is_trial=config is not None,
            status=outcome.status,
            latency_ms=outcome.latency_ms,
            details=outcome.details
            | {"measured_at": _now()}
            | ({CODE: self.code} if self.code else {})
            | {name: point[name] for name in LISTS if name in point}
            | ({CASE: point[CASE].name} if CASE in point else {}),
        )

    def _series(self, point: Point) -> SeriesKey:
        labels = {label.name: point[label.name] for label in self.op.labels if label.name in point}
        return SeriesKey.of(self.series_fields | labels)


def bench_of(op: Op) -> Bench:
    if op.bench is None:
        raise PerfDBError(
            f"{op.name} has no implementation to measure; its rows can be imported", "unsupported"
        )
    return op.bench


def _start_worker(setup: Setup, env: Mapping[str, str] | None) -> Worker:
    op, impl_name, timeout_s = setup.op, setup.impl_name, setup.timeout_s
    bench = bench_of(op)
    impls = list(bench.implementations)
    if setup.check_only:
        impls = [replace(impl, platforms=_platforms_to_check(impl)) for impl in impls]
    if impl_name:
        named = [impl for impl in impls if impl.name == impl_name.casefold()]
        if not named:
            raise PerfDBError(
                f"{op.name} has no --impl {shown(impl_name)}; it has {listing(i.name for i in impls)}"
            )
        return Worker(bench, named[0], timeout_s, env)
    refusals = []
    missing_platforms: set[str] = set()  # starting a worker takes seconds, so none is looked for twice
    for impl in impls:
        if missing_platforms.issuperset(impl.platforms):
            continue
        try:
            return Worker(bench, impl, timeout_s, env)
        except PerfDBError as error:
            refusals.append(str(error))
            if isinstance(error, NoPlatformError):
                missing_platforms.update(impl.platforms)
    raise PerfDBError("; ".join(refusals), "unsupported")


def _platforms_to_check(impl: Implementation) -> tuple[str, ...]:
    """An interpreter comes before the CPU, where a kernel could not run without it."""
    return tuple(sorted(impl.platforms + impl.check_platforms, key=CPU_PLATFORMS.__contains__))


def _code_hash(impl: Implementation, host: Host) -> str:
    """Tells apart what a label would hide."""
    if impl.declaration:
        return str(impl.declaration[CODE])
    return hashlib.sha256(f"{host.version} {host.provenance['source_sha256']}".encode()).hexdigest()[:12]


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
