"""From a result as a user gives it, of any client or of perfdb's own, to its runs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd
from pydantic import ValidationError

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import parse_text
from perfdb.formats.benchmarks import aiperf, guidellm, inference_perf, serve
from perfdb.formats.benchmarks.result import Json, Result
from perfdb.formats.traces import Trace, as_log, check_count

SUMMARIES = {"GuideLLM": guidellm, "benchmark": serve, "AIPerf": aiperf, "inference-perf": inference_perf}
RECORDS = {"AIPerf": aiperf, "inference-perf": inference_perf}
PARSED = "parsed_result"  # the key under which a client sends its server what it has read


def results_in(given: object, name: str) -> list[Result]:
    """Takes a client's JSON, a log of requests, or a mapping or object that has such a log as `requests`."""
    if isinstance(given, Result):
        return [given]
    if not isinstance(given, Mapping | pd.DataFrame | Trace) and hasattr(given, "requests"):
        given = vars(given)
    if isinstance(given, Mapping):
        if PARSED in given:
            with _refusing(name, "benchmark"):
                return [Result.model_validate(given[PARSED])]
        for client, reader in SUMMARIES.items():
            if reader.is_result(given):
                with _refusing(name, client):
                    return _results(reader.results_of(given, name), name)
        if "requests" in given:
            return [_with_clients(given, name)]
    if isinstance(given, Sequence) and given and (found := result_of_records(given, name)):
        return [found]
    log = as_log(given, name)
    columns = log.requests.filter(["concurrency", "paced"])
    constant = {str(key): int(c.iloc[0]) for key, c in columns.items() if c.nunique() == 1 and c.iloc[0]}
    return [_with_clients({"requests": log, **constant}, name)]


def is_whole_run(document: Json) -> bool:
    """Tells a JSON object that describes a run from one that describes a request."""
    has_log = isinstance(document.get("requests"), list | dict)
    return has_log or any(reader.is_result(document) for reader in SUMMARIES.values())


def result_of_records(records: Sequence[Any], name: str) -> Result | None:
    """Returns None unless they are a known client's."""
    for client, reader in RECORDS.items():
        if isinstance(records[0], Mapping) and reader.is_record(records[0]):
            check_count(len(records), name)
            with _refusing(name, client):
                return _results([reader.result_of(records, name)], name)[0]
    return None


def result_json(result: Result) -> Json:
    return {PARSED: result.model_dump(exclude_none=True)}


def _with_clients(given: Json, name: str) -> Result:
    """Reads `{"requests": ..., "concurrency": 16}`, which may have a `name`."""
    requests, concurrency = given["requests"], given.get("concurrency")
    name = parse_text("name", given["name"]) if given.get("name") else name
    with _refusing(name, "benchmark"):
        if isinstance(requests, Trace):
            fields: dict[str, Any] = {"log": requests}
        else:
            [inner] = results_in(requests, name)
            fields = dict(inner)
        fields |= {"is_paced": given["paced"]} if given.get("paced") else {}
        fields |= {"model": given["model"]} if isinstance(given.get("model"), str) else {}
        return _results([fields if concurrency is None else fields | {"concurrency": concurrency}], name)[0]


def _results(runs: Sequence[Json], name: str) -> list[Result]:
    if not runs:
        raise PerfDBError(f"{name} holds no benchmarks")
    names = [f"{name}, benchmark {number}" for number in range(1, len(runs) + 1)] if runs[1:] else [name]
    return [
        Result.model_validate({"name": own} | {key: value for key, value in run.items() if value is not None})
        for own, run in zip(names, runs, strict=True)
    ]


@contextmanager
def _refusing(name: str, client: str) -> Iterator[None]:
    """The readers take a file's layout for granted, so one of another layout fails in any of these ways."""
    try:
        yield
    except PerfDBError:
        raise
    except ValidationError as error:
        faults = [
            f"{'.'.join(map(str, fault['loc']))} is "
            + (
                "missing"
                if fault["type"] == "missing"
                else f"{shown(fault['input'])} ({fault['msg'].lower()})"
            )
            for fault in error.errors()
        ]
        raise PerfDBError(f"{name} is not a usable {client} result: {listing(faults, 3, '; ')}") from None
    except (LookupError, TypeError, AttributeError, ArithmeticError, ValueError, RecursionError) as error:
        fault = f"it has no {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise PerfDBError(f"{name} is not a usable {client} result: {fault}") from None
