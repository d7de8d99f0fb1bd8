"""Telling the user how a run is going."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from perfdb.collect.fleet.station import StationInfo
from perfdb.core.ragged import without_empty_spread
from perfdb.core.records import OK, Record

Observer = Callable[[Record | None, int, int], None]  # (the newest record, points done, points in all)


@dataclass(frozen=True)
class Monitor:
    note: Callable[[str], None]  # shows one line
    progress_bar: Callable[[str], AbstractContextManager[Callable[[int, int], None]]]  # yields f(done, total)

    @contextmanager
    def watching(self, stations: Sequence[StationInfo]) -> Iterator[Observer]:
        """Say what is measured where, then show progress and each failure."""
        for station in stations:
            for name in station.passed_over:
                self.note(f"{name} cannot run here; `--impl {name}` says why")
            self.note(_describe(station))
        with self.progress_bar("measuring") as advance:

            def observe(record: Record | None, done: int, total: int) -> None:
                advance(done, total)
                if record and record.status != OK:
                    trial = f" with {record.config}" if record.is_trial else ""
                    point = dict(record.series.labels) | without_empty_spread(record.shape)
                    self.note(f"{record.status} at {point}{trial}: {record.details['error']}")

            try:
                yield observe
            except KeyboardInterrupt:
                self.note("interrupted; what was measured is stored, and the same command resumes")
                raise


def _describe(station: StationInfo) -> str:
    fields = station.series_fields
    place = f"{fields['device']} ({station.name})" if station.name else fields["device"]
    version = f" (version {fields['version']})" if station.code else ""
    method = "not timed" if fields["timing"] == "unknown" else f"timed {fields['timing']}"
    return f"{fields['op_name']} by {station.impl_name}{version} on {place}, {method}"
