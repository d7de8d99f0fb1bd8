"""A station: a collector on one device, which takes points one at a time."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple, Protocol

from perfdb.collect.collector import Collector, Setup, bench_of, measurement_key
from perfdb.core.bench import Config, Point
from perfdb.core.errors import PerfDBError
from perfdb.core.records import Record

# What to measure at one point: its default config, say, or a search. It yields every record that it gets
# from `collector.measure`, and must pickle, to reach a Ray cluster.
Procedure = Callable[[Collector, Point], Iterable[Record]]


class StationInfo(NamedTuple):
    name: str  # where the station is; empty if it is the only one
    impl_name: str
    platform: str
    series_fields: dict[str, str]
    code: str | None = None  # the hash of what it measures, where the version may not tell
    passed_over: tuple[str, ...] = ()  # a user's implementations that come first, but cannot run there


class StationLost(PerfDBError):
    """The station can measure no more, through no fault of the point that it was given."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "unavailable")


class Station(Protocol):
    info: StationInfo

    def visit(self, procedure: Procedure, point: Point, earlier: Sequence[Record]) -> Iterator[Record]: ...

    def close(self) -> None:
        """May be called while another thread is in `visit`."""


class LocalStation(Collector):
    """A collector on this host that replays stored records before it measures anew.

    The nth request for a measurement gets its nth stored record, if there is one. So a procedure resumes by
    running again from its start, and need not know what is stored.
    """

    def __init__(self, setup: Setup, name: str = "", env: Mapping[str, str] | None = None) -> None:
        self._closed = False
        self._earlier: dict[str, deque[Record]] = defaultdict(deque)
        provenance = {**setup.provenance, **({"station": name} if name else {})}
        super().__init__(replace(setup, provenance=provenance), env)
        own = [impl.name for impl in bench_of(self.op).implementations if impl.declaration]
        passed_over = () if setup.impl_name else tuple(takewhile(self.impl.name.__ne__, own))
        self.info = StationInfo(
            name, self.impl.name, self.host.platform, self.series_fields, self.code, passed_over
        )

    def visit(self, procedure: Procedure, point: Point, earlier: Sequence[Record]) -> Iterator[Record]:
        self._earlier.clear()
        for record in earlier:
            self._earlier[key_of(record)].append(record)
        yield from procedure(self, point)

    def measure(self, point: Point, config: Config | None = None) -> Record:
        if stored := self._earlier.get(self.key(point, config)):
            return stored.popleft()
        if self._closed:
            raise StationLost("it was closed")
        try:
            return super().measure(point, config)
        except PerfDBError as error:  # the worker died, and another would not start
            raise StationLost(str(error)) from None

    def close(self) -> None:
        self._closed = True
        super().close()


def key_of(record: Record) -> str:
    return measurement_key(record.series, record.shape, record.config if record.is_trial else None)
