"""Measuring each point of a sweep at its default config, and at any others that the user names."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial

from perfdb.collect.collector import Collector
from perfdb.collect.fleet.discovery import open_fleet
from perfdb.collect.own.finding import Measurable
from perfdb.core.bench import Config, Point
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.records import Record
from perfdb.service.measuring.options import CollectOptions
from perfdb.service.measuring.running import CollectReport, Monitor, Request, SinkOpener, run_sweep
from perfdb.service.measuring.sinks import Sink

DEFAULT_TARGET_ERROR = 0.05


def run(
    target: Measurable, options: CollectOptions, open_sink: SinkOpener, monitor: Monitor
) -> CollectReport:
    request = options.request(target, options.check_only)
    with nullcontext(Sink()) if options.check_only else open_sink() as sink:
        if not options.adaptive:
            return collect(request, sink, monitor, options.config)
        from perfdb.service.measuring.adaptive import collect_adaptively  # loads the latency model

        target_error = options.target_error or DEFAULT_TARGET_ERROR
        return collect_adaptively(request, sink, monitor, target_error, options.budget, options.borrow)


def collect(request: Request, sink: Sink, monitor: Monitor, changes: Sequence[Config] = ()) -> CollectReport:
    """Measure on all of this host's GPUs, or on a Ray cluster."""
    with open_fleet(request.setup, request.ray_address, monitor.note) as stations:
        report, _ = run_sweep(request, stations, partial(measure_configs, changes), sink, monitor)
    return report


def measure_configs(changes: Sequence[Config], collector: Collector, point: Point) -> Iterator[Record]:
    """The point at its default config, and as a trial with each of the changes to that config."""
    default = collector.default_config(point) if changes else {}
    if unknown := [shown(name) for change in changes for name in change if name not in default]:
        raise PerfDBError(
            f"the config has no {listing(unknown)}; it has {listing(default) or 'nothing to set'}"
        )
    yield collector.measure(point)
    for change in changes:
        yield collector.measure(point, default | change)
