"""The methods that a local database and a server's client share."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol, Self

import pandas as pd

from perfdb.core.capacity import BenchResult, Calibration, Estimate, Simulation
from perfdb.core.names import BORROW
from perfdb.core.plans import Plan
from perfdb.core.results import ConfigTable, ImportReport, Prediction, Progress, Recommendation, RunReport
from perfdb.service.query.frames import warned
from perfdb.service.signatures import LazyModule, takes

if TYPE_CHECKING:
    from perfdb.collect.own.finding import Measurable
    from perfdb.service.capacity import benching, files, keywords, profiling
    from perfdb.service.measuring.sinks import Sink
    from perfdb.service.query import devices
else:  # the serving code loads only for those who call it
    benching = LazyModule("perfdb.service.capacity.benching")
    devices = LazyModule("perfdb.service.query.devices")
    files = LazyModule("perfdb.service.capacity.files")
    keywords = LazyModule("perfdb.service.capacity.keywords")
    profiling = LazyModule("perfdb.service.capacity.profiling")

RUN_COLUMNS = (
    *("run", "stored_at", "rows", "active", "unconfirmed", "superseded"),
    *("retracted", "confirmed", "supersedes", "provenance"),
)
CALIBRATION_COLUMNS = (
    "name",
    "stored_at",
    "model",
    "device",
    "framework",
    "error_before_pct",
    "error_after_pct",
    "constants",
)


class Capacity(Protocol):
    """The capacity calls, on queries whose files have been read."""

    def estimate(self, query: Mapping[str, Any]) -> Estimate: ...

    def simulate(self, query: Mapping[str, Any], progress: Progress | None) -> Simulation: ...

    def plan(self, query: Mapping[str, Any], progress: Progress | None) -> Plan: ...

    def calibrate(self, query: Mapping[str, Any], progress: Progress | None) -> Calibration: ...

    def describe(self, query: Mapping[str, Any]) -> Mapping[str, Any]: ...

    def calibrations(self) -> list[dict[str, Any]]: ...


class Connection(ABC):
    """What `perfdb.connect` returns. Every refusal is a PerfDBError."""

    @abstractmethod
    def import_file(self, path: str | os.PathLike[str], *, device: str | None = None) -> ImportReport:
        """Add a file, or all the tables in a folder or wheel. Importing the same rows again adds nothing.

        path: CSV, Parquet or JSON rows, a collector's records, or an engine's tuned table.
        device: whose tuned table it is, if the file does not say.

        Returns an ImportReport: added, already_stored, warnings, the files that it skipped, and its runs.
        """

    @abstractmethod
    def import_bytes(self, data: bytes, name: str) -> ImportReport:
        """Add a file that is in memory, as `import_file` would.

        name: the file's name, whose ending gives its format.
        """

    @abstractmethod
    def import_frame(self, frame: pd.DataFrame) -> ImportReport:
        """Add rows, and return an ImportReport.

        The columns are framework, version, device, op_name, kernel_source, the op's own fields, latency
        in milliseconds, and optionally timing. Rows of an op that perfdb does not know are taken too.
        """

    @abstractmethod
    def runs(self) -> pd.DataFrame:
        """A row for each import and collection, in the order of storing.

        The columns are run, its id; stored_at; the rows that it holds, and how many of them are active,
        unconfirmed and superseded; the flags retracted, confirmed and supersedes; and provenance.
        A server needs its token for this, and for the four methods that change a run.
        """

    def retract(self, run: str, *, undo: bool = False) -> RunReport:
        """Leave a run out of all answers and exports. Rows that another run holds stay.

        Returns a RunReport: how many rows were activated and deactivated, and warnings.
        """
        return self._correct(run, "retract", undo)

    def restore(self, run: str) -> RunReport:
        """Bring a retracted run back."""
        return self.retract(run, undo=True)

    def confirm(self, run: str, *, undo: bool = False) -> RunReport:
        """Let a run's rows into models, though they contradict earlier ones by a unit-like factor."""
        return self._correct(run, "confirm", undo)

    def supersede(self, run: str, *, undo: bool = False) -> RunReport:
        """Let a run replace the earlier rows at the shapes that it measured, as after a driver update."""
        return self._correct(run, "supersede", undo)

    @abstractmethod
    def _correct(self, run: str, action: str, undo: bool) -> RunReport: ...

    @abstractmethod
    def measurements(self, *, details: bool = False, **filters: Any) -> pd.DataFrame:
        """Stored rows, in the columns that `import_frame` takes.

        filters: any of op_name, device, framework, version, kernel_source and timing, and of the ops'
            labels and sizes, as in `db.measurements(device="L40S", isl=16)`.
        details: also give tuning trials and failures, with each row's config, status and run.
        """

    @abstractmethod
    def series(self, **filters: Any) -> pd.DataFrame:
        """A row for each series: the measurements that are comparable, and so share one model.

        filters: any of op_name, device, framework, version, kernel_source and timing, and of the ops'
            labels, such as kv_cache_dtype.

        The columns are those fields, and the counts rows, trials and unusable.
        """

    @abstractmethod
    def predict(self, /, **query: Any) -> Prediction:
        """The latency of one call of a kernel at its default config.

            db.predict(op_name="context_mla", device="L40S", num_heads=16, batch_size=4, isl=3000)

        These fields pick the series. Omit any that leaves only one; `series()` lists what exists.
            op_name, device, framework: such as generation_mla, H100 and vllm.
            version: by default the newest whose rows cover the shape.
            kernel_source: needed only where several kernels measured the same shapes.
            timing: graph_cold by default; or graph_warm, graph_chained, eager or unknown.
            The op's labels, such as kv_cache_dtype or gemm_dtype. A dtype is bfloat16 by default.
            borrow: if true, other devices' rows inform the answer, so the device needs few rows or none.
                The device may then be a description, as in `estimate`.

        The op's sizes give the shape. `perfdb ops` lists each op's; the usual ones are:
            num_heads: on one device. total_heads with tp_size may replace it.
            batch_size, isl: sequences, and the tokens of each.
            step: further tokens of each, cached or generated; 0 by default.
            seq_lens, prefix_lens: lists of lengths, in place of batch_size and isl, and of step.
            m, n, k: a gemm's tokens, output width and input width.

        Returns a Prediction: latency_ms; low_ms and high_ms, a 90% interval; source, which is measured,
        interpolated or extrapolated; the series that answered; and warnings.
        """

    @abstractmethod
    def predict_frame(self, queries: pd.DataFrame) -> pd.DataFrame:
        """Many predictions at once, and far sooner than one by one.

        queries: a row a query, with `predict`'s fields as columns. A blank cell is an omitted field, and
            other columns pass through.

        Returns the frame, in order, plus latency_ms, low_ms, high_ms, source and error. A row that is
        refused has its message in error, and does not stop the others. It warns if some
        answers are of contradicted rows, or of shapes that failed; only `predict` gives the other warnings.
        """

    @abstractmethod
    def recommend(self, /, **query: Any) -> Recommendation:
        """The best known config of a kernel for one shape.

            db.recommend(op_name="generation_mla", device="MetaX", batch_size=64, isl=2048)

        It takes `predict`'s fields: op_name, device, framework, and the op's labels and sizes. A published
        table needs only the sizes that it is keyed on.

        Returns a Recommendation: config; source, which is measured, interpolated, table or default;
        latency_ms and speedup over the default config, where trials exist; series; details; and warnings.
        """

    @abstractmethod
    def export_configs(self, /, **query: Any) -> ConfigTable:
        """Recommendations for many shapes, as `perfdb export-configs` writes them.

        It takes `recommend`'s fields, less the sizes that the table is keyed on. Your own op or
        implementation has an entry for each shape that was tuned.

        Returns a ConfigTable: op_name, device, entries and warnings.
        """

    def collect(
        self, op: "Measurable", /, *, progress: Progress | None = None, **options: Any
    ) -> pd.DataFrame:
        """Measure an op on this host, and store its rows here. What is stored already is not measured again.

            db.collect("gemm", m=[1, 64], n=4096, k=4096)

        op: the name of an op, a .py file that implements one, or a function under `@perfdb.implementation`.
        options: the op's sizes and labels, each a value or a list, and the flags of `perfdb collect`: sweep
            (also a frame or a list of mappings), preset, impl, version, timing, config, timeout, shard, ray,
            repeat, retry_failed, check_only, adaptive, target_error, budget and borrow.

        Returns a row a measurement: its series fields and sizes, config, is_trial, status, latency_ms, error
        and run. It is refused if every measurement failed, or if any check did.
        """
        from perfdb.service.measuring import calls

        return calls.collect(op, options, self._sink, progress)

    def tune(self, op: "Measurable", /, *, progress: Progress | None = None, **options: Any) -> pd.DataFrame:
        """Search an implementation's configs for each shape on this host, and store every trial here.

        It takes `collect`'s op, sizes and labels, and the flags of `perfdb tune`: budget (seconds), jobs,
        sweep, impl, version, timing, timeout, shard, ray, repeat and retry_failed.

        Returns a row a shape: its series fields and sizes, and the winner's config, latency_ms and speedup
        over the default, with its ties and the count of configs_tried.
        """
        from perfdb.service.measuring import calls

        return calls.tune(op, options, self._sink, progress)

    @abstractmethod
    def _sink(self, warn: Callable[[str], None]) -> "AbstractContextManager[Sink]":
        """Where measurements go. Leaving it does not close the connection."""

    @abstractmethod
    def evaluate(self, *, progress: Progress | None = None, **filters: Any) -> pd.DataFrame:
        """How well each series' model predicts shapes that it never saw.

        filters: as for `series`. They may leave one series, or up to 50 with 200,000 rows in all.

        Returns three rows a series, whose split is random, largest or smallest: the shapes held out. The
        columns are rows, mean_error_pct, median_error_pct, p90_error_pct, the coverage of the 90%
        intervals, and interval_ratio, their median high_ms / low_ms.
        """

    @abstractmethod
    def audit(self, *, progress: Progress | None = None, **filters: Any) -> pd.DataFrame:
        """The rows that look wrong.

        filters: as for `series`. Spikes are looked for in one series, or up to 200 with a million rows.
        reason: only these checks, of spike, repeats disagree, faster than the roofline, and contradicted by
            siblings. The first word will do.
        summary: if true, a row for each series and reason, with its findings, rows, ratio and evidence.

        Returns a row a finding, with its latency, the expected_ms that it was held against, and a reason.
        """

    def compare(self, /, **query: Any) -> pd.DataFrame:
        """Two series, or two runs, on the shapes that both measured.

            db.compare(op_name="generation_mla", framework="perfdb", baseline="device=H100",
                       candidate="device=H200")

        baseline, candidate: the series fields that set each apart, as a mapping or as text; or `run=ID`.
        threshold: the least change that counts; 0.03 by default.
        gate: if true, a shape that failed on one side or is missing from the candidate has a row too.
        Other series fields hold for both, and a size keeps only the shapes that have it.

        Returns a row a shape: its sizes, baseline_ms, candidate_ms, speedup, and a verdict, which is same,
        unclear, faster or slower; with gate, also failed, missing or fixed, and the status of a failure.

        baseline and candidate may also be two results of `bench`, and each row is then a metric.
        """
        sides = [query.get("baseline"), query.get("candidate")]
        if not any(isinstance(side, BenchResult | pd.DataFrame) for side in sides):
            return warned(self._compare(query))
        from perfdb.service.quality.comparing_results import compare_results

        return warned(compare_results(sides, query | {"baseline": None, "candidate": None}))

    @abstractmethod
    def _compare(self, query: dict[str, Any]) -> pd.DataFrame:
        """Compares what is stored."""

    @abstractmethod
    def rank(self, /, *, progress: Progress | None = None, **query: Any) -> pd.DataFrame:
        """One shape on every device, engine and version, fastest first.

            db.rank(op_name="gemm", m=8, n=5120, k=8192, device=["H200", "B200"])

        It takes `predict`'s fields, of which those of a series are filters. A dtype is bfloat16 by default.
        With borrow=True, devices that have no rows are ranked too.

        Returns a row a series: rank, its fields, `predict`'s latency_ms, low_ms, high_ms, source and
        warnings, the slowdown against the best, and ties_best, which says that their intervals overlap.
        """

    @abstractmethod
    def regressions(self, /, *, progress: Progress | None = None, **query: Any) -> pd.DataFrame:
        """What became slower between two versions of an engine, over all ops and devices, worst first.

            db.regressions(framework="vllm", baseline="0.22.0", candidate="0.24.0")

        It also takes `compare`'s threshold, and the filters of `measurements`.

        Returns a row for each pair of series with a slower shape: their fields; how many shapes they share,
        and how many are slower and faster; slowdown, a geometric mean in which only slower shapes count as
        more than 1; speedup, that of all shapes; worst_slowdown, with that worst_shape and its baseline_ms
        and candidate_ms; and warnings.
        """

    @takes(lambda: keywords.Estimate)
    def estimate(self, /, **query: Any) -> Estimate:
        """Mean TTFT and TPOT of one replica under a closed loop, with its memory and where its time goes.

        A setting of the engine that is omitted has the engine's own default.
        """
        return self.capacity.estimate(files.with_files_read(query))

    @takes(lambda: keywords.Simulate)
    def simulate(self, /, *, progress: Progress | None = None, **query: Any) -> Simulation:
        """What a deployment does with a trace or a synthetic load, request by request.

        Give requests, as a frame, a list of mappings or a file; or isl and osl with requests_per_s or
        concurrency. A limit that names no percentile is each request's, for goodput. `progress` is called
        with (done, total).
        """
        return self.capacity.simulate(files.with_files_read(query), progress)

    @takes(lambda: keywords.Bench)
    def bench(self, /, *, progress: Progress | None = None, **query: Any) -> BenchResult:
        """Send a load to a running OpenAI-compatible server, from this machine, and measure its latencies.

        Give its url, and a load as `simulate` takes it. The API key is that in OPENAI_API_KEY. With model,
        device and framework, the result's `predicted` is the simulation of the same load. Limits are as
        `plan` takes them, and give `meets_limits`. Ctrl-C returns what was measured so far.
        """
        return benching.bench(query, self.simulate, progress)

    @takes(lambda: keywords.Plan)
    def plan(self, /, *, progress: Progress | None = None, **query: Any) -> Plan:
        """The cheapest deployments that carry a load within limits, each with the command that launches it.

        The load is as `simulate` takes it. With no requests, requests_per_s or concurrency, the plan is of
        deployments at full load. A size of parallelism that is given is kept to. A limit may name any
        percentile, as max_e2e_p99_9_ms does, and one that names none is on the mean.
        """
        return self.capacity.plan(files.with_model_path(query), progress)

    @takes(lambda: keywords.Profile)
    def profile(self, /, *, progress: Progress | None = None, **query: Any) -> Calibration:
        """Measure an idle OpenAI-compatible server from this machine, and store a calibration of it.

        It takes at most three minutes, and needs no kernel table. The settings that the server tells are
        read, and those that are given win. Queries with `calibration=name` have them as their defaults.
        """
        return profiling.profile(query, self.capacity.describe, self.capacity.calibrate, progress)

    @takes(lambda: keywords.Calibrate)
    def calibrate(self, /, *, progress: Progress | None = None, **query: Any) -> Calibration:
        """Fit the cost of a step to measured runs, and store it for `calibration=name`.

        Each result is a file of `vllm bench serve`, SGLang's benchmark or GuideLLM, or requests as `simulate`
        takes them, with their measured ttft_ms and tpot_ms. Requests whose warm_up is true are replayed but
        not fitted. The other keywords describe the deployment that was measured. A server needs its token.
        """
        return self.capacity.calibrate(files.with_files_read(query), progress)

    @property
    @abstractmethod
    def capacity(self) -> Capacity:
        """What answers the capacity calls. It is for perfdb's own use."""

    def calibrations(self) -> pd.DataFrame:
        """A row for each stored calibration."""
        return pd.DataFrame(self.capacity.calibrations(), columns=CALIBRATION_COLUMNS)

    @abstractmethod
    def close(self) -> None:
        """Release the database or the server. A `with` block does so at its end."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def with_device_read(query: Mapping[str, Any]) -> Mapping[str, Any]:
    """With `borrow`, a prediction's device may be the path of its description."""
    if query.get(BORROW) is None or "device" not in query:
        return query
    return {**query, "device": devices.device_read(query["device"])}
