"""A connection to a perfdb server."""

import gzip
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from perfdb.connections.transport import Transport
from perfdb.core.capacity import Calibration, Estimate, Simulation
from perfdb.core.errors import PerfDBError
from perfdb.core.fields import parse_text
from perfdb.core.lengths import LISTS
from perfdb.core.limits import MAX_BODY_BYTES, MAX_PAGE
from perfdb.core.paths import data_folder
from perfdb.core.plans import Plan
from perfdb.core.results import (
    ConfigTable,
    ImportReport,
    Prediction,
    Progress,
    Recommendation,
    RunReport,
    result_of,
)
from perfdb.formats import wire
from perfdb.formats.cells import joined
from perfdb.formats.folders import members
from perfdb.formats.queries import near_misses
from perfdb.formats.simulations import simulation_of
from perfdb.service.connection import (
    RUN_COLUMNS,
    Connection,
    with_device_read,
)
from perfdb.service.measuring.sinks import Sink
from perfdb.service.measuring.spool import SpoolingSink
from perfdb.service.quality.sides import SIDES, side_text
from perfdb.service.query.filter_values import filter_texts
from perfdb.service.query.frames import (
    frame_queries,
    series_frame,
    stated,
    warned,
    with_results,
    with_warnings,
)

QUERIES_A_REQUEST = 20_000  # leaves 3 KiB of the body for each, with its extra columns
LIST_BYTES_A_REQUEST = MAX_BODY_BYTES // 2
BODY_LIMIT = f"a server takes at most {MAX_BODY_BYTES // 2**20} MiB at once"
NOT_THE_FILE = ("unavailable", "internal", "unauthorized", "read_only")  # so no reason to skip one
PAGING = ("limit", "offset", "cursor", "format")


class Client(Connection):
    def __init__(self, url: str, token: str | None) -> None:
        self._transport = Transport(url, token)
        self._call, self._send = self._transport.call, self._transport.send

    def __repr__(self) -> str:
        return f"<perfdb {self._transport.name}>"

    def import_file(self, path: str | os.PathLike[str], *, device: str | None = None) -> ImportReport:
        total = ImportReport()
        with members(Path(path).expanduser()) as found:
            for member in found:
                try:
                    report = self._upload(member.read(), member.name, device)
                except PerfDBError as error:
                    if member.named_by_user or error.code in NOT_THE_FILE:
                        raise
                    report = ImportReport(skipped=[str(error)])
                total += report
        return total

    def import_bytes(self, data: bytes, name: str) -> ImportReport:
        return self._upload(data, name, None)

    def import_frame(self, frame: pd.DataFrame) -> ImportReport:
        return self._upload(wire.frame_as_parquet(frame), "frame.parquet", None)

    def runs(self) -> pd.DataFrame:
        return pd.DataFrame(self._call("GET", "/v1/runs")["runs"], columns=RUN_COLUMNS)

    def measurements(self, *, details: bool = False, **filters: Any) -> pd.DataFrame:
        if taken := [name for name in PAGING if name in filters]:
            raise PerfDBError(f"no op has a field {taken[0]!r}")
        rows, cursor = [], "0"
        while cursor is not None:
            params = filter_texts(filters) | {"details": details, "limit": MAX_PAGE, "cursor": cursor}
            page = self._call("GET", "/v1/measurements", params=params)
            if not details and any(row["latency"] is None for row in page["rows"]):  # JSON has no infinity
                csv = self._send("GET", "/v1/measurements", params=params | {"format": "csv"}).content
                for row, latency in zip(page["rows"], wire.latencies_in(csv), strict=False):
                    row["latency"] = latency
            rows += page["rows"]
            cursor = page["next_cursor"]
        return warned(wire.frame_of(rows, page["columns"]), page["warnings"])

    def series(self, **filters: Any) -> pd.DataFrame:
        body = self._call("GET", "/v1/series", params=filter_texts(filters))
        return warned(series_frame(body["series"]), body["warnings"])

    def predict(self, /, **query: Any) -> Prediction:
        return result_of(Prediction, self._call("POST", "/v1/predict", json=_plain(with_device_read(query))))

    def predict_frame(self, queries: pd.DataFrame) -> pd.DataFrame:
        results: list[Prediction | PerfDBError] = []
        for batch in _batches(map(_plain, frame_queries(queries))):
            body = {"queries": batch, "ignore_unknown": True}
            answers = self._call("POST", "/v1/predict/batch", json=body)["results"]
            results += [
                PerfDBError(**a["error"]) if "error" in a else result_of(Prediction, a) for a in answers
            ]
        return warned(with_results(queries, results), near_misses(queries))

    def recommend(self, /, **query: Any) -> Recommendation:
        return result_of(Recommendation, self._call("POST", "/v1/recommend", json=_plain(query)))

    def export_configs(self, /, **query: Any) -> ConfigTable:
        return result_of(ConfigTable, self._call("GET", "/v1/configs", params=filter_texts(query)))

    @contextmanager
    def _sink(self, warn: Callable[[str], None]) -> Iterator[Sink]:
        with closing(SpoolingSink(self, data_folder() / "spool", warn)) as spool:
            yield spool
            spool.drain()

    def evaluate(self, *, progress: Progress | None = None, **filters: Any) -> pd.DataFrame:
        return warned(self._table("/v1/evaluate", filters, progress))

    def audit(self, *, progress: Progress | None = None, **filters: Any) -> pd.DataFrame:
        return warned(self._table("/v1/audit", filters, progress))

    def _compare(self, query: dict[str, Any]) -> pd.DataFrame:
        for side in SIDES:
            if isinstance(query.get(side), Mapping):
                query[side] = side_text(query[side])
        return self._table("/v1/compare", query)

    def rank(self, /, *, progress: Progress | None = None, **query: Any) -> pd.DataFrame:
        return warned(self._table("/v1/rank", dict(with_device_read(query)), progress))

    def regressions(self, /, *, progress: Progress | None = None, **query: Any) -> pd.DataFrame:
        return warned(self._table("/v1/regressions", query, progress))

    @property
    def capacity(self) -> "RemoteCapacity":
        return RemoteCapacity(self._transport)

    def _correct(self, run: str, action: str, undo: bool) -> RunReport:
        route = f"/v1/runs/{quote(parse_text('run', run), safe='')}/{action}"
        return result_of(RunReport, self._call("POST", route, params={"undo": bool(undo)}))

    def _table(self, route: str, fields: dict[str, Any], progress: Progress | None = None) -> pd.DataFrame:
        given = stated(fields)
        lists = {name: joined(LISTS[name].parse(given[name])) for name in LISTS if name in given}
        body = self._call("GET", route, progress, params=filter_texts(given | lists))
        return with_warnings(wire.frame_of(body["rows"], body["columns"]), body["warnings"])

    def close(self) -> None:
        self._transport.close()

    def _upload(self, data: bytes, name: str, device: str | None) -> ImportReport:
        if len(data) > MAX_BODY_BYTES and not name.casefold().endswith((".gz", ".parquet")):
            data, name = gzip.compress(data, compresslevel=3), f"{name}.gz"
        if len(data) > MAX_BODY_BYTES:
            raise PerfDBError(f"{name}: {BODY_LIMIT}; split it, or import it into the database", "too_large")
        params = stated({"name": name, "device": device})
        return result_of(ImportReport, self._call("POST", "/v1/measurements", content=data, params=params))


class RemoteCapacity:
    def __init__(self, transport: Transport) -> None:
        self._call = transport.call

    def estimate(self, query: Mapping[str, Any]) -> Estimate:
        return result_of(Estimate, self._post("/v1/estimate", query, None))

    def simulate(self, query: Mapping[str, Any], progress: Progress | None) -> Simulation:
        return simulation_of(self._post("/v1/simulate", query, progress))

    def plan(self, query: Mapping[str, Any], progress: Progress | None) -> Plan:
        return result_of(Plan, self._post("/v1/plan", query, progress))

    def calibrate(self, query: Mapping[str, Any], progress: Progress | None) -> Calibration:
        return result_of(Calibration, self._post("/v1/calibrations", query, progress))

    def describe(self, query: Mapping[str, Any]) -> Mapping[str, Any]:
        return dict(self._post("/v1/calibrations/check", query, None))

    def calibrations(self) -> list[dict[str, Any]]:
        return list(self._call("GET", "/v1/calibrations")["calibrations"])

    def _post(self, route: str, query: Mapping[str, Any], progress: Progress | None) -> Any:
        from perfdb.service.capacity.files import to_json

        body = wire.as_json(_plain({name: to_json(value) for name, value in query.items()}))
        if len(body) > MAX_BODY_BYTES:  # a server would only drop the connection
            cause = f"the requests are too many: {BODY_LIMIT}"
            raise PerfDBError(f"{cause}; give fewer, or use the database itself", "too_large")
        return self._call("POST", route, progress, content=body, headers={"content-type": "application/json"})


def _plain(query: Mapping[str, Any]) -> dict[str, Any]:
    """Values that JSON can carry. The server reads numbers from text as well."""
    return {name: _plain_value(name, value) for name, value in stated(query).items()}


def _plain_value(name: str, value: Any) -> Any:
    if name in LISTS:
        with suppress(PerfDBError):  # the server refuses it too, and in a frame only that row
            return LISTS[name].parse(value)
    if isinstance(value, tuple | range | np.ndarray | pd.Series):
        return np.asarray(value, object).tolist()
    return value if type(value) in (int, str, bool, dict, list) else str(value)


def _batches(queries: Iterable[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """As many queries at a time as fit in one request."""
    batch: list[dict[str, Any]] = []
    list_bytes = 0
    for query in queries:
        batch.append(query)
        list_bytes += sum(len(str(query[name])) for name in LISTS if name in query)
        if len(batch) == QUERIES_A_REQUEST or list_bytes > LIST_BYTES_A_REQUEST:
            yield batch
            batch, list_bytes = [], 0
    if batch:
        yield batch
