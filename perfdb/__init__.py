"""Measured and predicted latencies of LLM inference kernels. Start with `perfdb.connect()`."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from perfdb import plot
    from perfdb.collect.own.declaring import declare_op, implementation
    from perfdb.core.capacity import BenchResult, Calibration, Estimate, Simulation
    from perfdb.core.errors import PerfDBError
    from perfdb.core.plans import Plan
    from perfdb.core.results import (
        ConfigTable,
        ImportReport,
        PerfDBWarning,
        Prediction,
        Recommendation,
        RunReport,
    )
    from perfdb.service.connection import Connection

__all__ = [
    "BenchResult",
    "Calibration",
    "ConfigTable",
    "Estimate",
    "ImportReport",
    "PerfDBError",
    "PerfDBWarning",
    "Plan",
    "Prediction",
    "Recommendation",
    "RunReport",
    "Simulation",
    "compare_files",
    "connect",
    "declare_op",
    "implementation",
    "plot",
]
__version__ = "0.3.0"

# Loaded on first use, since every vLLM beside perfdb imports this module to find the plugin.
_NAMES_BY_MODULE = {
    "collect.own.declaring": ("declare_op", "implementation"),
    "core.capacity": ("BenchResult", "Calibration", "Estimate", "Simulation"),
    "core.errors": ("PerfDBError",),
    "core.plans": ("Plan",),
    "core.results": (
        "ConfigTable",
        "ImportReport",
        "PerfDBWarning",
        "Prediction",
        "Recommendation",
        "RunReport",
    ),
}


def connect(url: str | None = None, *, token: str | None = None) -> "Connection":
    """Open a database by its SQLAlchemy URL, or a server by its http(s) URL.

    The defaults are PERFDB_URL and PERFDB_TOKEN. With no URL at all, the database is a SQLite
    file in the user's data directory, which holds the bundled data.
    """
    from perfdb.connections.opening import open_connection  # so that importing a kernel loads no pandas

    return open_connection(url, token)


def compare_files(
    baseline_path: str | os.PathLike[str], candidate_path: str | os.PathLike[str], /, **query: Any
) -> "pd.DataFrame":
    """A connection's `compare`, on two files of rows or two saved results of `bench`, with no database.

    Any field is a filter. `baseline` and `candidate` pick a version or a run, where a file holds several.
    """
    from perfdb.core.errors import PerfDBError
    from perfdb.service.quality import comparing
    from perfdb.service.query.frames import warned

    paths = [baseline_path, candidate_path]
    try:
        return warned(comparing.compare_files(paths, query))
    except PerfDBError:
        from perfdb.service.quality import comparing_results

        if not any(map(comparing_results.is_result, paths)):
            raise
    return warned(comparing_results.compare_results(paths, query))


def __getattr__(name: str) -> object:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    if name != "plot":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.plot")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
