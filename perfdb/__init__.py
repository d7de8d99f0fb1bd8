"""Measured and predicted latencies of LLM inference kernels. Start with `perfdb.connect()`."""

from typing import TYPE_CHECKING

from perfdb.core.errors import PerfDBError
from perfdb.core.results import ImportReport, Prediction, Recommendation

if TYPE_CHECKING:
    from perfdb.service.connection import Connection

__all__ = ["ImportReport", "PerfDBError", "Prediction", "Recommendation", "connect"]
__version__ = "0.1.0"


def connect(url: str | None = None, *, token: str | None = None) -> "Connection":
    """Open a database by its SQLAlchemy URL, or a server by its http(s) URL.

    The defaults are PERFDB_URL and PERFDB_TOKEN. With no URL at all, the database is a SQLite
    file in the user's data directory, which holds the bundled data.
    """
    from perfdb.connection import open_connection  # so that importing a kernel loads no pandas

    return open_connection(url, token)
