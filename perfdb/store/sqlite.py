"""Connecting to a SQLite file, which this process may be unable to write."""

import os
import sqlite3
import time
from contextlib import suppress
from pathlib import Path
from typing import cast

import sqlalchemy as sa

from perfdb.core.errors import PerfDBError

BUSY_WAIT_S = 30


def is_in_memory(url: sa.URL) -> bool:
    return url.database in (None, "", ":memory:")


def sqlite_engine(url: sa.URL, read_only: bool = False) -> sa.Engine:
    path = None if is_in_memory(url) else Path(str(url.database)).resolve()
    if read_only and not (path and os.access(path, os.R_OK)):
        raise PerfDBError(f"there is no database to read at {url}", "not_found")
    if (
        path
        and os.access(path, os.R_OK)
        and (read_only or not all(os.access(each, os.W_OK) for each in (path, path.parent)))
    ):
        return sa.create_engine(url, poolclass=sa.NullPool, creator=lambda: _connect_read_only(path))
    # An in-memory database lives in its one connection, which threads take in turn.
    engine = sa.create_engine(
        url,
        poolclass=sa.QueuePool,
        pool_size=5 if path else 1,
        max_overflow=-1 if path else 0,
        connect_args={"check_same_thread": False, "isolation_level": None, "timeout": BUSY_WAIT_S},
    )
    sa.event.listen(engine, "connect", _use_write_ahead_log)
    return engine


class PrivateCopy:
    """A writable copy of a database, in a temporary file that SQLite removes however the process ends."""

    def __init__(self, original: sa.Connection) -> None:
        self._path = original.exec_driver_sql("PRAGMA database_list").all()[0].file
        self._state = self._state_of_original()
        copy = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        cast(sqlite3.Connection, original.connection.driver_connection).backup(copy)
        self.engine = sa.create_engine(
            "sqlite://", creator=lambda: copy, poolclass=sa.QueuePool, pool_size=1, max_overflow=0
        )

    def is_outdated(self) -> bool:
        return self._state_of_original() != self._state

    def _state_of_original(self) -> list[tuple[int, int]]:
        """The size and time of the file, and of its log if that holds anything."""
        found = []
        for ending in ("", "-wal"):
            with suppress(FileNotFoundError):
                found.append(Path(self._path + ending).stat())
        return [(each.st_size, each.st_mtime_ns) for each in found if each.st_size]


def _connect_read_only(path: Path) -> sqlite3.Connection:
    """Leaves no file beside the database: a log that is not its owner's would stop the owner's writes.

    With no log, nobody has the file open, and SQLite can read it as immutable. That is decided anew for
    each transaction, so a reader follows a writer that starts later.
    """
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    return sqlite3.connect(
        f"{path.as_uri()}?{mode}", BUSY_WAIT_S, isolation_level=None, check_same_thread=False, uri=True
    )


def _use_write_ahead_log(connection: sqlite3.Connection, _: object) -> None:
    """So that readers never wait for a writer."""
    for _attempt in range(100):
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname == "SQLITE_READONLY":  # its URL says mode=ro
                break
            # Two processes that create a database at once get this without SQLite waiting.
            if error.sqlite_errorname != "SQLITE_BUSY":
                raise
            time.sleep(0.05)
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute(f"PRAGMA journal_size_limit = {64 * 2**20}")
