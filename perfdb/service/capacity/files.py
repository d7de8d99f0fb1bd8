"""Reading the files that a query names. Only for the caller's own machine: a server never calls this."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from perfdb.core.fields import Size
from perfdb.core.limits import MAX_TRACE_REQUESTS
from perfdb.formats.benchmarks.reading import result_json, results_in
from perfdb.formats.benchmarks.result import Result
from perfdb.formats.folders import read_start
from perfdb.formats.load_files import open_trace, read_results
from perfdb.formats.traces import Trace, as_trace
from perfdb.service.capacity.checkpoints import model_read
from perfdb.service.capacity.fields import Query
from perfdb.service.query.devices import device_read
from perfdb.service.query.frames import stated
from perfdb.serving.models.checkpoints.checkpoint import CONFIG_FILE, SIDE_FILES


def with_files_read(query: Query, finds_peaks: bool = False) -> dict[str, Any]:
    """The query with what its paths name in their place, as values that `to_json` can send to a server.

    A call that `finds_peaks` takes a trace of more requests than a workload holds.
    """
    read = stated(query)
    read |= {
        name: reader(read[name])
        for name, reader in (("model", model_read), ("device", device_read), ("prefill_device", device_read))
        if name in read
    }
    if "requests" in read:
        wanted = Size("num_requests").parse(read["num_requests"]) if "num_requests" in read else None
        is_cut = finds_peaks or wanted or read.keys() & {"from_s", "until_s"}
        read["requests"] = _trace(read["requests"], wanted, not is_cut)
    if "results" in read:
        results = read["results"] if isinstance(read["results"], list | tuple) else [read["results"]]
        runs = [run for number, result in enumerate(results, 1) for run in _runs(result, number)]
        read["results"] = (
            [_unnamed(run, query["model"]) for run in runs] if isinstance(read.get("model"), dict) else runs
        )
    return read


def with_model_path(query: Query) -> dict[str, Any]:
    """A plan launches a model from the folder that it was read from, unless its config has another name."""
    read, model = with_files_read(query, finds_peaks=True), query.get("model")
    if isinstance(model, str | os.PathLike) and isinstance(read.get("model"), dict):
        path = Path(os.path.expanduser(model))  # noqa: PTH111
        folder = path if path.is_dir() else path.parent if path.name == CONFIG_FILE else None
        if folder and str(folder).isprintable():
            read.setdefault("model_path", str(folder))
    return read


def paths_in(name: str, text: str) -> list[Path]:
    """Returns the files that the flag `model` or `device` may have perfdb read."""
    if name == "device":
        parts = [part.strip() for part in text.split(",") if part.strip().casefold().endswith(".json")]
        return [Path(os.path.expanduser(part)) for part in parts]  # noqa: PTH111
    path = Path(os.path.expanduser(text))  # noqa: PTH111
    folder = path.parent if path.name == CONFIG_FILE else path
    return [path, *(folder / file for file in (CONFIG_FILE, *SIDE_FILES))]


def to_json(value: Any) -> Any:
    if isinstance(value, Trace):
        return value.to_json()
    if isinstance(value, Result):
        return result_json(value)
    return list(map(to_json, value)) if isinstance(value, list) else value


def _trace(requests: object, wanted: int | None, is_whole: bool) -> Trace:
    if isinstance(requests, str | os.PathLike):
        return open_trace(_path(requests), wanted, is_whole)
    if wanted and isinstance(requests, pd.DataFrame | list):
        requests = requests[:MAX_TRACE_REQUESTS]
    return as_trace(requests, "requests")


def _runs(result: object, number: int) -> list[Result]:
    if isinstance(result, str | os.PathLike):
        return read_results(read_start(_path(result)), str(result))
    if isinstance(result, dict) and isinstance(result.get("requests"), str | os.PathLike):
        runs = _runs(result["requests"], number)
        return [each for run in runs for each in results_in(result | {"requests": run}, run.name)]
    return results_in(result, f"result {number}")


def _unnamed(run: Result, model: object) -> Result:
    """A run that names the very folder that was given is of its model, whatever that name suggests."""
    path = Path(model).absolute() if isinstance(model, str | os.PathLike) else Path()
    folder = path.parent if path.suffix == ".json" else path
    return (
        run.model_copy(update={"model": None}) if run.model and Path(run.model).name == folder.name else run
    )


def _path(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111, since Path's raises on an unknown user
