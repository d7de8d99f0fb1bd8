"""Opening a database, and the transactions of SQLite and PostgreSQL."""

import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

import sqlalchemy as sa

from perfdb.core.errors import Code, PerfDBError, shown
from perfdb.core.paths import shipped
from perfdb.store import schema
from perfdb.store.sqlite import PrivateCopy, is_in_memory, sqlite_engine

WRITE_WAIT_S = 600.0  # a writer waits this long for another, which may be importing millions of rows
ROWS_A_STATEMENT = 500  # well within SQLite's 32,766 parameters
MIGRATION_LOCK = 0x70657266  # any number that all perfdb processes share
# So that a host that vanishes without a word gives a refusal, and no hang.
POSTGRESQL_TIMEOUTS = {"connect_timeout": "5", "tcp_user_timeout": "10000", "keepalives_idle": "5"}
READ_ONLY_STATES = ("25006", "42501")  # PostgreSQL's read_only_sql_transaction and insufficient_privilege
FAULT_CLASSES = ("22", "23", "54")  # of its states: bad data, a broken constraint, a program limit
EXAMPLES = "sqlite:///perf.db, postgresql://user@host/name or http://host:8000"


class Engine:
    """Connections whose failures come out as PerfDBError.

    Only a failure to open it names the database. Later ones may reach a server's clients, so they keep its
    URL and PostgreSQL's own words, which name users and hosts, in a note. No text ever holds a password.
    """

    def __init__(
        self,
        url: str,
        after_migration: Callable[[sa.Connection], None],
        is_reopened: bool = False,
        read_only: bool = False,
    ) -> None:
        """`after_migration` runs in the migration's transaction. `read_only` creates and migrates nothing."""
        try:
            parsed = sa.make_url(url)
        except (sa.exc.ArgumentError, ValueError):
            raise PerfDBError(f"the database URL cannot be read; it should look like {EXAMPLES}") from None
        self.is_sqlite = parsed.get_backend_name() == "sqlite"
        self.name = (parsed if self.is_sqlite else parsed.set(query={})).render_as_string(hide_password=True)
        self._engine = sqlite_engine(parsed, read_only) if self.is_sqlite else _postgresql(parsed)
        self.in_memory = self.is_sqlite and is_in_memory(parsed)
        self._url, self._after_migration, self._read_only = url, after_migration, read_only
        self._copy: PrivateCopy | None = None
        self._following = threading.Lock()
        self._is_open = is_reopened
        self._open()
        self._is_open = True

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A transaction that sees one state of the database throughout."""
        self._follow_original()
        with self._connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def write(self, wait_s: float = WRITE_WAIT_S) -> Iterator[sa.Connection]:
        """A transaction that commits at the end, or not at all."""
        if self._copy or self._read_only:
            raise PerfDBError("cannot write to the database: it is read-only", "read_only")
        with self._write(wait_s) as connection:
            yield connection

    @contextmanager
    def _write(self, wait_s: float) -> Iterator[sa.Connection]:
        with self._connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {int(wait_s * 1000)}")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = {int(wait_s * 1000)}")
            yield connection
            connection.commit()

    @contextmanager
    def _connect(self) -> Iterator[sa.Connection]:
        driver_error = self._engine.dialect.loaded_dbapi.Error
        try:
            with self._engine.connect() as connection:
                yield connection
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, driver_error) as error:
            original = getattr(error, "orig", error)
            cause, code = str(original).partition("\n")[0], _code_of(original)
            verb = "write to" if code == "read_only" else "use"
            if not self._is_open:
                raise PerfDBError(f"cannot {verb} the database {self.name}: {cause}", code) from None
            kind = cause if isinstance(original, sqlite3.Error) else type(original).__name__
            refusal = PerfDBError(f"cannot {verb} the database: {kind}", code)
            refusal.add_note(f"{self.name}: {cause}")
            raise refusal from None

    def _open(self) -> None:
        """Migrate the database if it is old. A SQLite file that cannot be written is migrated as a copy."""
        with self._connect() as connection:
            found = _schema_revision(connection)
        if found == schema.REVISION:
            return
        if self._read_only:
            self.close()
            cause = f"{self.name} does not have schema {schema.REVISION}"
            raise PerfDBError(f"{cause}; `perfdb --db URL runs` migrates an older one", "read_only")
        try:
            self._upgrade()
        except PerfDBError as error:
            if error.code != "read_only" or found is None:
                raise
            if not (found.isdigit() and found < schema.REVISION):
                raise self._too_new(found) from None
            if not self.is_sqlite:
                raise PerfDBError(
                    f"{self.name} has schema {found} and is read-only here; its owner must migrate it by "
                    "opening it once with this release, as `perfdb --db URL runs` does",
                    "read_only",
                ) from None
            with self._connect() as connection:
                self._copy = PrivateCopy(connection)
            self._engine.dispose()
            self._engine = self._copy.engine
            self._upgrade()

    def _follow_original(self) -> None:
        """Open the file afresh if its owner has changed it since it was copied."""
        with self._following:
            if self._copy and self._copy.is_outdated():
                fresh = Engine(self._url, self._after_migration, is_reopened=True)
                self._engine, self._copy = fresh._engine, fresh._copy

    def _too_new(self, found: str | None) -> PerfDBError:
        cause = f"{self.name} has schema {shown(found)}, of a newer perfdb or another program"
        return PerfDBError(f"{cause}; upgrade perfdb", "unsupported")

    def _upgrade(self) -> None:
        from alembic import command, config, util  # slow to import, and seldom needed

        settings = config.Config()
        settings.set_main_option("script_location", str(shipped("migrations")).replace("%", "%%"))
        with self._write(WRITE_WAIT_S) as connection:
            if not self.is_sqlite:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK)))
            if _schema_revision(connection) == schema.REVISION:  # another process was quicker
                return
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, "head")
            except util.CommandError:
                raise self._too_new(_schema_revision(connection)) from None
            self._after_migration(connection)


def _schema_revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _code_of(error: BaseException) -> Code:
    """Whether the database refuses all writes, refuses what perfdb sent, or may serve it later."""
    state = getattr(error, "sqlstate", None) or ""
    if state in READ_ONLY_STATES or getattr(error, "sqlite_errorname", "").startswith("SQLITE_READONLY"):
        return "read_only"
    is_fault = isinstance(error, sqlite3.DataError | sqlite3.IntegrityError) or state[:2] in FAULT_CLASSES
    return "internal" if is_fault else "unavailable"


def _postgresql(url: sa.URL) -> sa.Engine:
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise PerfDBError(f"{shown(url.drivername)} is not supported; use {EXAMPLES}", "unsupported")
    return sa.create_engine(
        url.set(drivername="postgresql+psycopg", query={**POSTGRESQL_TIMEOUTS, **url.query}),
        pool_pre_ping=True,
    )


def insert_many(
    connection: sa.Connection, table: sa.Table, columns: Sequence[str], rows: Iterable[tuple[Any, ...]]
) -> None:
    """Through the driver: SQLAlchemy's work for each row would be most of a large import's time."""
    cursor: Any = connection.connection.cursor()
    target = f"{table.name} ({', '.join(columns)})"
    if connection.dialect.name == "sqlite":
        remaining, places = iter(rows), f"({', '.join('?' * len(columns))})"
        while values := list(chain.from_iterable(islice(remaining, ROWS_A_STATEMENT))):
            cursor.execute(
                f"INSERT INTO {target} VALUES {', '.join([places] * (len(values) // len(columns)))}", values
            )
    else:
        with cursor.copy(f"COPY {target} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
    cursor.close()
